"""The campaign tools of `fuzzer mcp`, against a real campaign that is stuck on a hash."""

import asyncio
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

HASH = """
static uint64_t hash(const uint8_t *p) {
  uint64_t h = 1;
  for (int i = 0; i < 16; i++) h = (h ^ p[i]) * 0x100000001b3;
  return h;
}
"""
# Hashing both sides again hides the stored hash from operand replacement.
TARGET = f"""#include <stdint.h>
#include <string.h>
{HASH}
volatile int opened;
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {{
  uint64_t stored;
  if (size < 24) return 0;
  memcpy(&stored, data + 16, 8);
  uint64_t given[2] = {{stored, 0}}, wanted[2] = {{hash(data), 0}};
  if (hash((uint8_t *)given) == hash((uint8_t *)wanted)) opened = 1;
  return 0;
}}
"""
MUTATOR = f"""#include "frontier_mutator.h"
{HASH}
size_t frontier_mutate(uint8_t *data, size_t size, const frontier_context *ctx) {{
  if (size < 24) return 0;
  uint64_t h = hash(data) + ERROR;
  memcpy(data + 16, &h, 8);
  return size;
}}
"""


def test_status_branches_and_submitting_a_mutator(tmp_path):
    (tmp_path / "target.c").write_text(TARGET)
    (tmp_path / "seeds").mkdir()
    (tmp_path / "seeds/a").write_bytes(b"x" * 24)
    compiler = Path(sys.executable).with_name("fuzzer-cc")
    subprocess.run(
        [compiler, "-O1", "-fsanitize=fuzzer", "target.c", "-o", "target"], cwd=tmp_path, check=True
    )
    fuzz = [
        sys.executable,
        "-m",
        "fuzzer",
        "-i",
        "seeds",
        "-o",
        "out",
        "-s",
        "1",
        "-E",
        "5000",
        "--",
        "./target",
    ]
    subprocess.run(fuzz, cwd=tmp_path, check=True)
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "fuzzer", "mcp", str(tmp_path / "out")]
    )

    async def session():
        async with Client(server) as client:

            async def call(tool, **values):
                result = await client.call_tool(tool, values)
                assert not result.is_error, result.content
                return result.structured_content

            assert len((await client.list_tools()).tools) == 9
            status = await call("campaign_status")
            assert (status["running"], status["executions"] >= 5000) == (False, True)
            (branch,) = (await call("hard_branches", only_hard=False))["branches"]
            assert "opened = 1" in TARGET.splitlines()[branch["line"] - 1]
            assert (await call("hard_branches"))["branches"] == [branch] * branch["hard"]
            assert "frontier_mutate" in (await call("mutator_guide"))["result"]

            broken = await client.call_tool("submit_mutator", {"source": MUTATOR})
            assert broken.is_error and "ERROR" in broken.content[0].text
            wrong = await call("submit_mutator", source=MUTATOR.replace("ERROR", "1"), branch=branch["id"])
            assert (wrong["passed"], wrong["kept_as"]) == (False, None)
            right = await call("submit_mutator", source=MUTATOR.replace("ERROR", "0"), branch=branch["id"])
            assert right["passed"]
            assert list((tmp_path / "out/mutators").glob(f"{right['kept_as']}*"))

    asyncio.run(session())
