"""Function names, by way of binutils: demangling them, and listing those of an archive."""

import re
import subprocess
from collections.abc import Sequence

# Machine code for one instruction of the graph, roughly. It is enough for ranking.
_BYTES_AN_INSTRUCTION = 8


def demangled(names: Sequence[str]) -> list[str]:
    if not any(name.startswith("_Z") for name in names):
        return list(names)
    done = subprocess.run(
        ["c++filt"], input="\n".join(names), capture_output=True, text=True, errors="replace"
    )
    return done.stdout.split("\n")[: len(names)]


def short_name(demangled_name: str) -> str:
    """`read` for `ns::File<int>::read(char *)`."""
    return re.sub(r"<.*>|\[.*\]", "", demangled_name.partition("(")[0]).rpartition("::")[2].strip()


def exported_functions(archive: str) -> dict[str, int]:
    """With about how many instructions each has."""
    done = subprocess.run(["nm", "-PS", "-td", archive], capture_output=True, text=True, errors="replace")
    listed = re.findall(r"^(\S+) T \d+ (\d+)$", done.stdout, re.MULTILINE)
    return {name: int(size) // _BYTES_AN_INSTRUCTION for name, size in listed}
