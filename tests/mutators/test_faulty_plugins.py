"""A plugin that goes wrong is named with its cause, and harms nobody."""

import re
import struct
import subprocess
import sys
import time

import psutil
import pytest

from fuzzer.base.errors import UsageError
from fuzzer.mutators.batch import pack, unpack
from fuzzer.mutators.host import PluginError, _well_formed

HEAD = "".join(f"#include <{name}.h>\n" for name in ("errno", "stdio", "unistd", "sys/socket"))
HEAD += '#include "frontier_mutator.h"\n'


def mutator(body, before=""):
    return f"""{HEAD}{before}
    size_t frontier_mutate(uint8_t *data, size_t size, const frontier_context *ctx) {{
      {body}; return size; }}"""


def all_ended(library_folder):
    """Whether every process that names the folder is gone, or soon will be."""
    for _ in range(500):
        commands = (" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"]))
        if not any(f"{library_folder}/" in command for command in commands):
            return True
        time.sleep(0.02)
    return False


# Fills the batch that the host has written so far, as a stray pointer might.
SCRIBBLE = r"""
    static int calls;
    if (++calls < 3) return size;
    char line[256];
    unsigned long start, end;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
      if (strstr(line, "rw-s") && sscanf(line, "%lx-%lx", &start, &end))
        memset((void *)start, 7, end - start);
    return 0"""

FAULTS = {
    'fputs("bye", stderr); *(volatile int *)0 = 1': "SIGSEGV in mutate, on an input of 4 .*bye$",
    "abort()": "SIGABRT",
    "exit(3)": "exited with code 3",
    "return ctx->capacity + 1": "size of 257 from mutate, past the capacity of 256",
    "return size - 5": "past the capacity",
    "data[ctx->capacity] = 1": "went past the capacity",
    "for (;;) *(volatile uint8_t *)--data = 1": "before the start",
    "volatile size_t n = frontier_mutate(data, size, ctx); size = n + 1": "SIGSEGV",
    "for (;;) { volatile char *volatile p = malloc(1 << 20); *p = 1; }": "ran out of memory",
    "char *volatile p = malloc(8 << 20); if (!p) return 0": "more than its 32 MB",
    "for (int i = 0; i < 1024; i++) close(i)": "exited|channel",
    'for (int i = 3; i < 1024; i++) write(i, "junk", 4)': "corrupted",
    SCRIBBLE: "corrupted",
}


@pytest.mark.parametrize("body", FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_named(load, tmp_path, body):
    host = load(mutator(body), memory_mb=32, slice_s=None)
    for _ in range(2):
        with pytest.raises(PluginError, match=re.compile(FAULTS[body], re.DOTALL)):
            host.mutate(b"seed", 8, 1)
    assert all_ended(tmp_path)


@pytest.mark.parametrize("sandboxed", [True, False])
def test_an_endless_loop_is_ended_however_much_it_prints(load, sandboxed):
    host = load(mutator('for (;;) puts("again")'), timeout_s=0.4, sandboxed=sandboxed)
    with pytest.raises(PluginError, match="did not return from mutate") as raised:
        host.mutate(b"a", 1, 1)
    assert "again" in raised.value.stderr and len(raised.value.stderr) <= 4000


def test_rust_panics_name_their_line_and_long_results_are_dropped(load):
    host = load(
        """mod frontier;
        frontier::export!(grow, repair);
        fn repair(data: &mut [u8], _: &frontier::Context) -> bool { data[7] == 0 }
        fn grow(data: &mut Vec<u8>, _: &frontier::Context) -> bool { data.resize(257, 0); true }
        """,
        ".rs",
    )
    assert host.mutate(b"a", 3, 1) == b""
    with pytest.raises(
        PluginError, match=r"(?s)in repair, on an input of 2 bytes.*plugin0.rs:3.*out of bounds"
    ):
        host.repair(pack([b"long enough", b"ab"]))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("int unrelated;", "exports no mutator"),
        ("int frontier_mutate(void) { return 0; }", "no frontier_abi_version"),
        ("int frontier_abi_version = 2; int frontier_mutate(void) { return 0; }", "version 2.*upgrade"),
        (mutator("", "__attribute__((constructor)) void start(void) { abort(); }"), "SIGABRT outside"),
        (mutator("", "__attribute__((constructor)) void start(void) { sleep(99); }"), "did not load"),
    ],
    ids=range(5),
)
def test_a_library_that_cannot_serve_is_refused(load, source, cause):
    with pytest.raises(PluginError, match=cause):
        load(source, timeout_s=0.2 if "sleep" in source else 3)


def test_what_is_no_library_is_refused(load, tmp_path):
    with pytest.raises(UsageError, match="no such file"):
        load(tmp_path / "text.so")
    (tmp_path / "text.so").write_text("hello")
    with pytest.raises(PluginError, match="cannot be loaded"):
        load(tmp_path / "text.so")


@pytest.mark.parametrize(("sandboxed", "expected"), [(True, b"0 0 0 0"), (False, b"1 0 1 1")])
def test_a_plugin_is_confined_before_its_first_instruction(load, tmp_path, monkeypatch, sandboxed, expected):
    monkeypatch.setenv("MADE_UP_KEY", "made-up")
    (tmp_path / "private").touch()
    probe = f"""static char seen[32];
    __attribute__((constructor)) void start(void) {{
      int child = fork();
      if (!child) _exit(0);
      sprintf(seen, "%d %d %d %d", !!fopen("{tmp_path}/private", "r"), !!getenv("MADE_UP_KEY"),
              socket(AF_INET, SOCK_STREAM, 0) >= 0, child > 0);
    }}"""
    host = load(mutator("memcpy(data, seen, size = 7)", probe), sandboxed=sandboxed)
    assert unpack(host.mutate(b"", 1, 1)) == [expected]


def test_a_stuck_host_dies_with_its_parent(load, tmp_path):
    load(mutator("sleep(99)")).close()
    script = f"""if 1:
        import os, pathlib, threading
        from fuzzer.mutators.host import PluginHost, Sandbox
        library = pathlib.Path({str(tmp_path / "plugin0.so")!r})
        host = PluginHost(library, Sandbox(), 9)
        threading.Timer(0.1, print, ["stuck"], {{"flush": True}}).start()
        host.mutate(b"a", 1, 1)"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"stuck\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert children and all_ended(tmp_path)


@pytest.mark.parametrize(
    ("packed", "lengths", "expected"),
    [
        (pack([b"ab", b"c"]), [2, 1], True),
        (pack([b"ab", b"c"]), [1, 2], False),
        (pack([b"ab", b"c"]), [2], False),
        (pack([b"ab"]), [2, 1], False),
        (pack([b"ab"]), [], False),
        (pack([b"abcde"]), [5], False),
        (pack([b""]), [0], False),
        (b"", [0xFFFFFFFC], False),
    ],
)
def test_a_batch_is_checked_against_its_lengths(packed, lengths, expected):
    assert _well_formed(packed, struct.pack(f"<{len(lengths)}I", *lengths), 1, 4) is expected
