"""The compiler tools of `fuzzer mcp`, through the official client and a real server process."""

import asyncio
import os
import shutil
import sys

from mcp import Client, StdioServerParameters

from fuzzer.cli import main

VLA = """void sink(void *, unsigned long);
int unused;
int main(int argc, char **argv) {
  char b[argc * 64];
  sink(b, sizeof b);
}
"""
FRAME = """void stack_protect_prologue(void) { emit(); }
void emit(void) { grow(); }
void grow(void) {}
"""


def test_every_tool_and_its_refusals(tmp_path):
    (tmp_path / "frame.c").write_text(FRAME)
    (tmp_path / "private.txt").write_text("private")
    arguments = ["-m", "fuzzer", "mcp", "--source", str(tmp_path), "--cc", "gcc-aarch64", "--cc", "absent-cc"]

    # A cvise that gives up at once: the real one would use all its time, and has a test of its own.
    (tmp_path / "cvise").symlink_to(shutil.which("false"))
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    server = StdioServerParameters(command=sys.executable, args=arguments, env=environment)

    async def session():
        async with Client(server) as client:

            async def call(tool, **values):
                result = await client.call_tool(tool, values)
                assert not result.is_error, result.content
                return result.structured_content

            async def refusal(tool, **values):
                result = await client.call_tool(tool, values)
                assert result.is_error
                return result.content[0].text

            (function,) = (await call("search_source", query='stack_protect "* OR'))["functions"]
            assert (function["name"], function["line"]) == ("stack_protect_prologue", 1)
            assert function["callees"] == [{"name": "emit", "path": str(tmp_path / "frame.c")}]
            (function,) = (await call("search_source", query="grow", limit=1, depth=2))["functions"]
            assert [caller["name"] for caller in function["callers"]] == ["emit", "stack_protect_prologue"]

            found = await call("query_invariants", mechanism="shadow-stack", isa="riscv64", text="spills")
            assert [entry["id"] for entry in found["invariants"]] == ["shadow-stack.return-saved"]
            assert "try canary" in await refusal("query_invariants", mechanism="canry")

            assert "fuzzer mcp OUT" in await refusal("campaign_status")

            adds, divides = (f"int f(int a, int b) {{ return a {operator} b; }}" for operator in "+/")
            difference = await call("coverage_diff", before=adds, after=divides)
            assert (difference["gained_in"], difference["lost_in"]) == (["shape sdiv ret"], ["shape add ret"])

            body = f'puts("ran"); return fopen("{tmp_path}/private.txt", "r") ? 1 : 7;'
            ran = await call("compile_and_run", source=f"#include <stdio.h>\nint main(void) {{ {body} }}")
            assert (ran["exit_code"], ran["output"]) == (7, "ran\n")
            judged = await call("compile_and_run", source=VLA, mechanism="canary.before-return")
            assert judged["verdicts"]["canary.before-return"]["standing"] == "defect"
            assert "error" in await refusal("compile_and_run", source="not C")
            assert "not one of this server's" in await refusal("compile_and_run", source=VLA, cc="sh")
            assert "not installed" in await refusal("compile_and_run", source=VLA, cc="absent-cc")

            assert "nothing to reduce" in await refusal("reduce", source=VLA, invariant="canary.compared")
            small = await call("reduce", source=VLA, invariant="canary.before-return", seconds=100)
            assert "unused" not in small["source"]
            assert "saved return address" in small["verdict"]["evidence"]

    asyncio.run(session())


def test_a_missing_source_folder_is_said_at_once(capsys):
    assert main(["mcp", "--source", "no-such-folder"]) == 2
    assert "no-such-folder: no such file" in capsys.readouterr().err
