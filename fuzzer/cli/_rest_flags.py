"""The flags of `fuzzer rest`, in one table that also gives each its environment variable."""

import argparse
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fuzzer.base.errors import UsageError
from fuzzer.cli._flags import flag_adder, rate, seconds, whole_number
from fuzzer.rest.settings import Explorer, Settings, Strategy

_PREFIX = "FUZZER_REST_"
DEFAULT_TIME_BUDGET_S = 60.0
_count = whole_number(1)


def _seconds(text: str) -> float:
    unit = {"s": 1, "m": 60, "h": 3600}.get(text[-1:])
    return seconds(text[:-1]) * unit if unit else seconds(text)


def _switch(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("1", "true", "yes", "on")


def _header(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"([A-Za-z0-9_.-]+) *: *([!-~][ -~]*)", text.strip())
    if not match:  # The text is a secret, so it is not shown.
        raise argparse.ArgumentTypeError("expected NAME:VALUE in ASCII, such as 'Authorization: Bearer abc'")
    return match[1], match[2]


def _one_of(choices: type[Explorer] | type[Strategy]) -> Callable[[str], object]:
    def parse(text: str) -> object:
        if text not in list(choices):
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return choices(text)

    return parse


@dataclass(frozen=True)
class Flag:
    name: str
    metavar: str
    parse: Callable[[str], Any]
    help: str
    repeatable: bool = False

    @property
    def dest(self) -> str:
        return self.name.replace("-", "_")


SCOPE = (
    Flag("spec", "FILE|URL", str, "the OpenAPI 3 or Swagger 2 description, YAML or JSON"),
    Flag(
        "target", "URL", str, "the only server that gets requests; with no path, the description's is added"
    ),
    Flag("auth-header", "NAME:VALUE", _header, "sent with each request, and masked in what is written", True),
    Flag("include", "REGEX", str, "only operations whose 'METHOD /path', id or tag:NAME matches", True),
    Flag("exclude", "REGEX", str, "never send operations that match", True),
    Flag("read-only", "", _switch, "send only GET, HEAD and OPTIONS"),
    Flag(
        "allow-remote-refs", "", _switch, "follow $ref to URLs, and to files outside the description's folder"
    ),
    Flag("allow-account-changes", "", _switch, "also send requests that could lock our own account out"),
)
RUN = (
    *SCOPE,
    Flag("log-dir", "DIR", Path, f"each campaign gets a new folder here (default: {Settings.log_dir})"),
    Flag("config-label", "TEXT", str, "the campaign's name in comparisons (default: STRATEGY+EXPLORER)"),
    Flag("explorer", "NAME", _one_of(Explorer), f"{', '.join(Explorer)} (default: {Settings.explorer})"),
    Flag("strategy", "NAME", _one_of(Strategy), f"{', '.join(Strategy)} (default: {Settings.strategy})"),
    Flag(
        "dictionaries-dir", "DIR", Path, "your own values: NAME.txt or NAME.json for a field, format or type"
    ),
    Flag("llm-payloads", "FILE", Path, "payloads from `fuzzer rest payloads`; implies llm_pregenerated"),
    Flag(
        "time-budget",
        "SECONDS",
        _seconds,
        f"also as 10m or 2h (default: {DEFAULT_TIME_BUDGET_S:g}, unless --max-requests is given)",
    ),
    Flag(
        "minimise-time", "SECONDS", _seconds, "past the time budget, for findings that are not yet minimised"
    ),
    Flag("max-requests", "N", _count, "stop after this many requests, replays included"),
    Flag(
        "max-sequence-length",
        "N",
        _count,
        f"requests in a chain (default: {Settings.max_sequence_length})",
    ),
    Flag("rate-limit", "N", rate, "at most this many requests a second"),
    Flag("timeout", "SECONDS", _seconds, f"for one request (default: {Settings.timeout_s:g})"),
    Flag(
        "max-reply-bytes",
        "N",
        _count,
        f"read no more of a reply (default: {Settings.max_reply_bytes})",
    ),
    Flag("seed", "N", whole_number(0), "for the random choices (default: a random one, kept in the log)"),
    Flag("fail-on-finding", "", _switch, "exit with 1 if anything is found"),
)


def add_flags(parser: argparse.ArgumentParser, flags: tuple[Flag, ...]) -> None:
    add = flag_adder(parser)
    for flag in flags:
        # With no default, `apply_defaults` can tell which flags were given.
        add(f"--{flag.name} {flag.metavar}" + "..." * flag.repeatable, flag.help, flag.parse, default=None)
    add(
        "--env-file FILE",
        f"defaults such as {_PREFIX}TIME_BUDGET=60; flags and the environment override it",
        Path,
    )


def apply_defaults(args: argparse.Namespace, flags: tuple[Flag, ...]) -> None:
    """Fill each flag that was not given from the environment, or else from the env file."""
    sources: list[tuple[str, Mapping[str, str]]] = [("", os.environ)]
    if args.env_file:
        stored = _read_env_file(args.env_file)
        sources.append((f"{args.env_file}: ", stored))
        for name, value in stored.items():
            if name.startswith("FUZZER_AGENT"):
                os.environ.setdefault(name, value)
    for place, variables in sources:
        found: dict[Flag, list[Any]] = {}
        for name in sorted(
            name for name in variables if name.startswith(_PREFIX) and variables[name].strip()
        ):
            stem = name.removeprefix(_PREFIX).lower()
            flag = next((f for f in RUN if re.fullmatch(f.dest + r"(_\d+)?" * f.repeatable, stem)), None)
            if flag is None:  # A mistyped READ_ONLY must not pass unnoticed.
                raise UsageError(f"{place}{name}: no such setting; the names are those of the flags")
            try:
                found.setdefault(flag, []).append(flag.parse(variables[name].strip()))
            except argparse.ArgumentTypeError as error:
                raise UsageError(f"{place}{name}: {error}") from None
        for flag, values in found.items():
            if flag in flags and getattr(args, flag.dest) is None:
                setattr(args, flag.dest, values if flag.repeatable else values[0])


def _read_env_file(path: Path) -> dict[str, str]:
    import io

    from dotenv.parser import parse_stream

    from fuzzer.base.files import read_text

    variables = {}
    for entry in parse_stream(io.StringIO(read_text(path), newline=None)):
        if entry.error or (entry.key and entry.value is None):
            raise UsageError(f"{path}:{entry.original.line}: expected NAME=VALUE")
        if entry.key and entry.value:
            variables[entry.key] = entry.value
    return variables
