"""Serve the tools for compilers and campaigns to an MCP client, over standard input and output."""

import argparse
from pathlib import Path

from fuzzer.base.extras import require
from fuzzer.cli._flags import existing_path, flag_adder, sandbox_from
from fuzzer.cli._hardening import add_toolchain_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("out OUT", "a campaign's output folder", Path, nargs="?")
    add("--source PATH...", "C or C++ source to search", existing_path)
    add_toolchain_arguments(parser)
    add("--no-sandbox", "run what the client sends unconfined")


def run(args: argparse.Namespace) -> int:
    require("mcp", "mcp")
    require("hardening", "capstone")
    from fuzzer.hardening import toolchains
    from fuzzer.mcp import server
    from fuzzer.mcp.campaign_tools import CampaignTools
    from fuzzer.mcp.compiler_tools import CompilerTools

    sandbox = sandbox_from(args)
    sandbox.check()
    tools = CompilerTools(toolchains.select(args.cc, args.toolchains), args.source, sandbox).tools()
    server.create(tools + CampaignTools(args.out, sandbox).tools()).run("stdio")
    return 0
