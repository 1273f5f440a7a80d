"""What the tests of grammars share."""

import os
import subprocess
import sys

from fuzzer.grammar.batch import Recipe, draw
from fuzzer.grammar.load import load


def write(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def inputs_of(folder, name, text, count=300, **options):
    return draw(load([write(folder, name, text)]), Recipe(count, 1, **options)).inputs


def compile_with(compiler, folder, source, *flags):
    program = folder / "target"
    compiler = (
        compiler if compiler != "fuzzer-cc" else os.path.join(os.path.dirname(sys.executable), compiler)
    )
    subprocess.run([compiler, write(folder, "target.c", source), *flags, "-o", program], check=True)
    return program
