"""The request for a wider harness, or for a plain program other arguments. What passes joins the campaign."""

import os
import re
import shlex
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from fuzzer.agents.analyzer import sample_of
from fuzzer.agents.choice import Kind, Option
from fuzzer.agents.context import Context
from fuzzer.agents.diagnosis import Diagnosis, Function
from fuzzer.agents.excerpts import function_lines
from fuzzer.agents.harness import validation
from fuzzer.agents.harness.build import NAMES, Rejected, build
from fuzzer.agents.harness.relink import Relink
from fuzzer.agents.harness.stored import save_seeds, written_target
from fuzzer.agents.symbols import demangled, short_name
from fuzzer.base.errors import UsageError
from fuzzer.base.files import decode_text, write_atomic
from fuzzer.base.text import counted
from fuzzer.bridge import prompts
from fuzzer.bridge.task import Candidate, Task, Verdict
from fuzzer.output.written import HARNESSES, WrittenHarness, harness_folders, next_folder
from fuzzer.target.arrays import Bytes
from fuzzer.target.cfg import Graph
from fuzzer.target.command import Target
from fuzzer.target.sources import headers_in

_ARGUMENTS, _MOST_COMMANDS = "arguments.txt", 4
_FUNCTIONS, _SETTINGS, _INPUTS, _INPUT_BYTES = 120, 15, 3, 4096
_INCLUDED = re.compile(r'^\s*#\s*include\s*[<"](?:[^>"]*/)?([^>"]+)', re.MULTILINE)


def _public(functions: list[Function], harness: str, headers: dict[Path, str]) -> list[Function]:
    """Those that a header declares; first those of the headers that the harness includes, or in `include`."""
    included, pending = set[str](), _INCLUDED.findall(harness)
    while pending:
        if (name := pending.pop()) not in included:
            included.add(name)
            pending += [
                one for path, text in headers.items() if path.name == name for one in _INCLUDED.findall(text)
            ]
    words: dict[bool, set[str]] = {True: set(), False: set()}
    for path, text in headers.items():
        words[path.name in included or "include" in path.parts[-3:]].update(re.findall(r"\w+", text))
    names = list(map(short_name, demangled([one.name for one in functions])))
    declared = [
        (name not in words[True], one)
        for one, name in zip(functions, names, strict=True)
        if name in words[True] or name in words[False]
    ]
    return [one for _, one in sorted(declared, key=lambda pair: pair[0])] or functions


def _lines(graph: Graph, edges: Bytes) -> list[tuple[str, int]]:
    rows = graph.edges[edges > 0][["file", "line"]].tolist()
    names = {file: os.path.basename(graph.text(file)) for file in dict(rows)}
    return [(names[file], line) for file, line in rows]


class HarnessRemedy:
    def __init__(
        self,
        context: Context,
        option: Option,
        diagnosis: Diagnosis,
        relink: Relink | None,
        known: Collection[int],
        functions_run: set[str],
    ) -> None:
        """A plain program has no `relink`. `known` are the shared numbers of all harnesses' edges.

        `functions_run` gains those that an accepted answer runs.
        """
        self._functions_run = functions_run
        self._context, self._option, self._diagnosis = context, option, diagnosis
        self._relink, self._known, self._base = relink, known, context.setup.target
        self.place = Path(self._base.argv[0]).name

    def task(self) -> Task:
        context, diagnosis, base = self._context, self._diagnosis, self._base
        harness, functions = context.entry_file, diagnosis.unreachable
        earlier = {
            f"earlier/{folder.name}/{path.name}": path.read_bytes()
            for folder in harness_folders(context.instance)
            for path in (folder / name for name in (*NAMES, _ARGUMENTS))
            if path.exists()
        }
        first = [path.read_bytes() for path in context.queue[:_INPUTS] if path.stat().st_size <= _INPUT_BYTES]
        attachments = earlier | {f"inputs/{number}": data for number, data in enumerate(first) if data}
        if self._relink:
            text = harness.read_text(errors="replace") if harness else ""
            functions = _public(functions, text, headers_in(context.source_folders))
        # The sandbox has another working folder.
        files = (
            path if os.path.isfile(path := os.path.join(base.cwd, word)) else word for word in base.argv[1:]
        )
        prompt = prompts.render(
            "wider" if self._relink else "arguments",
            __file__,
            harness=harness,
            command=shlex.join([self.place, *files]),
            flags=shlex.join(self._relink.compile_flags(False)) if self._relink else "",
            functions=function_lines(functions[:_FUNCTIONS]),
            settings=diagnosis.settings[:_SETTINGS],
            hints=[one for one in context.requests.all() if one.needs == Kind.HARNESS],
            earlier=earlier,
            most=_MOST_COMMANDS,
        )
        answers = validation.ANSWERS if self._relink else (_ARGUMENTS, "seeds/*")
        title = f"{'A wider harness' if self._relink else 'Other arguments'} for {self.place}"
        return Task(
            Kind.HARNESS, self._option.key, title, prompt, answers, attachments, context.source_folders
        )

    def judge(self, candidate: Candidate) -> Verdict:
        context = self._context
        folder = next_folder(context.instance / HARNESSES)
        with tempfile.TemporaryDirectory(dir=context.scratch) as scratch:
            try:
                if self._relink:
                    stored, evidence = self._try_harness(self._relink, candidate, Path(scratch), folder)
                else:
                    stored, evidence = self._try_arguments(candidate, Path(scratch), folder)
            except Rejected as rejection:
                return Verdict(False, str(rejection))
        context.requests.update(self._option.id, folder=str(folder.relative_to(context.settings.out)))
        stored.write(folder)
        return Verdict(True, evidence)

    def _new_edges(self, target: Target, seeds: list[bytes], counted_already: set[int]) -> set[int]:
        """A header's code is compiled anew into each harness, so its edges must be on new lines too."""
        context = self._context
        corpus = sample_of(context.queue, context.setup.max_input)
        reach = validation.measure(
            target, (one for part in (seeds, validation.PLAIN_INPUTS, corpus) for one in part)
        )
        with context.analyzing() as analyzer:
            ran = set(_lines(analyzer.executor.graph, context.covered(analyzer)))
        numbers = reach.graph.shared_numbers(np.flatnonzero(reach.edges)).tolist()
        lines = zip(numbers, _lines(reach.graph, reach.edges), strict=True)
        new = {one for one, line in lines if one not in self._known and line not in ran} - counted_already
        if new:
            self._functions_run |= reach.graph.functions_run(reach.edges)
            return new
        raise Rejected(
            "On your seeds and the fuzzer's inputs it reaches no code that is not covered already. "
            f"These functions ran: {', '.join(reach.functions[:60])}"
        )

    def _try_harness(
        self, relink: Relink, candidate: Candidate, scratch: Path, folder: Path
    ) -> tuple[WrittenHarness, str]:
        sandbox, (name, seeds) = self._context.sandbox, validation.split_answer(candidate)
        target = written_target(self._base, scratch, sandbox.enabled)
        (scratch / name).write_bytes(candidate[name])
        validation.try_harness(relink, scratch.absolute() / name, seeds, target, sandbox)
        new = self._new_edges(target, seeds, set())
        save_seeds(folder, seeds)
        write_atomic(folder / name, candidate[name])
        rebuild = build(
            relink, folder / name, sandbox
        )  # again, so that its stacks name the file that is kept
        stored = WrittenHarness(name, built_for=relink.fingerprint, rebuild=rebuild)
        return stored, f"It opens {counted(len(new), 'new edge')} before any fuzzing."

    def _try_arguments(self, candidate: Candidate, scratch: Path, folder: Path) -> tuple[WrittenHarness, str]:
        try:
            lines = decode_text(candidate.get(_ARGUMENTS, b""), _ARGUMENTS).splitlines()
            commands = [
                words for line in lines if not line.lstrip().startswith("#") and (words := shlex.split(line))
            ]
        except (ValueError, UsageError) as error:
            raise Rejected(f"{_ARGUMENTS} cannot be read: {error}") from None
        if not 0 < len(commands) <= _MOST_COMMANDS or any("\0" in word for one in commands for word in one):
            raise Rejected(f"Write 1 to {_MOST_COMMANDS} lines of arguments in {_ARGUMENTS}.")
        seeds = validation.seeds_of(candidate, besides=(_ARGUMENTS,))
        kept, evidence, opened = [], [], set[int]()
        for words in commands:
            arguments = tuple(words[os.path.basename(words[0]) == self.place :])
            target = written_target(self._base, scratch, self._context.sandbox.enabled, arguments)
            try:
                opened |= (new := self._new_edges(target, seeds, opened))
                kept.append(arguments)
                evidence.append(
                    f"{shlex.join(arguments)}: opens {counted(len(new), 'new edge')} before any fuzzing."
                )
            except Rejected as rejection:
                evidence.append(f"{shlex.join(arguments)}: {rejection}")
        if not kept:
            raise Rejected("\n".join(evidence))
        save_seeds(folder, seeds)
        total = f"{counted(len(kept), 'command')} kept, with {counted(len(opened), 'new edge')}."
        write_atomic(folder / _ARGUMENTS, "".join(f"{shlex.join(one)}\n" for one in kept))
        return WrittenHarness(arguments=tuple(kept)), "\n".join([total, *evidence])
