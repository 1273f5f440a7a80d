"""Looking for symbols' names in the objects and libraries that a link reads."""

import mmap
import os

# Objects and shared libraries; archives; LLVM's bitcode.
_MAGICS = (b"\x7fELF", b"!<ar", b"BC\xc0\xde")


def marks_in(paths: list[str], marks: tuple[bytes, ...]) -> set[bytes]:
    """Those of `marks` that any of the files holds. A thin archive's index names only what it defines."""
    found = set()
    for path in filter(os.path.isfile, dict.fromkeys(paths)):
        try:
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
                found |= {mark for mark in marks if content[:4] in _MAGICS and content.find(mark) >= 0}
        except (OSError, ValueError):  # the linker will say what is wrong with it
            continue
    return found
