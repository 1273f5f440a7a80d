"""Which addresses x86-64 code takes, and where its jump tables lead, under every code model."""

import functools
import re
from collections.abc import Iterator

from fuzzer.hardening.objects import Function, Instruction, ObjectFile, Place

# Relocation types, by the numbers of the x86-64 psABI.
_POINTERS = {1, 10, 11}  # R_X86_64_64, _32 and _32S.
_FROM_SYMBOL = {*_POINTERS, 25, 27, 30, 31}  # And the large model's GOTOFF64, GOT64, GOTPLT64 and PLTOFF64.
_FROM_NEXT_INSTRUCTION = {2, 4, 9, 41, 42}  # PC32, PLT32, GOTPCREL, GOTPCRELX and REX_GOTPCRELX.
_GOTPC64 = 29
# For each type of entry in a jump table: its size, and whether it counts from the table's start.
_TABLE_ENTRIES = {1: (8, False), 25: (8, False), 2: (4, True), 24: (8, True)}


def is_branch(instruction: Instruction) -> bool:
    return re.match(r"(notrack |bnd )?(j|call)", instruction.mnemonic) is not None


def is_indirect(instruction: Instruction) -> bool:
    return is_branch(instruction) and not re.fullmatch(r"0x[0-9a-f]+|\d+", instruction.operands)


def _operand_places(code: ObjectFile, function: Function) -> Iterator[Place]:
    for instruction in code.instructions(function):
        if is_branch(instruction) and (not is_indirect(instruction) or "rip" in instruction.operands):
            continue
        relocations = code.relocations_at(function, instruction)
        for relocation in relocations:
            if relocation.target and relocation.type in _FROM_SYMBOL:
                yield relocation.target
            elif relocation.target and relocation.type in _FROM_NEXT_INSTRUCTION:
                yield relocation.target[0], relocation.target[1] + instruction.end - relocation.place[1]
        if instruction.mnemonic == "lea" and not relocations:
            relative = re.search(r"\[rip(?: ([+-]) (\w+))?\]", instruction.operands)
            if relative:
                yield function.section, instruction.end + int(f"{relative[1] or ''}{relative[2] or 0}", 0)


class Addresses:
    def __init__(self, code: ObjectFile) -> None:
        self._code = code
        # Large position-independent code finds the global offset table by its distance from some
        # instruction. That instruction's address is computed, but nothing jumps there.
        anchors = {(r.place[0], r.place[1] - r.addend) for r in code.relocations if r.type == _GOTPC64}
        self._taken = {
            function: set(_operand_places(code, function)) - anchors for function in code.functions
        }
        self._bases = {place for places in self._taken.values() for place in places}
        self._tables = {function: dict(self._table_entries(function)) for function in code.functions}

    def _table_entries(self, function: Function) -> Iterator[tuple[Place, Place]]:
        """The place and the target of each entry, in the tables that lead into this function."""
        code, parts = self._code, self._code.parts(function)
        for section, base in self.taken_by(function):
            table, offset = {}, base
            while not code.is_code(section) and (offset == base or (section, offset) not in self._bases):
                entries = code.relocations_in(section, offset, offset + 1)
                if not entries or not entries[0].target or entries[0].type not in _TABLE_ENTRIES:
                    break
                size, is_relative = _TABLE_ENTRIES[entries[0].type]
                target = entries[0].target
                table[section, offset] = (target[0], target[1] - (offset - base) * is_relative)
                offset += size
            inner = set(table.values()) - {(function.section, function.start)}
            if any(part.holds(target) for target in inner for part in parts):
                yield from table.items()

    def taken_by(self, function: Function) -> set[Place]:
        """The addresses that a function computes or reads, leaving out where it branches directly."""
        return {place for part in self._code.parts(function) for place in self._taken[part]}

    def table_targets(self, function: Function) -> set[Place]:
        """Where the tables that a function uses lead, inside that function."""
        parts = self._code.parts(function)
        return {place for place in self._tables[function].values() if any(p.holds(place) for p in parts)}

    def pointers(self) -> set[Place]:
        """Every address that code computes or data holds."""
        # A case that cannot happen has a label at its function's end, which is where the next one starts.
        ends = {
            entry
            for function, table in self._tables.items()
            for entry, target in table.items()
            if any(target == (part.section, part.end) for part in self._code.parts(function))
        }
        stored = (r for r in self._code.data_relocations if r.type in _POINTERS and r.place not in ends)
        return self._bases | {relocation.target for relocation in stored if relocation.target}


addresses = functools.lru_cache(maxsize=1)(Addresses)  # One object's checkers run one after another.
