"""Runs inside the sandbox: one generator script, then prints the files that it wrote as JSON.

The files stay on the sandbox's own small disk, so a generator cannot fill the user's or leave links on it.
"""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

# Runs the script as `python SCRIPT` would, once `random` has been seeded.
_START = (
    "import os, random, runpy, sys; random.seed(int(sys.argv.pop())); script = sys.argv.pop(); "
    "sys.path[0] = os.path.dirname(script); runpy.run_path(script, run_name='__main__')"
)


def main(script: str, max_size: int, random_seed: str) -> int:
    folder = Path("seeds")
    folder.mkdir()
    # Without site packages, a recorded script runs the same on any installation.
    command = [sys.executable, "-S", "-B", "-c", _START, script, random_seed]
    if code := subprocess.call(command, cwd=folder, stdout=sys.stderr):
        return code if code > 0 else 128 - code
    files: dict[str, str | None] = {}
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in folders + names):
            name = os.fsencode(path.relative_to(folder)).decode(errors="backslashreplace")
            if path.is_symlink() or not (path.is_file() or path.is_dir()):
                files[name] = None
            elif path.is_file():
                with path.open("rb") as file:
                    files[name] = base64.b64encode(file.read(max_size + 1)).decode()
    json.dump(files, sys.stdout, sort_keys=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), sys.argv[3]))
