"""Inputs a second that a sandboxed plugin delivers to Python: `python benchmarks/plugin_speed.py`."""

import argparse
import functools
import itertools
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from fuzzer.base.sandbox import Sandbox
from fuzzer.mutators import abi, batch
from fuzzer.mutators.build import compile_plugin
from fuzzer.mutators.host import PluginHost

MAX_SIZE = 1 << 20
OPERANDS = [abi.Operands(b"\1\2\3\4", b"\5\6\7\x08")]


def inputs_per_s(fill: Callable[[int], bytes], input_bytes: int, seconds: float) -> float:
    """The example mutators keep an input's size, so the bytes delivered count the inputs."""
    delivered_bytes, rng_seeds = 0, itertools.count()
    start = time.perf_counter()
    while (elapsed_s := time.perf_counter() - start) < seconds:
        delivered_bytes += len(fill(next(rng_seeds)))
    return delivered_bytes / (batch.LENGTH.size + input_bytes) / elapsed_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=256, help="inputs asked for at a time")
    parser.add_argument("--seconds", type=float, default=0.5, help="length of one trial")
    parser.add_argument("--trials", type=int, default=3)
    args = parser.parse_args()
    sandbox = Sandbox()
    print("| plugin | input bytes | mutate, inputs/s | repair, inputs/s |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "mutator.so")
        for source in sorted(abi.EXAMPLES.iterdir()):
            compile_plugin(source, library, sandbox)
            with PluginHost(library, sandbox, MAX_SIZE) as host:
                for size in (64, 1024, 4096):
                    seed = random.Random(0).randbytes(size)
                    mutate = functools.partial(host.mutate, seed, args.batch, operands=OPERANDS, other=seed)
                    repair = functools.partial(host.repair, batch.pack([seed] * args.batch))
                    rates = [
                        statistics.median(inputs_per_s(fill, size, args.seconds) for _ in range(args.trials))
                        for fill in (mutate, repair)
                    ]
                    print(f"| {source.name} | {size} | {rates[0]:,.0f} | {rates[1]:,.0f} |")


if __name__ == "__main__":
    main()
