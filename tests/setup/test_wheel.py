"""A wheel, built from the sdist, works with no checkout in sight."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ("bridge", "fuzzer", "instrumentation", "mutators", "native", "seeds", "targets")
FILES = ("LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py")


def run(*command, cwd, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=inherited | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_the_wheel_builds_and_fuzzes_a_library(tmp_path):
    copy, prefix = tmp_path / "copy", tmp_path / "venv"
    for name in SOURCES:
        shutil.copytree(
            ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", "*.so")
        )
    for name in FILES:
        shutil.copy(ROOT / name, copy)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=copy)
    shutil.rmtree(copy)

    venv.create(prefix, symlinks=True)
    python = prefix / "bin" / "python"
    [wheel] = tmp_path.glob("*.whl")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        "--no-compile",
        wheel,
        cwd=tmp_path,
    )
    # Lends the dependencies. A folder added this way has its own .pth files ignored, and so the checkout.
    [packages] = prefix.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    data = packages / "fuzzer" / "_data"
    assert [path.name for path in packages.glob("*/") if path.is_dir() and path.suffix != ".dist-info"] == [
        "fuzzer"
    ]
    for name, parent in {"fuzzer": packages, "bridge": data.parent, "mutators": data.parent}.items():
        shipped = {file.relative_to(parent) for file in (parent / name).rglob("*")}
        tracked = run("git", "ls-files", "-z", name, cwd=ROOT).split("\0")[:-1]
        assert {Path(file) for file in tracked if (ROOT / file).exists()} <= shipped

    path = f"{prefix / 'bin'}:{os.defpath}"
    run("fuzzer", "doctor", cwd=tmp_path, PATH=path)
    run(data / "targets" / "build", "bzip2", "bzip2", cwd=tmp_path, PATH=path, CC="fuzzer-cc", CFLAGS="-O0")
    run(
        "fuzzer",
        "-i",
        data / "seeds" / "bzip2",
        "-o",
        "out",
        "-s",
        "1",
        "-E",
        "2000",
        "--",
        "bzip2/harness",
        cwd=tmp_path,
        PATH=path,
    )
    assert len(list((tmp_path / "out" / "default" / "queue").glob("id:*"))) > 1
