"""Serve the tools for compilers and campaigns to an MCP client, over standard input and output."""

import argparse
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.extras import require
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._hardening import add_toolchain_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("out OUT", "a campaign's output folder", Path, nargs="?")
    add("--source PATH...", "source to search", Path)
    add_toolchain_arguments(parser)
    add("--no-sandbox", "run what the client sends unconfined")


def run(args: argparse.Namespace) -> int:
    require("mcp", "mcp")
    require("hardening", "capstone")
    from fuzzer.base.sandbox import Sandbox
    from fuzzer.hardening import toolchains
    from fuzzer.mcp import server
    from fuzzer.mcp.campaign_tools import CampaignTools
    from fuzzer.mcp.compiler_tools import CompilerTools

    for path in args.source:
        if not path.exists():
            raise UsageError(f"{path}: no such file or folder; --source takes C or C++ source")
    sandbox = Sandbox(not args.no_sandbox)
    sandbox.check()
    tools = CompilerTools(toolchains.select(args.cc, args.toolchains), args.source, sandbox).tools()
    server.create(tools + CampaignTools(args.out, sandbox).tools()).run("stdio")
    return 0
