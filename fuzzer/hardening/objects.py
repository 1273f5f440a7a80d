"""Reading an ELF object: its functions, their instructions and what they refer to."""

import bisect
import functools
import io
import re
import struct
from dataclasses import dataclass

import capstone
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

_DISASSEMBLERS = {
    "x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "aarch64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
    "riscv64": (capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV64 | capstone.CS_MODE_RISCVC),
}
DISASSEMBLED = (*_DISASSEMBLERS, "loongarch64")
_MACHINES = {
    "x86_64": "EM_X86_64",
    "aarch64": "EM_AARCH64",
    "riscv64": "EM_RISCV",
    "loongarch64": "EM_LOONGARCH",
}
_LOONGARCH_RETURN = 0x4C000020
# Sections that name code for a tool's sake. The program calls nothing through them.
_NOT_POINTERS = (".eh_frame", ".gcc_except_table", "__patchable", "__mcount", ".kcfi_traps", ".stack_sizes")
_EXECUTABLE = 4
_FUNCTION = 2

Place = tuple[int, int]  # A section's index, and an offset in it.


@dataclass(frozen=True)
class Instruction:
    address: int
    size: int
    mnemonic: str
    operands: str

    @property
    def end(self) -> int:
        return self.address + self.size

    def __str__(self) -> str:
        return f"{self.address:4x}: {self.mnemonic} {self.operands}".rstrip()


@dataclass(frozen=True)
class Relocation:
    place: Place
    type: int
    symbol: str
    addend: int
    target: Place | None  # The symbol plus the addend, when this object defines the symbol.


@dataclass(frozen=True)
class Function:
    name: str
    section: int
    start: int
    size: int
    exported: bool
    is_resolver: bool

    @property
    def source_name(self) -> str:
        """Without suffixes such as .cold, .part.0 and .constprop.0."""
        return self.name.partition(".")[0]

    @property
    def end(self) -> int:
        return self.start + self.size

    @property
    def is_public(self) -> bool:
        """Whether other files can name it. Link-time optimisation exports clones that they cannot."""
        return self.exported and "." not in self.name

    @property
    def is_cold(self) -> bool:
        """The rarely run part of another function, which jumps here."""
        return ".cold" in self.name

    @property
    def is_outlined(self) -> bool:
        """Instructions that clang found in several functions and moved here. It has no frame of its own."""
        return self.name.startswith("OUTLINED_FUNCTION_")

    def holds(self, place: Place) -> bool:
        return place[0] == self.section and self.start <= place[1] < self.end


def _decode(isa: str, code: bytes, start: int) -> list[Instruction]:
    if isa == "loongarch64":
        # Capstone 5 does not know it. Each instruction is one word, and the checkers need only the returns.
        words = (int.from_bytes(code[at : at + 4], "little") for at in range(0, len(code), 4))
        return [
            Instruction(
                start + 4 * n, 4, *(("ret", "") if word == _LOONGARCH_RETURN else (".word", hex(word)))
            )
            for n, word in enumerate(words)
        ]
    disassembler = capstone.Cs(*_DISASSEMBLERS[isa])
    disassembler.skipdata = True
    return [Instruction(*row) for row in disassembler.disasm_lite(code, start)]


class ObjectFile:
    def __init__(self, content: bytes, isa: str) -> None:
        self.isa = isa
        self.elf = ELFFile(io.BytesIO(content))
        self._sections = list(self.elf.iter_sections())
        self.section_names: list[str] = [section.name for section in self._sections]
        tables = [section for section in self._sections if isinstance(section, SymbolTableSection)]
        self._symbols = list(tables[0].iter_symbols()) if tables else []
        self._contents: dict[int, bytes] = {}
        self._decoded: dict[Function, list[Instruction]] = {}
        self.undefined = {s.name for s in self._symbols if s.name and s["st_shndx"] == "SHN_UNDEF"}
        self.undefined_hidden = {
            s.name
            for s in self._symbols
            if s.name in self.undefined and s["st_other"]["visibility"] != "STV_DEFAULT"
        }
        self.functions = [
            Function(
                symbol.name,
                symbol["st_shndx"],
                symbol["st_value"],
                symbol["st_size"],
                exported=symbol["st_info"]["bind"] != "STB_LOCAL",
                is_resolver=symbol["st_info"]["type"] != "STT_FUNC",
            )
            for symbol in self._symbols
            if symbol["st_info"]["type"] in ("STT_FUNC", "STT_LOOS") and isinstance(symbol["st_shndx"], int)
        ]
        self._outlined = {(f.section, f.start): f for f in self.functions if f.is_outlined}
        self._cold = [function for function in self.functions if function.is_cold]

    @property
    def is_for_another_isa(self) -> bool:
        """As after -m32 or --target. x32 and AArch64's ILP32 keep the instructions of their 64-bit ISAs."""
        if self.isa not in _MACHINES:
            return False
        is_narrow = self.elf.elfclass == 32 and self.isa in ("riscv64", "loongarch64")
        return is_narrow or self.elf["e_machine"] != _MACHINES[self.isa]

    def data(self, section: int) -> bytes:
        if section not in self._contents:
            self._contents[section] = bytes(self._sections[section].data())
        return self._contents[section]

    def bytes_at(self, place: Place, size: int) -> bytes:
        return self.data(place[0])[place[1] : place[1] + size]

    def is_code(self, section: int) -> bool:
        return bool(self._sections[section]["sh_flags"] & _EXECUTABLE)

    @functools.cached_property
    def relocations(self) -> list[Relocation]:
        """All but those of debug information, in the order of their places."""
        found = []
        for section in self._sections:
            if isinstance(section, RelocationSection) and ".debug" not in section.name:
                for entry in section.iter_relocations():
                    symbol = self._symbols[entry["r_info_sym"]]
                    addend = entry["r_addend"] if entry.is_RELA() else 0
                    offset = symbol["st_value"] + addend
                    target = (symbol["st_shndx"], offset) if isinstance(symbol["st_shndx"], int) else None
                    place = (section["sh_info"], entry["r_offset"])
                    found.append(Relocation(place, entry["r_info_type"], symbol.name, addend, target))
        return sorted(found, key=lambda relocation: relocation.place)

    @property
    def data_relocations(self) -> list[Relocation]:
        """Those in the program's own data."""
        return [
            relocation
            for relocation in self.relocations
            if not self.is_code(relocation.place[0])
            and not self.section_names[relocation.place[0]].startswith(_NOT_POINTERS)
        ]

    def relocations_in(self, section: int, start: int, end: int) -> list[Relocation]:
        first, last = (
            bisect.bisect_left(self.relocations, (section, offset), key=lambda r: r.place)
            for offset in (start, end)
        )
        return self.relocations[first:last]

    def relocations_at(self, function: Function, instruction: Instruction) -> list[Relocation]:
        return self.relocations_in(function.section, instruction.address, instruction.end)

    def parts(self, function: Function) -> list[Function]:
        """The function, with the cold code that was split off from it."""
        return [function, *(other for other in self._cold if other.name.startswith(f"{function.name}.cold"))]

    def whole(self, part: Function) -> Function:
        """The function that cold code was split off from; any other function is its own."""
        name = part.name.partition(".cold")[0]
        return next((f for f in self.functions if f.name == name), part) if part.is_cold else part

    def branch_target(self, function: Function, instruction: Instruction) -> Place | None:
        """Where a direct call or jump leads, if that is in this object."""
        for relocation in self.relocations_at(function, instruction):
            bias = instruction.end - relocation.place[1] if self.isa == "x86_64" else 0
            return relocation.target and (relocation.target[0], relocation.target[1] + bias)
        address = re.fullmatch(r"#?(0x[0-9a-f]+|\d+)", instruction.operands)
        return (function.section, int(address[1], 0)) if address else None

    def outlined(self, function: Function) -> list[Function]:
        """The outlined pieces of a function's code."""
        found = {
            self._outlined[target]: None
            for instruction in (self.instructions(function) if self._outlined else ())
            if instruction.mnemonic in ("b", "bl", "call", "jmp", "auipc")
            and (target := self.branch_target(function, instruction)) in self._outlined
        }
        return list(found)

    def references(self, function: Function) -> set[str]:
        """The names of the symbols that a function uses."""
        used = [
            relocation
            for part in (*self.parts(function), *self.outlined(function))
            for relocation in self.relocations_in(part.section, part.start, part.end)
        ]
        # RISC-V's large code model keeps each address in a pool beside the function.
        pools = [r.target for r in used if r.target and r.symbol.startswith(".LCPI")]
        used += [entry for section, at in pools for entry in self.relocations_in(section, at, at + 1)]
        return {relocation.symbol for relocation in used}

    def function_at(self, place: Place) -> Function | None:
        return next((function for function in self.functions if function.holds(place)), None)

    def instructions(self, function: Function) -> list[Instruction]:
        """Empty on an ISA that has no disassembler. Bytes that do not decode have the mnemonic `.byte`."""
        if self.isa in DISASSEMBLED and function not in self._decoded:
            code = self.bytes_at((function.section, function.start), function.size)
            self._decoded[function] = _decode(self.isa, code, function.start)
        return self._decoded.get(function, [])

    def listing(self, function: Function, around: int | None = None, lines: int = 3) -> str:
        """The function's code, or a few lines either side of an address, with the symbols it uses."""
        code = self.instructions(function)
        if around is not None:
            middle = sum(instruction.end <= around for instruction in code)
            code = code[max(0, middle - lines) : middle + lines + 1]
        rows = []
        for instruction in code:
            used = self.relocations_at(function, instruction)
            names = [r.symbol for r in used if r.symbol and not r.symbol.startswith(".L")]
            rows.append(f"  {instruction}" + (f"  <{names[0]}>" if names else ""))
        return "\n".join(rows)


def is_return(instruction: Instruction) -> bool:
    return instruction.mnemonic in ("ret", "retaa", "retab", "repz ret") or (
        instruction.mnemonic in ("c.jr", "jr") and instruction.operands == "ra"
    )


def function_names(executable: bytes, addresses: set[int]) -> dict[int, str]:
    """The function that holds each address of a linked program."""
    elf = ELFFile(io.BytesIO(executable))
    table = elf.get_section_by_name(".symtab")
    if table is None:
        return {}
    strings = elf.get_section(table["sh_link"]).data()
    # A static program has thousands of symbols, and pyelftools would take longer than the whole cell.
    order = "<" if elf.little_endian else ">"
    if elf.elfclass == 64:
        rows = [(n, i, v, s) for n, i, _, _, v, s in struct.iter_unpack(order + "IBBHQQ", table.data())]
    else:
        rows = [(n, i, v, s) for n, v, s, i, _, _ in struct.iter_unpack(order + "IIIBBH", table.data())]
    return {
        address: strings[name : strings.index(0, name)].decode(errors="replace")
        for name, info, value, size in rows
        if info & 15 == _FUNCTION
        for address in addresses
        if value <= address < value + size
    }
