"""Reading a clang command line: what it asks for, and what we must add to it."""

# On the usual path of fuzzer-cc, so it imports only what the interpreter has loaded anyway.
import os

from fuzzer.base.errors import RunError

TAKES_VALUE = frozenset(
    """-o -x -I -L -D -U -F -B -T -A -u -z -e -l -MF -MT -MQ -MJ -include -imacros -include-pch -isystem
    -idirafter -iprefix -iwithprefix -iwithprefixbefore -isysroot -isystem-after -cxx-isystem -ivfsoverlay
    -Xlinker -Xclang -Xassembler -Xpreprocessor -Xanalyzer -mllvm -target -arch -resource-dir -rpath -dumpdir
    -working-directory --param --sysroot --config --output --language --include --for-linker
    -iquote --serialize-diagnostics""".split()  # noqa: SIM905
)
_STOPS_BEFORE_CODE = frozenset(
    ("-E", "-M", "-MM", "-fsyntax-only", "-emit-ast", "--analyze", "--precompile", "--preprocess")
)
_STOPS_BEFORE_LINK = _STOPS_BEFORE_CODE | {"-c", "-S", "--compile", "--assemble", "--emit-static-lib"}
_HEADER_ENDINGS = (".h", ".H", ".hh", ".hpp", ".hxx")
_OURS = ("fuzzer", "fuzzer-no-link")
# A program records how it was built. fuzzer/target/build_record.py is the reader.
UNIT_RECORD, LINK_RECORD = "__ff_unit_", "__ff_link_"
_RECORDED_OPTIONS = ("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include")


def _call(result: str, name: str, parameter: str = "void", argument: str = "") -> str:
    """An expression that calls the runtime and needs no header, in C and in C++."""
    # Inside an unnamed namespace, clang takes the declaration for a static function that lacks a body.
    declaration = (
        '_Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \\"-Weverything\\"") '
        f'extern {result} {name}({parameter}) __asm__("{name}"); _Pragma("clang diagnostic pop")'
    )
    return f"__extension__({{{declaration} {name}({argument});}})"


_MACROS = (
    "-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION=1",
    "-D__AFL_COMPILER=1",
    "-D__AFL_HAVE_MANUAL_CONTROL=1",
    "-D__AFL_FUZZ_INIT()=",
    "-D__AFL_INIT()=" + _call("void", "__ff_init"),
    "-D__AFL_LOOP(n)=" + _call("int", "__ff_loop", "unsigned", "n"),
    "-D__AFL_FUZZ_TESTCASE_BUF=" + _call("unsigned char *", "__ff_buffer"),
    "-D__AFL_FUZZ_TESTCASE_LEN=" + _call("unsigned", "__ff_buffer_length"),
)


def split_response_file(text: str) -> list[str]:
    """Clang's rules: blanks separate, both kinds of quote group, and a backslash escapes anywhere."""
    words: list[str] = []
    word: list[str] = []
    quote = ""
    characters = iter(text.removeprefix("\ufeff"))
    for character in characters:
        if character == "\\":
            word.append(next(characters, "\\"))
        elif character == quote:
            quote = ""
        elif not quote and character in "'\"":
            quote = character
        elif quote or character not in " \t\r\n":
            word.append(character)
        elif word:
            words.append("".join(word))
            word = []
    return [*words, "".join(word)] if word else words


def _is_readable(path: str) -> bool:
    return os.access(path, os.R_OK) and not os.path.isdir(path)


def expand(arguments: list[str], within: tuple[str, ...] = ()) -> list[str]:
    """`arguments` with each @file replaced by its words. One that cannot be read is left to clang."""
    words = []
    for argument in arguments:
        if not argument.startswith("@") or not _is_readable(argument[1:]):
            words.append(argument)
            continue
        path = os.path.realpath(argument[1:])
        if path in within:
            raise RunError(f"{argument}: the response file includes itself")
        with open(argument[1:], "rb") as file:
            words += expand(split_response_file(os.fsdecode(file.read())), (*within, path))
    return words


def _for_linker(*words: str) -> list[str]:
    # Not -Wl, which would split a path at its commas.
    return [part for word in words for part in ("-Xlinker", word)]


def _record(mark: str, words: list[str]) -> str:
    """The current folder and `words`, in letters and digits, so that it can be a symbol's name."""
    return mark + os.fsencode("\0".join((os.getcwd(), *words))).hex()


def _unless_unused(words: list[str]) -> list[str]:
    return ["--start-no-unused-arguments", *words, "--end-no-unused-arguments"] if words else []


class Command:
    """One run of the compiler. Its arguments are the user's, less the sanitizers that we stand in for."""

    def __init__(self, words: list[str], is_cxx: bool) -> None:
        self._words, self._is_cxx = words, is_cxx
        self._preprocessing: list[str] = []  # pairs of an option and its value
        self._arguments: list[str] = []
        self._flags: set[str] = set()
        self._linker_flags: set[str] = set()
        self._input_kinds: set[str] = set()  # "header", "assembler", "other"
        self._language = ""
        self._target = ""
        self._wide_pointers = True
        self._wants_harness = self._wants_asan = False
        self._lacks_value = False
        remaining = iter(words)
        for word in remaining:
            if word in TAKES_VALUE:
                value = next(remaining, None)
                self._lacks_value = value is None
                self._arguments += [word] if value is None else [word, value]
                self._note_option(word, value or "")
            elif word.startswith(("-fsanitize=", "-fno-sanitize=")):
                self._arguments += self._without_libfuzzer(word)
            else:
                self._arguments.append(word)
                if word in ("-flegacy-pass-manager", "-fno-experimental-new-pass-manager"):
                    self._arguments.append("-fno-legacy-pass-manager")  # which would ignore our plugin
                self._note_word(word)

    def _note_option(self, option: str, value: str) -> None:
        if option in _RECORDED_OPTIONS:
            self._preprocessing += [option, value]
        elif option in ("-x", "--language"):
            self._language = "" if value == "none" else value
        elif option in ("-target", "--target"):
            self._target = value
        elif option in ("-Xlinker", "--for-linker", "-Wl"):
            self._linker_flags.update(value.split(","))
            self._input_kinds.add("other")
        elif option == "-l":
            self._flags.add(option + value)
            self._input_kinds.add("other")

    def _note_word(self, word: str) -> None:
        if word == "-" or not word.startswith("-"):
            self._input_kinds.add(self._kind_of_input(word))
        elif word in ("-m64", "-m32", "-mx32", "-m16"):
            self._wide_pointers = word == "-m64"
        elif word.startswith(("-x", "-l", "-D", "-U", "-I")):
            self._note_option(word[:2], word[2:])
        elif word.startswith("-Wl,"):
            self._note_option("-Wl", word[4:])
        elif word.startswith(("--language=", "--target=", "--for-linker=")):
            self._note_option(*word.split("=", 1))
        else:
            self._flags.add(word)
            self._preprocessing += ["-std", word[5:]] if word.startswith("-std=") else []

    def _kind_of_input(self, path: str) -> str:
        if self._language.endswith("-header") or (not self._language and path.endswith(_HEADER_ENDINGS)):
            return "header"
        if self._language.startswith("assembler") or (not self._language and path.endswith((".s", ".S"))):
            return "assembler"
        return "other"

    def _without_libfuzzer(self, word: str) -> list[str]:
        option, _, value = word.partition("=")
        names = value.split(",")
        if "fuzzer" in names or "all" in names:
            self._wants_harness = option == "-fsanitize"
        if "address" in names or "all" in names:
            self._wants_asan = option == "-fsanitize"
        others = [name for name in names if name not in _OURS]
        return [f"{option}={','.join(others)}"] if others else []

    @property
    def _is_shared(self) -> bool:
        return bool((self._flags | self._linker_flags) & {"-shared", "--shared", "-Bshareable"})

    @property
    def _lacks_default_libraries(self) -> bool:
        return bool(self._flags & {"-nostdlib", "-nodefaultlibs", "-nolibc"})

    @property
    def _has_unwinder(self) -> bool:
        """Whether the link has libgcc's unwinder, with which the runtime records a crash's stack."""
        others = ("-unwindlib=none", "-rtlib=compiler-rt")
        return not self._lacks_default_libraries and not any(flag.endswith(others) for flag in self._flags)

    @property
    def needs_pass(self) -> bool:
        """Code for another kind of machine, such as a build's BPF programs or firmware, is left plain."""
        processor, _, system = self._target.replace("amd64", "x86_64").partition("-")
        native = not self._target or (processor == os.uname().machine and "linux" in system)
        makes_code = bool(self._input_kinds) and not self._flags & _STOPS_BEFORE_CODE
        return makes_code and native and self._wide_pointers

    @property
    def needs_runtime(self) -> bool:
        """A partial link gets the runtime later; a program without libc cannot hold it."""
        links = self._input_kinds != {"header"} and not self._flags & _STOPS_BEFORE_LINK
        partial = "-r" in self._flags or self._linker_flags & {"-r", "-i", "-Ur", "--relocatable"}
        has_libc = self._is_shared or not self._lacks_default_libraries or "-lc" in self._flags
        return self.needs_pass and links and not partial and has_libc

    def _link_arguments(self, runtime: str) -> tuple[list[str], list[str]]:
        """What goes before the user's arguments, and what after."""
        before = ["-u", "__ff_copy", "-u", "__ff_trace_numbers"]
        libraries = ["-lc"] if self._lacks_default_libraries else []
        if not self._is_shared:
            language = "c++" if self._is_cxx else "c"
            before.append(f"--defsym={_record(LINK_RECORD, [language, *self._words])}=0")
        if self._has_unwinder:
            before += ["-u", "__ff_unwinder"]
        if self._wants_asan and not self._is_shared:
            before.append(f"{runtime}/first.o")
        if self._wants_harness and not self._is_shared:
            # As with libFuzzer: first and whole, so that no other `main` is taken in silence, and with the
            # libraries that harnesses count on getting.
            before += ["--whole-archive", f"{runtime}/harness.a", "--no-whole-archive"]
            libraries[:0] = ["-lm", "-lpthread"]
            if not self._is_cxx and "-nostdlib++" not in self._flags:
                cxx = "-lc++" if "-stdlib=libc++" in self._flags else "-lstdc++"
                libraries[:0] = ["--push-state", "--as-needed", cxx, "--pop-state"]
        if "--" in self._flags:  # all that follows is a file, so nothing of ours but a file can come after
            return _for_linker(*before, *libraries), [] if self._language else [f"{runtime}/runtime.a"]
        return _for_linker(*before), _unless_unused(_for_linker(f"{runtime}/runtime.a", *libraries))

    def _compile_arguments(self, plugin: str) -> list[str]:
        words = [f"-fpass-plugin={plugin}", "-gline-tables-only"]
        words += ["-Xclang", "-record-command-line", "-Xclang", _record(UNIT_RECORD, self._preprocessing)]
        if self._flags & {"-g0", "-ggdb0"}:
            # Asking for remarks, here of no pass, makes clang track lines without debug information.
            words.append("-Rpass=^$")
        if any(flag.lstrip("-").startswith("save-temps") for flag in self._flags):
            # Under DWARF 5, clang's assembler warns about the lines of preprocessed source.
            words.append("-fdebug-default-version=4")
        if self._flags & {"-fno-integrated-as", "-no-integrated-as"}:
            # For an older assembler, clang leaves out the flag that saves the graph from --gc-sections.
            words.append("-fbinutils-version=2.36")
        return words

    def for_clang(self, plugin: str | None, runtime: str | None) -> list[str]:
        """Ours go first, so that the user's flags override them; libraries go last."""
        if self._lacks_value or not (self._input_kinds or "-dM" in self._flags):
            return self._arguments
        before, after = self._link_arguments(runtime) if runtime else ([], [])
        if plugin and self._input_kinds != {"assembler"}:
            before += self._compile_arguments(plugin)
        return [*_unless_unused([*_MACROS, *before]), *self._arguments, *after]
