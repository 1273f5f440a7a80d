"""Compiling plugins."""

import shutil
from pathlib import Path

import pytest

from fuzzer.base.errors import UsageError
from fuzzer.base.sandbox import Sandbox
from fuzzer.base.toolchain import Toolchain
from fuzzer.mutators import abi, build
from fuzzer.mutators.batch import unpack
from fuzzer.mutators.build import CompileError, compile_plugin

HEAD = '#include "frontier_mutator.h"\n'
MUTATE = "size_t frontier_mutate(uint8_t *data, size_t size, const frontier_context *ctx)"


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("a.c", HEAD + "int x = ;", r"a\.c:2:\d+: error"),
        ("a.c", HEAD + "int frontier_mutate(char *data) { return 0; }", "conflicting types"),
        ("a.c", f"{HEAD}{MUTATE} {{ return crc32(data); }}", "implicit declaration"),
        ("a.c", f"{HEAD}int inflate(void); {MUTATE} {{ return inflate(); }}", "undefined .*inflate"),
        ("a.c", "int x = ;\n" * 2000, "more messages left out"),
        ("a.rs", "mod frontier;\nuse rand::Rng;", r"(?s)rand.*a\.rs:2"),
    ],
    ids=range(6),
)
def test_errors_are_the_compilers_and_the_output_is_kept(tmp_path, name, code, message):
    (tmp_path / name).write_text(code)
    (tmp_path / "out.so").write_text("old")
    with pytest.raises(CompileError, match=message):
        compile_plugin(tmp_path / name, tmp_path / "out.so", Sandbox())
    assert (tmp_path / "out.so").read_text() == "old"


@pytest.mark.parametrize(("name", "code"), [("a.c", '#include "{}"'), ("a.rs", 'include!("{}");')])
def test_the_compiler_cannot_read_the_users_files(tmp_path, name, code):
    (tmp_path / "private").write_text("confidential words")
    (tmp_path / name).write_text(code.format(tmp_path / "private"))
    with pytest.raises(CompileError, match="No such file") as raised:
        compile_plugin(tmp_path / name, tmp_path / "out.so", Sandbox())
    assert "confidential" not in str(raised.value)


def test_headers_libm_odd_names_and_names_that_libc_has(tmp_path, load):
    (tmp_path / "key.h").write_text("__attribute__((noipa)) int step(int x) { return x + 1; }")
    source = tmp_path / "-o my file.c"
    body = "data[0] = step(cbrt(data[0])); return 1;"
    source.write_text(f'\ufeff{HEAD}#include <math.h>\r\n#include "key.h"\r\n{MUTATE} {{ {body} }}')
    compile_plugin(source, tmp_path / "new" / "out.so", Sandbox(), include_dirs=[tmp_path])
    assert unpack(load(tmp_path / "new" / "out.so").mutate(bytes([65]), 1, 1)) == [b"\5"]


def test_clang_serves_as_well(tmp_path, load, monkeypatch, examples):
    clang = Path(shutil.which("clang") or shutil.which("clang-19"))
    monkeypatch.setattr(build, "c_compiler", lambda: Toolchain(clang, ()))
    compile_plugin(abi.EXAMPLES / "checksum.c", tmp_path / "out.so", Sandbox())
    assert b"clang" in (tmp_path / "out.so").read_bytes()
    assert load(tmp_path / "out.so").mutate(b"a", 1, 1) == load(examples[".rs"]).mutate(b"a", 1, 1)


@pytest.mark.parametrize(("name", "message"), [("a.py", "must end in .c or .rs"), ("a.c", "no such file")])
def test_wrong_paths(tmp_path, name, message):
    with pytest.raises(UsageError, match=message):
        compile_plugin(tmp_path / name, tmp_path / "out.so", Sandbox())
