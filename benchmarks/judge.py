"""Counts the library's branches and lines that a corpus covers, with llvm-cov on a plain build."""

import argparse
import dataclasses
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks._command import add_builds_flag, run_and_exit
from benchmarks.builds import LLVM, Kind, build
from fuzzer.base.errors import RunError, UsageError

_TIMEOUT_S = 2
_FILES_PER_PROCESS = 250
_LIMITS = ("prlimit", f"--as={4 << 30}", "--core=0")


@dataclasses.dataclass(frozen=True)
class Coverage:
    branches: int
    total_branches: int
    lines: int
    total_lines: int
    inputs: int
    # Inputs that crash or hang count for nothing: llvm-cov derives one side of a branch by subtraction, so
    # the counters of a run that stops halfway would claim branches that it never took.
    failed_inputs: int


class Judge:
    """Accumulates coverage of one judge build. `scratch` is an empty folder."""

    def __init__(
        self, folder: Path, scratch: Path, *, program: bool = False, binary: Path | None = None
    ) -> None:
        self._binaries = [binary or folder / ("program" if program else "harness")]
        self._source = folder / "src"
        self._scratch = scratch
        self._program = program
        self._inputs = self._failed = 0

    def use(self, binary: Path) -> None:
        """Run later inputs on another harness of the same library."""
        self._binaries.append(binary)

    @property
    def _binary(self) -> Path:
        return self._binaries[-1]

    def add(self, files: Sequence[Path]) -> None:
        self._inputs += len(files)
        if self._program:
            self._failed += sum(not self._run_program(file) for file in files)
            return
        pending = [files[at : at + _FILES_PER_PROCESS] for at in range(0, len(files), _FILES_PER_PROCESS)]
        while pending:
            batch = pending.pop()
            done = self._replay(batch)
            if done < len(batch):
                self._failed += 1
                pending += [part for part in (batch[:done], batch[done + 1 :]) if part]

    def coverage(self) -> Coverage:
        merged = self._scratch / "merged.profdata"
        nothing = self._scratch / "nothing.proftext"  # so that an empty corpus has a profile too
        nothing.touch()
        _llvm("profdata", "merge", "-o", merged, nothing, *self._scratch.glob("*.profraw"))
        first, *others = self._binaries
        objects = (f"-object={binary}" for binary in others)
        export = _llvm("cov", "export", "-summary-only", "-instr-profile", merged, first, *objects)
        summaries = [
            file["summary"]
            for file in json.loads(export)["data"][0]["files"]
            if Path(file["filename"]).is_relative_to(self._source)
        ]
        if not summaries:
            raise RunError(f"{self._binary}: covers no file under {self._source}; delete the moved build")

        def total(what: str, field: str) -> int:
            return sum(summary[what][field] for summary in summaries)

        return Coverage(
            branches=total("branches", "covered"),
            total_branches=total("branches", "count"),
            lines=total("lines", "covered"),
            total_lines=total("lines", "count"),
            inputs=self._inputs,
            failed_inputs=self._failed,
        )

    def _run(self, arguments: Iterable[str | Path], stdout: int, timeout_s: int | None) -> tuple[int, bytes]:
        done = subprocess.run(
            [*_LIMITS, self._binary, *arguments],
            # With %m, each process adds its counters to one file as it exits.
            env=os.environ | {"LLVM_PROFILE_FILE": "%m.profraw"},
            cwd=self._scratch,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.DEVNULL,
            timeout=timeout_s,
        )
        return done.returncode, done.stdout

    def _replay(self, files: Sequence[Path]) -> int:
        """How many of `files` ran before the process ended."""
        _, progress = self._run([str(_TIMEOUT_S), *(f.absolute() for f in files)], subprocess.PIPE, None)
        return len(progress)

    def _run_program(self, file: Path) -> bool:
        try:
            code, _ = self._run([file.absolute()], subprocess.DEVNULL, _TIMEOUT_S)
        except subprocess.TimeoutExpired:
            return False
        return code >= 0


def _llvm(tool: str, *arguments: str | Path) -> str:
    done = subprocess.run([f"llvm-{tool}-{LLVM}", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RunError(f"llvm-{tool}-{LLVM} failed: {done.stderr.strip()}")
    return done.stdout


def corpus_files(folder: Path) -> list[Path]:
    """The files under `folder`, less hidden ones: AFL++ keeps its own state in queue/.state."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: not a folder; name a corpus, such as OUT/default/queue")
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def measure(folder: Path, files: Sequence[Path], *, program: bool = False) -> Coverage:
    """The coverage of `files` on the judge build in `folder`."""
    with tempfile.TemporaryDirectory(prefix="judge-") as scratch:
        judge = Judge(folder, Path(scratch), program=program)
        judge.add(files)
        return judge.coverage()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.judge", description=__doc__)
    parser.add_argument("target", metavar="TARGET")
    parser.add_argument("corpora", nargs="+", type=Path, metavar="CORPUS_DIR", help="judged as one corpus")
    parser.add_argument("--program", action="store_true", help="run the plain program, not the harness")
    parser.add_argument("--json", action="store_true")
    add_builds_flag(parser)
    args = parser.parse_args()
    files = [file for corpus in args.corpora for file in corpus_files(corpus)]
    found = measure(build(args.target, Kind.JUDGE, args.builds), files, program=args.program)
    if args.json:
        print(json.dumps({"target": args.target} | dataclasses.asdict(found)))
    else:
        print(
            f"{args.target}: {found.branches} of {found.total_branches} branches, {found.lines} of "
            f"{found.total_lines} lines, from {found.inputs} inputs ({found.failed_inputs} crashed or hung)"
        )


if __name__ == "__main__":
    run_and_exit(main)
