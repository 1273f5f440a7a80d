"""Runs the checkers over real C files, in search of false alarms.

    python benchmarks/hardening/survey.py OUT FILE.c... [-n BUILDS] [-s SEED] [--watch] [--seconds S]

Each build draws a toolchain, an -O level, a code model, PIC, LTO and a few more flags, and has every
mechanism on. OUT/builds.jsonl grows by a line a build, so the run can be stopped and taken up again.
Every defect is listed, for someone to hold against the compiler's assembly.
"""

import argparse
import collections
import json
import sys
import time
from pathlib import Path
from random import Random
from typing import Any

from fuzzer.base.sandbox import Sandbox
from fuzzer.hardening import catalogue, check, toolchains
from fuzzer.hardening.cell import Cell, evaluate
from fuzzer.hardening.toolchains import Toolchain

LEVELS = ("-O0", "-O1", "-O2", "-O3", "-Os", "-Oz", "-Og", "-Ofast")
MODELS = {
    "x86_64": ("small", "medium", "large", "large", "kernel"),
    "aarch64": ("tiny", "small", "large"),
    "riscv64": ("medlow", "medany"),
    "loongarch64": ("normal", "medium", "extreme"),
}
VARIATIONS = (
    "-g",
    "-fno-plt",
    "-fexceptions",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-omit-frame-pointer",
    "-fstack-clash-protection",
    "-fvisibility=hidden",
    "-fpatchable-function-entry=2",
    "-mcet-switch",
    "-msave-restore",
    "-moutline",
    "-march=armv8.5-a",
    "-march=x86-64-v3",
)
# Lets the checkers that run watch a program as it is: each call of memset or memcpy, the first time.
WATCH = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "hardening.h"
#define WATCHED(call, destination, argument, length) ({ \
  __auto_type to_ = (char *)(destination); \
  __auto_type argument_ = (argument) + 0; \
  unsigned long length_ = (length); \
  static int seen_; \
  if (!seen_ && length_) { \
    seen_ = 1; \
    PROBE_MEMMOVE(to_); \
    PROBE_SPRINTF(to_); \
    PROBE_HEAP(to_); \
    sink(to_, length_); \
  } \
  (call)(to_, argument_, length_); })
#ifndef __USE_FORTIFY_LEVEL
#define __USE_FORTIFY_LEVEL 0
#endif
#define memset(to, value, length) WATCHED(memset, to, value, length)
#define memcpy(to, from, length) WATCHED(memcpy, to, (const char *)(from), length)
"""


def draw_flags(rng: Random, toolchain: Toolchain, runs: bool, sandbox: Sandbox) -> tuple[str, ...]:
    isa = toolchains.identify(toolchain, sandbox).isa
    while True:
        model = rng.choice([model for model in MODELS[isa] if not runs or model != "kernel"])
        placement = (f"-mcmodel={model}", rng.choice(("-fPIC", "-fPIE", "-fno-pic")))
        if toolchains.accepts(toolchain, placement, sandbox):
            break
    flags = [rng.choice(LEVELS), *placement, *(["-flto"] if rng.random() < 0.25 else [])]
    flags += [f for f in VARIATIONS if rng.random() < 0.15 and toolchains.accepts(toolchain, (f,), sandbox)]
    for name in ("canary", "fortify", "ibt", "shadow-stack", rng.choice(("bti", "pac")), "cfi"):
        mechanism = catalogue.MECHANISMS[name]
        ways = catalogue.ways_to_enable(mechanism, toolchain, sandbox)
        # The software shadow stack needs a C library that sets it up, and CFI changes all the code.
        skipped = (name == "shadow-stack" and runs) or (name == "cfi" and rng.random() < 0.7)
        if ways and not skipped and not catalogue.is_requested(mechanism, flags):
            flags += rng.choice(ways)
    return tuple(flags)


def survey(number: int, args: argparse.Namespace, sandbox: Sandbox) -> dict[str, Any]:
    rng, path = Random(f"{args.seed}/{number}"), args.files[number % len(args.files)]
    toolchain = rng.choice(toolchains.select(args.cc, args.toolchains))
    flags = draw_flags(rng, toolchain, args.watch, sandbox)
    source = WATCH * args.watch + check.read_source(path)
    names = tuple(i.id for i in catalogue.select([]) if i.mechanism != "differential")
    cell = Cell(source, toolchain, (*flags, "-w"), names, include_dirs=(str(path.absolute().parent),))
    verdicts = evaluate(cell, sandbox).verdicts
    return {
        "file": str(path),
        "toolchain": toolchain.name,
        "flags": flags,
        "labels": {name: verdict.label for name, verdict in verdicts.items()},
        "evidence": {name: v.evidence for name, v in verdicts.items() if v.label in ("defect", "error")},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("-n", type=int, default=100)
    parser.add_argument("-s", dest="seed", type=int, default=1)
    parser.add_argument("--cc", action="append", default=[])
    parser.add_argument("--toolchains", type=Path)
    parser.add_argument("--watch", action="store_true", help="the files are whole programs; run them too")
    parser.add_argument("--seconds", type=float, default=1e9, help="stop early")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    log, deadline = args.out / "builds.jsonl", time.monotonic() + args.seconds
    with log.open("a") as file:
        for number in range(len(log.read_text().splitlines()), args.n):
            if time.monotonic() > deadline:
                break
            print(json.dumps(survey(number, args, Sandbox())), file=file, flush=True)
    builds = [json.loads(line) for line in log.read_text().splitlines()]
    labels = collections.Counter(label for build in builds for label in build["labels"].values())
    for number, build in enumerate(builds):
        for name in (name for name, label in build["labels"].items() if label == "defect"):
            claim = build["evidence"][name].partition("\n")[0]
            print(number, name, build["toolchain"], build["file"], *build["flags"], f"\n    {claim}")
    print(f"{len(builds)} builds of {len({build['file'] for build in builds})} files: {dict(labels)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
