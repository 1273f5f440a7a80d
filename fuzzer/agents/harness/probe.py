"""Runs inside the sandbox: prints how much of the library a harness reaches on the given files, as JSON."""

import json
import os
import sys
from pathlib import Path

import numpy as np

from fuzzer.target.command import Target
from fuzzer.target.coverage import open_executor

_SYSTEM = ("/usr/include/", "/usr/lib/")


def main(program: str, harness: str, files: list[str]) -> None:
    with open_executor(Target((program,)), 10_000) as executor:
        graph = executor.graph

        def in_library(edge: int) -> bool:
            file = graph.edge_place(int(graph.entries[graph.function_of(edge)])).file
            return os.path.basename(file) != harness and not file.startswith(_SYSTEM)

        inputs = [Path(file).read_bytes() for file in files]
        executor.edges(inputs[0])  # Code that runs only once in a process must not pass for an input's doing.
        paths = {
            frozenset(filter(in_library, np.flatnonzero(executor.edges(data)).tolist())) for data in inputs
        }
        edges = frozenset().union(*paths)
        functions = sorted({graph.edge_place(edge).function for edge in edges})
    json.dump({"edges": len(edges), "paths": len(paths), "functions": functions}, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
