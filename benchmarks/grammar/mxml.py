"""Random bytes, the XML grammar and the strategy loop on mxml, by llvm-cov."""

import argparse
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from benchmarks._command import add_builds_flag, run_and_exit
from benchmarks.builds import Kind, build
from benchmarks.judge import Judge, corpus_files
from fuzzer.grammar import generate

RECORDINGS = Path(__file__).with_name("model-written")
PARSER = "mxml-file.c"


class ParserJudge(Judge):
    def __init__(self, folder: Path, scratch: Path) -> None:
        super().__init__(folder, scratch)
        self._source /= PARSER


def row(name: str, folder: Path, inputs: Iterable[bytes]) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        files = []
        for number, data in enumerate(inputs):
            files.append(Path(scratch, str(number)))
            files[-1].write_bytes(data)
        parser = ParserJudge(folder, Path(tempfile.mkdtemp(dir=scratch)))
        library = Judge(folder, Path(tempfile.mkdtemp(dir=scratch)))
        parser.add(files)
        library.add(files)
        own, whole = parser.coverage(), library.coverage()
    pairs = [
        (own.lines, own.total_lines),
        (own.branches, own.total_branches),
        (whole.lines, whole.total_lines),
    ]
    cells = [f"{part} of {total} ({part / total:.1%})" for part, total in pairs]
    return f"| {name} | {len(files)} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.grammar.mxml", description=__doc__)
    parser.add_argument("--loop", type=Path, metavar="OUT", help="a finished loop (default: replay ours)")
    add_builds_flag(parser)
    args = parser.parse_args()
    folder = build("mxml", Kind.JUDGE, args.builds)
    with tempfile.TemporaryDirectory() as scratch:
        if not args.loop:
            iterations = str(len(corpus_files(RECORDINGS)))
            replay = ["--agent", "replay", "--recordings", RECORDINGS, "--iterations", iterations]
            subprocess.run(
                [sys.executable, "-m", "fuzzer", "grammar", "loop", "-o", scratch, *replay], check=True
            )
        looped = [file.read_bytes() for file in corpus_files(Path(args.loop or scratch, "inputs"))]
    rng = random.Random(0)
    print(
        f"| inputs | count | lines of {PARSER} | its branches | lines of the library |\n|---|---|---|---|---|"
    )
    print(row("random bytes", folder, (rng.randbytes(rng.randint(1, 512)) for _ in looped)))
    print(row("the grammar", folder, generate("xml", len(looped), seed=0)))
    print(row("the loop", folder, looped))


if __name__ == "__main__":
    run_and_exit(main)
