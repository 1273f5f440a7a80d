"""Name what this machine lacks, and the command that installs it."""

import argparse

from fuzzer.base.text import printable
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag_adder(parser)("--json", "print the checks as JSON")


def run(args: argparse.Namespace) -> int:
    import dataclasses

    from fuzzer.doctor import examine

    checks = examine()
    missing = [check.name for check in checks if check.required and not check.ok]
    if args.json:
        print_json({"ok": not missing, "checks": [dataclasses.asdict(c) for c in checks]})
        return 1 if missing else 0
    width = max(len(check.name) for check in checks)
    for check in checks:
        state = "ok" if check.ok else "MISSING" if check.required else "optional"
        print(f"{state:<9} {check.name:<{width}}  {printable(check.detail)}")
        if check.remedy:
            print(f"{'':<9} {'':<{width}}  -> {check.remedy}")
    print(f"\nMissing: {', '.join(missing)}." if missing else "\nEverything required is here.")
    return 1 if missing else 0
