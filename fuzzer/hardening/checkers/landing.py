"""What IBT and BTI share: an indirect branch must land on an instruction that allows it."""

import re
from collections.abc import Iterator

from fuzzer.hardening import witness
from fuzzer.hardening.build import Build
from fuzzer.hardening.objects import Function, Instruction

NO_BUILTINS = "-ffreestanding and -fno-builtin make setjmp an ordinary function to clang."
_RETURNS_TWICE = ("setjmp", "_setjmp", "sigsetjmp", "__sigsetjmp", "vfork", "getcontext")


def has_computed_goto(build: Build, function: Function) -> bool:
    """Without one, a label's address is only a value, as in a trace message. Neither compiler inlines one."""
    source = build.preprocessed
    return any(
        re.search(r"\bgoto\s*\*|__builtin_setjmp", source[found.start : found.end])
        for found in build.definitions
        if found.name == function.source_name
    )


def calls_that_return_twice(build: Build, function: Function, call: str) -> Iterator[tuple[Instruction, str]]:
    """Each such instruction with the mnemonic `call`, and its callee."""
    code = build.object
    for instruction in code.instructions(function):
        if instruction.mnemonic == call:
            for used in code.relocations_at(function, instruction):
                if used.symbol in _RETURNS_TWICE:
                    yield instruction, used.symbol


def ignores_library_names(build: Build) -> bool:
    """clang knows that setjmp returns twice only as it knows any builtin. gcc goes by the name alone."""
    flags = {"-ffreestanding", "-fno-builtin", *(f"-fno-builtin-{name}" for name in _RETURNS_TWICE)}
    return build.identity.is_clang and not flags.isdisjoint(build.given)


def after_each_call(build: Build, function: Function, call: str, landing: str) -> witness.Witness:
    """An instruction that matches `landing` follows every call of a function that returns twice."""
    parts = build.object.parts(build.object.whole(function))
    callees = [callee for part in parts for _, callee in calls_that_return_twice(build, part, call)]
    steps = (
        step
        for callee in callees
        for step in (*witness.present(f"^ {call}.*{callee}"), *witness.next_instruction(landing))
    )
    return witness.in_function(function.name, *steps)
