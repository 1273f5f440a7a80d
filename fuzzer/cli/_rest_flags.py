"""The flags of `fuzzer rest`, in one table that also gives each its environment variable."""

import argparse
import io
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.cli._flags import flag_adder, from_flags, rate, seconds, whole_number
from fuzzer.rest.settings import OAUTH2, TOKEN_MARK, Explorer, Login, Settings, Strategy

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


def _token_header(text: str) -> tuple[str, str]:
    if TOKEN_MARK not in text:
        raise argparse.ArgumentTypeError(f"expected a header such as 'X-Api-Key: {TOKEN_MARK}'")
    return _header(text)


def _named_value(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):  # The text is a secret, so it is not shown.
        raise argparse.ArgumentTypeError("expected NAME=VALUE, such as username=ada")
    return name, value


def _one_of(choices: type[Explorer] | type[Strategy]) -> Callable[[str], object]:
    def parse(text: str) -> object:
        if text not in list(choices):
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return choices(text)

    return parse


@dataclass(frozen=True)
class Flag:
    spec: str  # as for `flag_adder`
    help: str
    parse: Callable[[str], Any] = str

    @property
    def dest(self) -> str:
        return self.spec.split()[0].removeprefix("--").replace("-", "_")

    @property
    def repeatable(self) -> bool:
        return self.spec.endswith("...")


SCOPE = (
    Flag("--spec FILE|URL", "the OpenAPI 3 or Swagger 2 description, YAML or JSON"),
    Flag("--target URL", "the only server that gets requests; with no path, the description's is added"),
    Flag("--auth-header NAME:VALUE...", "sent with each request, and masked in what is written", _header),
    Flag("--include REGEX...", "only operations whose 'METHOD /path', id or tag:NAME matches"),
    Flag("--exclude REGEX...", "never send operations that match"),
    Flag("--read-only", "send only GET, HEAD and OPTIONS", _switch),
    Flag("--allow-remote-refs", "follow $ref to URLs, and out of the description's folder", _switch),
    Flag("--allow-account-changes", "also send requests that could lock our own account out", _switch),
    Flag("--allow REGEX...", "the same, but only for operations that match"),
)
_BUDGET_HELP = f"also as 10m or 2h (default: {DEFAULT_TIME_BUDGET_S:g}, unless --max-requests is given)"
EXPORT = (
    Flag("--export DIR", "write a folder for each finding: a report, the requests and a script", Path),
    Flag("--sarif FILE", "also write SARIF 2.1.0 to this file", Path),
)
RUN = (
    *SCOPE,
    Flag("--login HOW", f"log in, and again when needed: {OAUTH2}, or an operation such as 'POST /login'"),
    Flag("--login-value NAME=VALUE...", "for --login, such as username=ada or client_id=app", _named_value),
    Flag("--login-command COMMAND", "log in with a shell command that prints a token"),
    Flag("--login-token NAME", "the login reply's field or header with the token (default: a usual one)"),
    Flag("--login-header NAME:VALUE", f"how to send it, as 'X-Api-Key: {TOKEN_MARK}'", _token_header),
    Flag("--token-url URL", f"for --login {OAUTH2} (default: the description's path, on the target)"),
    Flag("--log-dir DIR", f"each campaign gets a new folder here (default: {Settings.log_dir})", Path),
    Flag("--config-label TEXT", "the campaign's name in comparisons (default: STRATEGY+EXPLORER)"),
    Flag("--explorer NAME", f"{', '.join(Explorer)} (default: {Settings.explorer})", _one_of(Explorer)),
    Flag("--strategy NAME", f"{', '.join(Strategy)} (default: {Settings.strategy})", _one_of(Strategy)),
    Flag("--dictionaries-dir DIR", "your values: NAME.txt or NAME.json for a field, format or type", Path),
    Flag("--llm-payloads FILE", "payloads from `fuzzer rest payloads`; implies llm_pregenerated", Path),
    Flag("--time-budget SECONDS", _BUDGET_HELP, _seconds),
    Flag("--minimise-time SECONDS", "past the time budget, for findings not yet minimised", _seconds),
    Flag("--max-requests N", "stop after this many requests, replays included", _count),
    Flag("--max-sequence-length N", f"requests in a chain (default: {Settings.max_sequence_length})", _count),
    Flag("--rate-limit N", "at most this many requests a second", rate),
    Flag("--timeout SECONDS", f"for one request (default: {Settings.timeout_s:g})", _seconds),
    Flag("--max-reply-bytes N", f"read no more of a reply (default: {Settings.max_reply_bytes})", _count),
    Flag("--seed N", "for the random choices (default: a random one, kept in the log)", whole_number(0)),
    Flag("--verbose", "show each request and its status on standard error", _switch),
    Flag("--fail-on-finding", "exit with 1 if anything is found", _switch),
    *EXPORT,
)


def add_flags(parser: argparse.ArgumentParser, flags: tuple[Flag, ...]) -> None:
    add = flag_adder(parser)
    for flag in flags:
        # With no default, `apply_defaults` can tell which flags were given.
        add(flag.spec, flag.help, flag.parse, default=None)
    add("--env-file FILE", f"defaults such as {_PREFIX}SEED=1; flags and the environment override it", Path)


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


def login_from(args: argparse.Namespace) -> Login | None:
    if args.login and args.login_command:
        raise UsageError("--login and --login-command are two ways to log in; give one")
    if args.token_url and args.login != OAUTH2:
        raise UsageError(f"--token-url needs --login {OAUTH2}")
    if args.login_value and not args.login:
        raise UsageError("--login-value needs --login")
    if not (args.login or args.login_command):
        if args.login_token or args.login_header:
            raise UsageError("--login-token and --login-header need --login or --login-command")
        return None
    return from_flags(
        Login,
        args,
        method=args.login,
        command=args.login_command,
        values=args.login_value,
        token_at=args.login_token,
        header=args.login_header,
    )


def _read_env_file(path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    variables = {}
    for entry in parse_stream(io.StringIO(read_text(path), newline=None)):
        if entry.error or (entry.key and entry.value is None):
            raise UsageError(f"{path}:{entry.original.line}: expected NAME=VALUE")
        if entry.key and entry.value:
            variables[entry.key] = entry.value
    return variables
