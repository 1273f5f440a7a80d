"""The request for generators of the whole format. Each round is shown what the earlier ones still miss."""

import shlex
import sys
import tempfile
from pathlib import Path

from fuzzer.agents.analyzer import sample_of
from fuzzer.agents.choice import Kind, Option
from fuzzer.agents.context import Context
from fuzzer.agents.diagnosis import Diagnosis
from fuzzer.agents.excerpts import function_lines
from fuzzer.agents.generator.collect import collect_seeds
from fuzzer.agents.generator.validation import try_inputs
from fuzzer.bridge import prompts
from fuzzer.bridge.task import Candidate, Task, Verdict
from fuzzer.bridge.workspace import write_inside
from fuzzer.output.written import GENERATORS, generator_scripts, generator_stage, next_folder

_FUNCTIONS, _BRANCHES, _INPUTS, _INPUT_BYTES = 70, 20, 6, 4096


class GeneratorRemedy:
    def __init__(self, context: Context, option: Option, diagnosis: Diagnosis) -> None:
        self._context, self._option, self._diagnosis = context, option, diagnosis
        self.place = Path(context.setup.target.argv[0]).name

    def task(self) -> Task:
        context, diagnosis = self._context, self._diagnosis
        folders = dict.fromkeys(script.parent for script in generator_scripts(context.instance))
        earlier = {f"earlier/{path.name}": path.read_bytes() for one in folders for path in one.glob("*.py")}
        small = [data for data in sample_of(context.queue, _INPUT_BYTES + 1) if len(data) <= _INPUT_BYTES]
        first = [path.read_bytes() for path in context.queue[:2] if path.stat().st_size <= _INPUT_BYTES]
        inputs = list(dict.fromkeys(filter(None, (*first, *small))))[:_INPUTS]
        requests = context.requests.all()
        prompt = prompts.render(
            "prompt",
            __file__,
            harness=context.entry_file,
            command="" if context.setup.harness else shlex.join(context.setup.target.argv),
            defines=context.build.defines,
            functions=function_lines(diagnosis.reachable[:_FUNCTIONS]),
            branches=diagnosis.branches[:_BRANCHES],
            hints=[one for one in requests if one.needs == Kind.GENERATOR],
            earlier=earlier,
            last=next((one for one in reversed(requests) if one.kind == Kind.GENERATOR and one.reason), None),
            python=f"{sys.version_info.major}.{sys.version_info.minor}",
            max_size=context.setup.max_input,
        )
        attachments = earlier | {f"inputs/{number}": data for number, data in enumerate(inputs)}
        title, answers = f"Generators for {self.place}", (f"{GENERATORS}/*.py",)
        return Task(
            Kind.GENERATOR, self._option.key, title, prompt, answers, attachments, context.source_folders
        )

    def judge(self, candidate: Candidate) -> Verdict:
        context = self._context
        found = collect_seeds(candidate, [], context.sandbox, context.setup.max_input)
        problems = [*found.errors, *(f"dropped {line}" for line in found.dropped[:5])]
        with context.analyzing() as analyzer:
            trial = try_inputs(analyzer.executor, found.seeds, context.covered(analyzer))
        stage = "trial"
        if trial.new_edges:
            folder = next_folder(context.instance / GENERATORS)
            staged = Path(tempfile.mkdtemp(dir=context.scratch))
            for name, content in candidate.items():
                write_inside(staged, name, content)
            folder.parent.mkdir(exist_ok=True)
            (staged / GENERATORS).rename(folder)
            context.credits[stage := generator_stage(folder.name)] = self._option.id
            context.requests.update(self._option.id, folder=str(folder.relative_to(context.settings.out)))
        context.offer(trial.inputs, stage)
        return Verdict(bool(trial.new_edges), "\n".join([trial.evidence, *problems]))
