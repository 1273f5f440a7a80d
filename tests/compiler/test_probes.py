"""Build systems must get clang's own answers."""

import re
from pathlib import Path

import pytest

from tests.compiler.support import LIBRARY, MAIN, assert_library_is_covered, attempt, sh, write

EMPTY = "int main(void) { return 0; }\n"


@pytest.fixture(autouse=True)
def _sources(_clean_build_folder):
    write(
        empty_c=EMPTY,
        parse_c=LIBRARY,
        main_c=MAIN,
        empty_h="int one(void);\n",
        plain_s='.section .note.GNU-stack,""\n',
        macros_S="#define SECTION .text\nSECTION\n",
        missing_c="char absent(void); int main(void) { return absent(); }\n",
        wrong_c="int main(void) { int unused; }\n",
        start_c="void _start(void) { for (;;) {} }\n",
    )


@pytest.mark.parametrize(
    "probe",
    [
        "",
        "--version",
        "-v",
        "-dumpmachine",
        "-print-search-dirs",
        "-print-prog-name=ld",
        "-qversion",
        "-Wl,--version",
        "-E empty.c",
        "-E -P -",
        "-M empty.c",
        "-MD -c empty.c && cat empty.d",
        "-Werror -S empty.c",
        "-Werror -fsyntax-only empty.c",
        "-Werror -Weverything -c empty.c",
        "-Werror -x c - && ./a.out",
        "-Werror -c plain.s macros.S",
        "-Werror -c -x assembler /dev/null",
        "-Werror empty.c plain.s && ./a.out",
        "-Werror empty.h && ls *.gch",
        "-Werror -x c-header empty.h -o empty.pch && $CC -include-pch empty.pch empty.c",
        "-Werror -c empty.c -lm",
        "-Werror -c empty.c && $CC -Werror empty.o",
        "-Werror -- empty.c && ./a.out",
        "-Werror -save-temps empty.c && ./a.out",
        "-Werror -Wall -c wrong.c",
        "-Werror -fno-such-flag empty.c",
        "-Werror -fsanitize=fuzzer,nonsense -c empty.c",
        "-Werror -fsanitize=fuzzer-no-link empty.c && ./a.out",
        "-Werror -fsanitize=fuzzer -fno-sanitize=all empty.c && ./a.out",
        "-Werror -fsanitize=fuzzer empty.c 2>/dev/null",
        "-Werror -nostdlib -static start.c",
        "-Werror -m32 -nostdlib -shared start.c 2>/dev/null",
        "-Werror -target bpf -c parse.c 2>/dev/null && nm parse.o",
        "missing.c 2>/dev/null",
        "absent.c 2>&1 | head -1",
        "@absent 2>&1 | head -1",
        "empty.c -o",
    ],
)
def test_a_probe_gets_clangs_answer(probe):
    answers = []
    for compiler in ("$(realpath $(which clang-19))", "fuzzer-cc"):
        done = attempt(f"rm -f a.out *.o *.d *.?ch; CC={compiler}; $CC {probe}", EMPTY)
        # The linker's command line has our libraries in it, and the count of built-in lines our macros.
        said = (
            re.sub(r'(?m)^(/usr/bin/ld |# \d+ "<built-in>").*\n', "", text)
            for text in (done.stdout, done.stderr)
        )
        answers.append((done.returncode, *said))
    assert answers[0] == answers[1]


def test_a_closed_pipe_is_not_an_error():
    sh("seq 200000 >long.c; fuzzer-cc -E long.c | head -1")


def test_response_files_are_read_as_if_typed():
    Path("a folder").mkdir()
    Path("parse.c").rename("a folder/it's.c")
    Path("a folder/inner").write_text('"a folder/it\'s.c"\r\n-fsanitize=fuzzer-no-link -o a\\ program')
    write(outer_txt="\ufeff-Werror '@a folder/inner' main.c")
    sh("fuzzer-cc @outer.txt")
    assert_library_is_covered("./a program")
    sh("fuzzer-cc -Werror @<(echo -c -fsanitize=fuzzer main.c)")
    assert "sanitizer" not in sh("nm main.o")


def test_a_response_file_longer_than_a_command_line():
    write(long_txt=f'-DLONG=\\"{"x" * 200_000}\\" parse.c main.c')
    sh("fuzzer-cc @long.txt")
    assert_library_is_covered("./a.out")


def test_a_response_file_that_includes_itself_is_named():
    write(loop_txt="@loop.txt")
    assert (
        attempt("fuzzer-cc @loop.txt").stderr == "fuzzer-cc: @loop.txt: the response file includes itself\n"
    )


def test_configure_and_libtool():
    write(
        configure_ac="""AC_INIT([p], [1])
AM_INIT_AUTOMAKE([foreign no-dependencies])
AC_PROG_CC
LT_INIT([disable-static])
AC_CHECK_FUNCS([memmem LLVMFuzzerMutate __sanitizer_print_stack_trace absent])
AC_CONFIG_HEADERS([config.h])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
""",
        Makefile_am="""lib_LTLIBRARIES = libparse.la
libparse_la_SOURCES = parse.c
libparse_la_LDFLAGS = -no-undefined -avoid-version -export-symbols-regex ^parse
bin_PROGRAMS = main
main_LDADD = libparse.la
""",
    )
    sh("autoreconf -i 2>&1; ./configure CC=fuzzer-cc --prefix=$PWD/usr; make install-strip 2>&1")
    found = re.findall(r"#define (HAVE_(?!\w+_H\b)\w+)", Path("config.h").read_text())
    assert found == ["HAVE_LLVMFUZZERMUTATE", "HAVE_MEMMEM", "HAVE___SANITIZER_PRINT_STACK_TRACE"]
    assert assert_library_is_covered("usr/bin/main") == ["libparse.so", "main"]


def test_cmake():
    write(
        CMakeLists_txt="""cmake_minimum_required(VERSION 3.18)
project(p C CXX)
include(CheckCCompilerFlag)
include(CheckFunctionExists)
check_c_compiler_flag(-Wall GOOD_FLAG)
check_c_compiler_flag(-fno-such-flag BAD_FLAG)
check_function_exists(absent ABSENT)
message(STATUS "answers: ${CMAKE_C_COMPILER_ID} ${CMAKE_SIZEOF_VOID_P} "
  "[${GOOD_FLAG}] [${BAD_FLAG}] [${ABSENT}]")
add_library(parse SHARED parse.c extra.cpp)
add_executable(main main.c)
target_link_libraries(main parse)
""",
        extra_cpp="int *make() { return new int; }",
    )
    assert "answers: Clang 8 [1] [] []" in sh(
        "CC=fuzzer-cc CXX=fuzzer-c++ cmake -B build; cmake --build build"
    )
    assert assert_library_is_covered("build/main") == ["libparse.so", "main"]
