"""A differential test of what a campaign reports, on generated programs with several planted bugs each.

A program logs each bug just before it hits it, from code that gives no coverage. So the log says what the
campaign ran into, and which bug a printed command shows. The pass rule: every bug that was hit is reported
exactly once, and every printed command fails in a fresh process on a planted bug.
"""

import argparse
import dataclasses
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks._command import positive, run_and_exit
from fuzzer.base.errors import RunError

MODES = ("harness", "snapshot", "fork")
_BIN = Path(sys.executable).parent
_HANG_MS = 300

# Each is one line that fails if `c` is 1. Most have no branch, so that coverage cannot tell them apart.
_ANY_BUILD = {
    "null": "*(volatile int *)((uintptr_t)&sink * (1 - c)) = 1;",
    "any address": "sink = *(volatile int *)((uintptr_t)&sink * (1 - c) + c * d[15] * 512);",
    "past the heap": "{ char *volatile p = malloc(64); p[(long)c << SHIFT] = 1; free(p); }",
    "division": "sink = d[15] / (int)(1 - c);",
    "check": "check(!c);",
    "logger": 'if (c) log_fatal("broken");',
    "abort": "if (c) abort();",
    "assertion": "assert(!c);",
    "recursion": "sink = descend_NUMBER(c);",
    "wrapper": "store((int *)((uintptr_t)&sink * (1 - c)));",
}
_ASAN = {
    "memcpy": "{ char *volatile p = malloc(16); memcpy(p, zeros, 16 + c * (1 + d[15])); free(p); }",
    "stack": "{ char local[8], *volatile p = local; p[7 + c] = 1; }",
    "after free": "{ int *volatile p[] = {(int *)&sink, malloc(4)}; free(p[1]); sink = *p[c]; }",
    "double free": "{ void *volatile p[] = {NULL, malloc(4)}; free(p[1]); free(p[c]); }",
}
_UBSAN = {"signed overflow": "{ volatile int most = INT_MAX; sink = most + (int)c; }"}
_ONCE = {"hang": "while (c) sink = 1;", "exit": "if (c) exit(3);"}
_LEAK = "{ void *volatile p = malloc(24); free((void *)((uintptr_t)p * (1 - c))); p = NULL; }"
_PRELUDE = """
volatile int sink;
char zeros[512];
__attribute__((noinline, no_sanitize("coverage"))) static void note(unsigned hit, char number) {
  if (!hit) return;
  int log = open(getenv("PLANTED_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
  if (write(log, &number, 1)) close(log);
}
static void check(int holds) { if (!holds) abort(); }
static void flush_and_stop(void) { fflush(stderr); abort(); }
static void log_fatal(const char *text) { if (sink != 7) fputs(text, stderr); flush_and_stop(); }
static void store(int *where) { *(volatile int *)where = 1; }
"""
_DESCEND = """__attribute__((noinline)) static int descend_NUMBER(unsigned more) {
  volatile char frame[900];
  frame[0] = 1;
  return more ? descend_NUMBER(more) + frame[0] : 0;
}
"""
_MAIN = """int main(int argc, char **argv) {
  uint8_t data[64];
  FILE *file = fopen(argv[argc - 1], "rb");
  size_t size = fread(data, 1, sizeof data, file);
  fclose(file);
  return LLVMFuzzerTestOneInput(data, size);
}
"""


@dataclass(frozen=True)
class Program:
    source: str
    flags: list[str]
    kinds: list[str]  # by the bug's number
    seeds: list[bytes]


def generate(seed: int, mode: str) -> Program:
    rng = random.Random(seed)
    sanitizers = rng.choice(("", "address", "address,undefined"))
    lines = _ANY_BUILD | (_ASAN if sanitizers else {}) | (_UBSAN if "undefined" in sanitizers else {})
    kinds = rng.choices(list(lines), k=rng.randint(4, 6))
    for kind in ("hang", "exit")[: 1 + (mode == "harness")]:
        kinds += [kind] * (rng.random() < 0.25)
    rng.shuffle(kinds)
    # Last, since an input that goes on to crash has not leaked.
    kinds += ["leak"] * (mode == "harness" and bool(sanitizers) and rng.random() < 0.5)
    headers = ("assert", "fcntl", "limits", "stdint", "stdio", "stdlib", "string", "unistd")
    source, body = "".join(f"#include <{name}.h>\n" for name in headers) + _PRELUDE, ""
    for number, kind in enumerate(kinds):
        source += _DESCEND.replace("NUMBER", str(number)) * (kind == "recursion")
        odds = 1 if kind == "hang" else rng.randint(1, 12)  # in 256
        # ASan has the address space near the heap mapped.
        line = (lines | _ONCE | {"leak": _LEAK})[kind].replace(
            "SHIFT", str(41 if sanitizers else rng.randint(20, 27))
        )
        body += f"  c = (d[{number}] + {odds}) >> 8, note(c, {number});\n"
        body += f"  {line.replace('NUMBER', str(number))}\n"
    source += "int LLVMFuzzerTestOneInput(const uint8_t *d, size_t size) {\n  if (size < 16) return 0;\n"
    source += f"  volatile unsigned c;\n{body}  return 0;\n}}\n" + _MAIN * (mode != "harness")
    wanted = ",".join(filter(None, (sanitizers, "fuzzer" * (mode == "harness"))))
    flags = [rng.choice(("-O0", "-O1", "-O2")), *[f"-fsanitize={wanted}"] * bool(wanted)]
    # Half of the programs get each bug as a seed.
    triggers = [bytes(n) + b"\xff" + bytes(15 - n) for n in range(len(kinds))] if seed % 2 else []
    return Program(source, flags, kinds, [bytes(16), *triggers])


@dataclass(frozen=True)
class Outcome:
    planted: int
    hit: int
    missed: list[str]  # hit, and not reported
    split: list[str]  # reported more than once
    false: list[str]  # commands that do not fail on a planted bug
    left_mode: bool  # it did not run in the mode that was meant

    @property
    def passes(self) -> bool:
        return not (self.missed or self.split or self.false or self.left_mode)


def _shown_by(command: str, folder: Path, hangs: bool) -> int | None:
    """The planted bug on which the command fails."""
    (log := folder / "replay.log").write_bytes(b"")
    environment = os.environ | {"PLANTED_LOG": str(log)}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, shell=True, cwd=folder, env=environment, stdout=quiet, stderr=quiet, start_new_session=True
    ) as process:
        try:
            fails = process.wait(2 * _HANG_MS / 1000 if hangs else 30) != 0 and not hangs
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            fails = hangs
    return log.read_bytes()[-1] if fails and log.stat().st_size else None


def check(seed: int, mode: str, folder: Path, seconds: float) -> Outcome:
    program = generate(seed, mode)
    (folder / "planted.c").write_text(program.source)
    subprocess.run([_BIN / "fuzzer-cc", *program.flags, "planted.c", "-o", "planted"], cwd=folder, check=True)
    (folder / "seeds").mkdir()
    for number, data in enumerate(program.seeds):
        (folder / "seeds" / str(number)).write_bytes(data)
    (log := folder / "campaign.log").touch()
    flags = ["-i", "seeds", "-o", "out", "-s", str(seed), "-V", str(seconds), "-t", f"{_HANG_MS}+", "--json"]
    target = ["./planted"] if mode == "harness" else ["./planted", "@@"]
    command = [str(_BIN / "fuzzer"), *flags, *["--always-fork"] * (mode == "fork"), "--", *target]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PLANTED_LOG": str(log)}, capture_output=True
    )
    if done.returncode:
        raise RunError(f"program {seed} did not run in {mode} mode: {done.stderr.decode()}")
    summary = json.loads(done.stdout)

    shown = {
        one["reproduce"]: _shown_by(one["reproduce"], folder, False)
        for one in (*summary["bugs"], *summary["exit_places"])
    }
    # Hangs are listed by input and not grouped, so one of them speaks for all.
    shown |= {one["reproduce"]: _shown_by(one["reproduce"], folder, True) for one in summary["hangs"][:1]}
    shown |= {one["reproduce"]: None for one in (*summary["unconfirmed"], *summary["ooms"])}
    reported, hit = Counter(number for number in shown.values() if number is not None), set(log.read_bytes())
    return Outcome(
        len(program.kinds),
        len(hit),
        [program.kinds[number] for number in hit - set(reported)],
        [program.kinds[number] for number, times in reported.items() if times > 1],
        [command for command, number in shown.items() if number is None],
        (summary["checked"] or {}).get("mode") != mode,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planted_bugs", description=__doc__)
    parser.add_argument(
        "--programs", type=positive, default=200, help="each runs in every mode (default: 200)"
    )
    parser.add_argument(
        "--first", type=positive, default=1000, help="the first program's seed (default: 1000)"
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="of a campaign (default: 1.5)")
    parser.add_argument("--jobs", type=positive, default=2, help="campaigns at once (default: 2)")
    args = parser.parse_args()

    def run(case: tuple[int, str]) -> Outcome:
        with tempfile.TemporaryDirectory() as folder:
            outcome = check(*case, Path(folder), args.seconds)
        if not outcome.passes:
            print(*case, json.dumps(dataclasses.asdict(outcome)), file=sys.stderr, flush=True)
        return outcome

    cases = [(seed, mode) for seed in range(args.first, args.first + args.programs) for mode in MODES]
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = list(pool.map(run, cases))
    print(
        "| mode | bugs planted | hit | hit and not reported | reported twice | false reports |\n|---"
        + "|--:" * 5
        + "|"
    )
    for number, mode in enumerate(MODES):
        rows = [
            (o.planted, o.hit, len(o.missed), len(o.split), len(o.false))
            for o in outcomes[number :: len(MODES)]
        ]
        print(f"| {mode} | " + " | ".join(f"{sum(column):,}" for column in zip(*rows, strict=True)) + " |")
    if not all(outcome.passes for outcome in outcomes):
        raise RunError("some programs broke the pass rule; they are listed above")


if __name__ == "__main__":
    run_and_exit(main)
