"""Real plugins, compiled and hosted in the real sandbox."""

import itertools

import pytest

from fuzzer.base.sandbox import Sandbox
from fuzzer.mutators import abi
from fuzzer.mutators.build import compile_plugin
from fuzzer.mutators.host import PluginHost


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    """The libraries of the guide's two examples, by suffix."""
    folder = tmp_path_factory.mktemp("examples")
    for source in abi.EXAMPLES.iterdir():
        compile_plugin(source, folder / f"{source.name}.so", Sandbox())
    return {suffix: folder / f"checksum{suffix}.so" for suffix in (".c", ".rs")}


@pytest.fixture
def load(tmp_path):
    """Start a host on a library, or on source text."""
    hosts, numbers = [], itertools.count()

    def start(plugin, suffix=".c", max_size=256, sandboxed=True, **options):
        if isinstance(plugin, str):
            source = tmp_path / f"plugin{next(numbers)}{suffix}"
            source.write_text(plugin)
            plugin = source.with_suffix(".so")
            compile_plugin(source, plugin, Sandbox(sandboxed))
        hosts.append(PluginHost(plugin, Sandbox(sandboxed), max_size, **options))
        return hosts[-1]

    yield start
    for host in hosts:
        host.close()
