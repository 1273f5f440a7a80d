"""The Generator, Feedback and Minimizer agents. They propose; only checkers judge."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from fuzzer.bridge.prompts import render
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.task import Candidate, Outcome, Task
from fuzzer.bridge.task import Verdict as AnswerVerdict
from fuzzer.hardening.build import RUNTIME_DIR
from fuzzer.hardening.generator import Program
from fuzzer.hardening.state import Finding, sha256

Value = TypeVar("Value")

MAX_SOURCE_BYTES = 100_000
_MAX_ADVICE = 4000
# A model varies code generation. It may not name files or plugins, define macros or pick the linker.
_VARIATION = re.compile(
    r"-O[0-3sgz]|-std=\w+|-[fm](?!plugin|pass-plugin|use-ld|profile|llvm)[\w+-]+(=[\w+,-]+)?"
)
# These would change the ABI, or what the mechanism under test is asked to do, and so fake a failure.
_FORBIDDEN = re.compile(
    r"stack-prot|cf-prot|branch-(prot|target)|sign-return|bti|sanitize|fixed-|call-(used|saved)-[^r]|abi|unwind|lto|pack-struct|freestanding|^-m(16|32|x32)"
)
# With these a program can break an invariant by its own hand.
_CHEATS = re.compile(
    r"\b(asm|__asm|__asm__|__stack_chk\w*|__chk_fail|hardening_(?!opaque)\w+|HARDENING_\w+|_FORTIFY_SOURCE"
    r"|__USE_FORTIFY_LEVEL|__builtin_(frame|return)_address|_Pragma|optimize|__optimize__)\b|#\s*(undef|pragma|define\s+(PROBE|__|mem|str|stp))|##|\\\n"
)


class Rejected(Exception):
    """A candidate is no good; the message tells the agent what to mend."""


def text_of(candidate: Candidate, name: str) -> str:
    if name not in candidate:
        raise Rejected(f"{name} is missing.")
    if len(candidate[name]) > MAX_SOURCE_BYTES:
        raise Rejected(f"{name} is over {MAX_SOURCE_BYTES} bytes.")
    return candidate[name].decode(errors="replace")


def fair_source(source: str) -> str:
    if cheat := _CHEATS.search(source):
        raise Rejected(f"{cheat[0]!r} is not allowed: the compiler must be what breaks the invariant.")
    return source


def fair_flags(text: str) -> tuple[str, ...]:
    try:
        flags = tuple(shlex.split(text))
    except ValueError as problem:
        raise Rejected(f"The flags cannot be read: {problem}.") from None
    for flag in flags:
        if not _VARIATION.fullmatch(flag) or _FORBIDDEN.search(flag):
            raise Rejected(
                f"The flag {flag} is not allowed: give -O, -std, -f and -m flags that vary the code."
            )
    return flags


@dataclass
class Agents:
    bridge: Bridge
    # Why the last request brought nothing, and whether asking again is pointless.
    failure: str = ""
    exhausted: bool = False
    broke_down: bool = False  # Exhausted for another reason than the end of the run.

    def ask(
        self,
        role: str,
        key: str,
        answers: tuple[str, ...],
        read: Callable[[Candidate], Value],
        **values: object,
    ) -> Value | None:
        """Sends the prompt hardening-ROLE, and returns what `read` made of the first answer that it took."""
        taken: list[Value] = []

        def trial(candidate: Candidate) -> AnswerVerdict:
            try:
                taken.append(read(candidate))
            except Rejected as problem:
                return AnswerVerdict(False, str(problem))
            return AnswerVerdict(True, "Accepted.")

        header = (RUNTIME_DIR / "hardening.h").read_text()
        prompt = render(f"prompts/{role}", __file__, header=header, **values)
        task = Task(f"hardening-{role}", key, f"{role}: {key}", prompt, answers)
        result = self.bridge.solve(task, trial)
        if result.outcome is Outcome.ACCEPTED:
            return taken[-1]
        self.failure = f"{result.outcome.value}: {result.reason}"
        self.exhausted = result.outcome in (Outcome.OVER_BUDGET, Outcome.UNAVAILABLE, Outcome.CANCELLED)
        self.broke_down = self.exhausted and result.outcome is not Outcome.CANCELLED
        return None

    def generate(self, key: str, build_error: Callable[[Program], str], **values: object) -> Program | None:
        def read(candidate: Candidate) -> Program:
            flags = fair_flags(text_of(candidate, "flags.txt")) if "flags.txt" in candidate else ("-O2",)
            program = Program(fair_source(text_of(candidate, "program.c")), flags, origin="model-written")
            if problem := build_error(program):
                raise Rejected(problem)
            return program

        return self.ask("generator", key, ("program.c", "flags.txt"), read, **values)

    def advise(self, key: str, **values: object) -> str | None:
        def read(candidate: Candidate) -> str:
            return text_of(candidate, "advice.md")[:_MAX_ADVICE]

        return self.ask("feedback", key, ("advice.md",), read, **values)

    def minimize(self, finding: Finding, still_fails: Callable[[str], bool]) -> tuple[str, str] | None:
        """A source no larger than the finding's that fails the same way, and the model's opinion."""

        def read(candidate: Candidate) -> tuple[str, str]:
            source = fair_source(text_of(candidate, "program.c"))
            if len(source.split()) > len(finding.source.split()):
                raise Rejected("That program is larger than the one you were given.")
            if not still_fails(source):
                raise Rejected("That program does not compile cleanly, or no longer fails in the same way.")
            return source, candidate.get("opinion.md", b"").decode(errors="replace")[:_MAX_ADVICE]

        key = f"{finding.invariant}-{sha256(finding.toolchain)[:8]}"
        return self.ask("minimizer", key, ("program.c", "opinion.md"), read, finding=finding)
