"""Write inputs that follow a grammar."""

import argparse
import json
import secrets
import sys
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.text import printable
from fuzzer.cli._target import whole_number

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_UNCOVERED_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "grammar",
        nargs="+",
        type=Path,
        metavar="GRAMMAR",
        help=".g4, .py or .json; or xml, json, http, smtp, dns",
    )
    add(
        "-n",
        dest="count",
        type=whole_number(1, 10**7),
        default=100,
        metavar="N",
        help="inputs (default: 100)",
    )
    add("-o", dest="out", type=Path, required=True, metavar="DIR", help="no file in it is replaced")
    add("-s", dest="seed", type=whole_number(0), metavar="SEED", help="the same seed gives the same inputs")
    add("-e", dest="extension", default="", metavar="EXT", help="the files' extension")
    add("--start", metavar="RULE", help="default: <start>, or the first parser rule with EOF, or the first")
    add(
        "--max-depth",
        type=whole_number(1),
        metavar="N",
        help="nesting of rules and groups (default: about 60)",
    )
    add(
        "--max-length",
        type=whole_number(1, 1 << 26),
        metavar="BYTES",
        help="default: 4096; 256 with --uniform",
    )
    add("--uniform", action="store_true", help="every length is as likely, and every derivation of a length")
    add("--cover", action="store_true", help="the first inputs use every alternative of every rule")
    add("--constraints", type=Path, metavar="FILE", help="the distribution of each >name< placeholder")
    add("--plot", type=Path, metavar="FILE", help="the placeholders' histograms, as .png, .svg or .pdf")


def _check(args: argparse.Namespace) -> None:
    if args.uniform and args.max_depth:
        raise UsageError("--max-depth: --uniform is bounded by --max-length alone; drop one of them")
    if "/" in args.extension:
        raise UsageError(f"-e {args.extension}: an extension cannot hold a slash")
    if args.out.exists() and not args.out.is_dir():
        raise UsageError(f"{args.out}: not a folder; choose another -o")
    if args.plot and args.plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise UsageError(f"--plot {args.plot}: the name must end in {', '.join(_PLOT_SUFFIXES)}")


def run(args: argparse.Namespace) -> int:
    from fuzzer.base.extras import require
    from fuzzer.grammar.batch import Recipe, draw, save
    from fuzzer.grammar.load import load

    _check(args)
    grammar = load(args.grammar, args.constraints, args.start)
    if args.plot:
        require("grammar", "matplotlib", "--plot")
    seed = secrets.randbits(32) if args.seed is None else args.seed
    batch = draw(grammar, Recipe(args.count, seed, args.max_depth, args.max_length, args.uniform, args.cover))
    shapes = [shape for shape in grammar.shapes if shape.name in batch.samples]
    if args.plot and not shapes:
        raise UsageError("--plot: no input has a >name< placeholder, so there is nothing to plot")
    save(batch.inputs, args.out, args.extension)
    if args.plot:
        from fuzzer.grammar.plot import plot

        plot(shapes, batch.samples, args.plot)
    for line in batch.uncovered[:_UNCOVERED_SHOWN]:
        print(printable(f"not covered: {line}; raise -n, --max-depth or --max-length"), file=sys.stderr)

    fits = {
        shape.name: {
            "distribution": shape.distribution,
            "values": len(batch.samples[shape.name]),
            "ks_distance": shape.distance(batch.samples[shape.name]),
        }
        for shape in shapes
    }
    distinct, lengths = len(set(batch.inputs)), sorted(map(len, batch.inputs))
    covered = batch.alternatives - len(batch.uncovered) if args.cover else None
    if args.json:
        result = {"inputs": args.count, "distinct": distinct, "folder": str(args.out), "seed": seed}
        print(
            json.dumps(
                result | {"alternatives": batch.alternatives, "covered": covered, "fit": fits}, indent=2
            )
        )
        return 0
    sizes = f"{lengths[0]} to {lengths[-1]} bytes, median {lengths[len(lengths) // 2]}"
    print(printable(f"wrote {args.count} to {args.out} ({distinct} distinct; {sizes}); seed {seed}"))
    if args.cover:
        print(f"{covered} of {batch.alternatives} alternatives are covered")
    for name, fit in fits.items():
        print(f">{name}< {fit['distribution']}: {fit['values']} values, KS distance {fit['ks_distance']:.4f}")
    return 0
