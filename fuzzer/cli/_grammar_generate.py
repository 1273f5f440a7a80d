"""Write inputs that follow a grammar."""

import argparse
import secrets
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.cli._flags import flag_adder, whole_number
from fuzzer.cli._output import notify, print_json, print_lines

_UNCOVERED_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("grammar GRAMMAR", ".g4, .py or .json; or xml, json, http, smtp, dns", Path, nargs="+")
    add("-n N", "inputs", whole_number(1, 10**7), dest="count", default=100)
    add("-o DIR", "no file in it is replaced", Path, dest="out", required=True)
    add("-s SEED", "the same seed gives the same inputs", whole_number(0), dest="seed")
    add("-e EXT", "the files' extension", dest="extension", default="")
    add("--start RULE", "default: <start>, or the first parser rule with EOF, or the first")
    add("--max-depth N", "nesting of rules and groups (default: about 60)", whole_number(1))
    add("--max-length BYTES", "default: 4096; 256 with --uniform", whole_number(1, 1 << 26))
    add("--uniform", "every length is as likely, and every derivation of a length")
    add("--cover", "the first inputs use every alternative of every rule")
    add("--constraints FILE", "the distribution of each >name< placeholder", Path)
    add("--plot FILE", "the placeholders' histograms, as .png, .svg or .pdf", Path)


def _check(args: argparse.Namespace) -> None:
    if args.uniform and args.max_depth:
        raise UsageError("--max-depth: --uniform is bounded by --max-length alone; drop one of them")
    if "/" in args.extension:
        raise UsageError(f"-e {args.extension}: an extension cannot hold a slash")
    if args.out.exists() and not args.out.is_dir():
        raise UsageError(f"{args.out}: not a folder; choose another -o")


def run(args: argparse.Namespace) -> int:
    from fuzzer.grammar.batch import Recipe, draw, save
    from fuzzer.grammar.load import load
    from fuzzer.grammar.plot import check_plot, plot

    _check(args)
    if args.plot:
        check_plot(args.plot, "--plot")
    grammar = load(args.grammar, args.constraints, args.start)
    seed = secrets.randbits(32) if args.seed is None else args.seed
    batch = draw(grammar, Recipe(args.count, seed, args.max_depth, args.max_length, args.uniform, args.cover))
    shapes = [shape for shape in grammar.shapes if shape.name in batch.samples]
    if args.plot:
        plot(shapes, batch.samples, args.plot)
    save(batch.inputs, args.out, args.extension)
    for warning in batch.warnings:
        notify(f"warning: {warning}")
    for line in batch.uncovered[:_UNCOVERED_SHOWN]:
        notify(f"not covered: {line}; raise -n, --max-depth or --max-length")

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
        result |= {"alternatives": batch.alternatives, "covered": covered, "fit": fits}
        print_json(result | {"warnings": batch.warnings})
        return 0
    sizes = f"{lengths[0]} to {lengths[-1]} bytes, median {lengths[len(lengths) // 2]}"
    print_lines(f"wrote {args.count} to {args.out} ({distinct} distinct; {sizes}); seed {seed}")
    if args.cover:
        print(f"{covered} of {batch.alternatives} alternatives are covered")
    for name, fit in fits.items():
        print(f">{name}< {fit['distribution']}: {fit['values']} values, KS distance {fit['ks_distance']:.4f}")
    return 0
