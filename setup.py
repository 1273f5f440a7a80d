"""What pyproject.toml cannot say: the cffi extension, and the top-level folders that a wheel carries."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# Found at run time through fuzzer.base.resources.shipped(). MANIFEST.in puts the same folders in the sdist.
SHIPPED = ("instrumentation", "native", "seeds", "targets")


class BuildWithShippedFolders(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        data = Path(self.build_lib, "fuzzer", "_data")
        # build/ outlives a build, and would bring deleted files back.
        shutil.rmtree(data, ignore_errors=True)
        for name in SHIPPED:
            shutil.copytree(name, data / name, ignore=shutil.ignore_patterns("__pycache__", "*.o", "*.so"))


setup(cffi_modules=["native/build.py:builder"], cmdclass={"build_py": BuildWithShippedFolders})
