"""Running model-written checkers: Python in the sandbox, handed facts about a build as JSON."""

import dataclasses
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fuzzer.hardening.build import Build
from fuzzer.hardening.toolchains import BuildError
from fuzzer.hardening.verdicts import Verdict, defect, error, not_applicable, passed

_LIMIT_S = 10
_MAX_EVIDENCE = 3000
_DRIVER = """
import contextlib, json, runpy, sys
with contextlib.redirect_stdout(sys.stderr):
    answer = runpy.run_path("checker.py")["check"](json.load(open("facts.json")))
print(json.dumps(answer))
"""


def facts(build: Build, hidden_flags: int = 0) -> dict[str, object]:
    code = build.object
    try:
        frames, probes = build.observed.frames, build.observed.probes
    except BuildError:
        frames, probes = (), ()
    return {
        "isa": build.identity.isa,
        "compiler": build.identity.version,
        "flags": build.flags[: len(build.flags) - hidden_flags],
        "source": build.source,
        "sections": code.section_names,
        "functions": [
            {
                "name": function.name,
                "exported": function.exported,
                "stack": build.stack_usage.get(function.name),
                "references": sorted(code.references(function)),
                "instructions": [f"{i.mnemonic} {i.operands}".strip() for i in code.instructions(function)],
            }
            for function in code.functions
        ],
        "frames": [dataclasses.asdict(frame) for frame in frames],
        "probes": [dataclasses.asdict(probe) for probe in probes],
    }


def _verdict(build: Build, code: str) -> Verdict:
    build.write("checker.py", code.encode())
    result = build.run([sys.executable, "-I", "-S", "-c", _DRIVER], [], _LIMIT_S)
    if not result.ok:
        return error(
            f"the checker {result.ending}:\n{result.stderr.decode(errors='replace')[-_MAX_EVIDENCE:]}"
        )
    try:
        answer = json.loads(result.stdout)
    except ValueError:
        answer = None
    match answer:
        case ["pass", str(evidence)]:
            return passed(evidence[:_MAX_EVIDENCE])
        case ["fail", str(evidence)] if evidence:
            return defect(f"{evidence[:_MAX_EVIDENCE]}\n(From a model-written checker.)")
        case ["not applicable", str(evidence)]:
            return not_applicable(evidence[:_MAX_EVIDENCE])
    return error('the checker must return ("pass" | "fail" | "not applicable", evidence)')


@dataclass(frozen=True)
class WrittenCheckers:
    """An inspector for a cell. It holds the code itself, so that no later edit of a file can reach it."""

    codes: Mapping[str, str]
    isas: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    # How many of the last flags a checker is not told of: they are how its broken example is broken.
    hidden_flags: int = 0

    def __call__(self, build: Build, names: Sequence[str]) -> dict[str, Verdict]:
        known = json.dumps(facts(build, self.hidden_flags), default=lambda ending: ending.value)
        build.write("facts.json", known.encode())
        return {
            name: _verdict(build, self.codes[name])
            if build.identity.isa in (self.isas.get(name) or [build.identity.isa])
            else not_applicable(f"it concerns {', '.join(self.isas[name])}")
            for name in names
        }
