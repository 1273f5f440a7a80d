"""Building small targets and running campaigns on them, as a user would."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PUZZLES = ROOT / "targets" / "puzzles"
TOOLS = Path(sys.executable).parent
HEADERS = "".join(f"#include <{name}.h>\n" for name in ("stdint", "stdio", "stdlib", "string", "unistd"))


def build(folder, *sources, flags=("-O2", "-fsanitize=fuzzer"), compiler=TOOLS / "fuzzer-cc", name="target"):
    """Each source is a path, or the text of a C file."""
    paths = []
    for number, source in enumerate(sources):
        paths.append(source if isinstance(source, Path) else folder / f"{name}{number}.c")
        if isinstance(source, str):
            paths[-1].write_text(HEADERS + source)
    subprocess.run([compiler, *flags, *paths, "-o", folder / name], check=True)
    return folder / name


def harness(body, before=""):
    return (
        f"{before}\nint LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {{\n{body}\nreturn 0;\n}}\n"
    )


def fuzzer(folder, *arguments, env=None):
    command = [sys.executable, "-m", "fuzzer", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def write_seed(folder, seed=b"hello"):
    (folder / "seeds").mkdir(exist_ok=True)
    (folder / "seeds" / "seed").write_bytes(seed)


def campaign(folder, *flags, command=("./target",), seed=b"hello", env=None):
    """The closing summary, with the campaign's notices under "stderr"."""
    write_seed(folder, seed)
    done = fuzzer(folder, "-i", "seeds", "-o", "out", "--json", *flags, "--", *command, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"stderr": done.stderr}
