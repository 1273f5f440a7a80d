"""Every test builds in a folder of its own, with none of the user's settings."""

import os
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _clean_build_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in list(os.environ):
        if name.startswith(("FUZZER_", "AFL_", "MAKEFLAGS")) and name != "FUZZER_CACHE_DIR":
            monkeypatch.delenv(name)
    # Or each of a thousand runs of the wrapper would compile it again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("FUZZER_CLANG", "clang-19")
