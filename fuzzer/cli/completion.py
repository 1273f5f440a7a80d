"""Print a completion script for bash or zsh."""

import argparse
import shlex
from collections.abc import Iterator

from fuzzer.cli import commands, parser_for
from fuzzer.cli._flags import flag_adder

# One function serves both shells. It follows the subcommands among the words so far, and leaves what may come
# next in `offers`; nothing there means file names.
_OFFERS = """\
_fuzzer_offers() {{
  local current=$1 at=fuzzer previous= word
  shift
  offers=
  for word in "$@"; do
    [[ $word == -- ]] && return
    case "$at $word" in
      {descents}) at="$at $word" ;;
    esac
    previous=$word
  done
  case "$at $previous" in
{values}
  esac
  case $at in
{words}
  esac
}}
"""
_HOOKS = {
    "bash": """\
_fuzzer() {
  local offers current=${COMP_WORDS[COMP_CWORD]}
  _fuzzer_offers "$current" "${COMP_WORDS[@]:1:COMP_CWORD-1}"
  COMPREPLY=($(compgen -W "$offers" -- "$current"))
}
complete -o default -F _fuzzer fuzzer""",
    "zsh": """\
_fuzzer() {
  local offers
  _fuzzer_offers "$PREFIX" "${(@)words[2,CURRENT-1]}"
  compadd -- ${=offers} || _files
}
compdef _fuzzer fuzzer""",
}

_Branches = dict[str, argparse.ArgumentParser]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag_adder(parser)("shell SHELL", 'load it with eval "$(fuzzer completion SHELL)"', choices=list(_HOOKS))


def _branches(parser: argparse.ArgumentParser) -> _Branches:
    groups = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    return {name: branch for group in groups for name, branch in group.choices.items()}


def _walk(
    at: str, parser: argparse.ArgumentParser, branches: _Branches
) -> Iterator[tuple[str, argparse.ArgumentParser, _Branches]]:
    yield at, parser, branches
    for name, branch in branches.items():
        yield from _walk(f"{at} {name}", branch, _branches(branch))


def _script(shell: str) -> str:
    descents, values, words = [], [], []
    top = {name: parser_for(name) for name in commands()}
    for at, parser, branches in _walk("fuzzer", top["fuzz"], top):
        descents += [shlex.quote(f"{at} {name}") for name in branches]
        flags: list[str] = []
        others = dict.fromkeys(branches)
        for action in parser._actions:
            if action.help == argparse.SUPPRESS:
                continue
            flags += action.option_strings
            choices = [str(choice) for choice in action.choices or ()]
            if not action.option_strings:
                others |= dict.fromkeys(choices)
            elif action.nargs != 0:
                patterns = "|".join(shlex.quote(f"{at} {flag}") for flag in action.option_strings)
                values.append(f"    {patterns}) offers={shlex.quote(' '.join(choices))}; return ;;")
        flag_list, other_list = shlex.quote(" ".join(flags)), shlex.quote(" ".join(others))
        # After a flag of the default command, a word is the target and not a command.
        first = "[[ $# == 0 ]] && " if at == "fuzzer" else ""
        words.append(
            f"    {shlex.quote(at)}) if [[ $current == -* ]]; then offers={flag_list};"
            f" else {first}offers={other_list}; fi ;;"
        )
    offers = _OFFERS.format(descents="|".join(descents), values="\n".join(values), words="\n".join(words))
    return offers + _HOOKS[shell]


def run(args: argparse.Namespace) -> int:
    print(_script(args.shell))
    return 0
