"""Group a campaign's crashes into bugs, and look for leaks."""

import argparse
from pathlib import Path

from fuzzer.cli import _findings
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import notify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _findings.add_triage_arguments(parser)
    _findings.add_format_arguments(parser)
    _findings.add_failing_arguments(parser)
    flag_adder(parser)("--export DIR", "write a folder for each bug: a report, the input and a script", Path)


def run(args: argparse.Namespace) -> int:
    from fuzzer.findings.export import export, script_fails
    from fuzzer.findings.triage import setups, triage

    _findings.check_destinations(args)
    sources = _findings.sources_from(args)
    result = triage(args.out, notify, args.builds, args.quick)
    _findings.print_triage(result, sources, args)
    for bug in result.bugs if args.export else ():
        folder = export(bug, args.export, sources)
        notify(
            f"wrote {folder}"
            if folder
            else f"bug {bug.failure.key} is not exported: only a fuzzer can replay it"
        )
        if folder and not script_fails(folder, bug):
            notify(f"warning: {folder}/reproduce.sh did not show the bug, so its passing proves nothing")
    asked = any(setup.target.wants_leaks for setup in setups(args.out).values())
    return int(result.fails(_findings.fail_on(args, leaks_count=asked or not args.quick)))
