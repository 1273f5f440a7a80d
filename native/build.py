"""Describes the cffi extension. Python sees what the headers put between `cffi: begin` and `cffi: end`."""

import os
import re
from pathlib import Path

from cffi import FFI

# In the order of their dependencies. Paths are relative to the project's root, as setuptools wants them.
_HEADERS = (
    "instrumentation/sites.h",
    "native/random.h",
    "native/coverage.h",
    "native/havoc.h",
    "native/fuzzer_mutate.h",
    "instrumentation/protocol.h",
    "native/target.h",
    "native/executor.h",
    "native/reach.h",
)
_ROOT = Path(__file__).resolve().parent.parent
_EXTRA_FLAGS = os.environ.get("FUZZER_NATIVE_FLAGS", "").split()

builder = FFI()
for header in _HEADERS:
    builder.cdef(
        "".join(re.findall(r"cffi: begin \*/(.*?)/\* cffi: end", (_ROOT / header).read_text(), re.S))
    )
builder.set_source(
    "fuzzer.target._native",
    '#include "reach.h"\n#include "executor.h"',
    sources=sorted(f"native/{path.name}" for path in _ROOT.glob("native/*.c")),
    depends=list(_HEADERS),
    include_dirs=["native"],
    extra_compile_args=["-std=c11", "-D_GNU_SOURCE=1", "-O3", "-fno-semantic-interposition", *_EXTRA_FLAGS],
    extra_link_args=_EXTRA_FLAGS,
)
