"""The GNU property note, by which an object tells the linker and the loader what it is fit for."""

import struct

from fuzzer.hardening import witness
from fuzzer.hardening.objects import ObjectFile

# GNU_PROPERTY_X86_FEATURE_1_AND and GNU_PROPERTY_AARCH64_FEATURE_1_AND.
_FEATURES = {"x86_64": 0xC0000002, "aarch64": 0xC0000000}
_SECTION = ".note.gnu.property"


def has_feature(code: ObjectFile, bit: int) -> bool:
    if _SECTION not in code.section_names:
        return False
    order = "<" if code.elf.little_endian else ">"
    header = struct.pack(f"{order}II", _FEATURES[code.isa], 4)
    _, found, rest = code.data(code.section_names.index(_SECTION)).partition(header)
    return bool(found and struct.unpack_from(f"{order}I", rest)[0] & bit)


def witness_of(isa: str, bit: int) -> witness.Witness:
    """In assembly the property is three words: its type, its size and its bits."""
    word, kind = "^ [.](long|word) ", _FEATURES[isa]
    values = "|".join(str(value) for value in range(8) if value & bit)
    return witness.in_assembly(
        *witness.present(f"{word}({kind:#x}|{kind})"),
        *witness.present(word),
        *witness.absent(word),
        *witness.present(f"{word}(0x)?({values})( .*)?$"),
    )
