"""What an ANTLR grammar says and its generated inputs cannot follow."""

from collections.abc import Sequence

from fuzzer.base.text import counted
from fuzzer.grammar.rules import Grammar, Role
from fuzzer.grammar.source import Place
from fuzzer.grammar.tokens.lexicon import lexicon_of

_MOST_NAMED = 5


def _names(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def find_warnings(
    grammar: Grammar,
    predicates: Sequence[Place],
    actions: Sequence[Place],
    commands: Sequence[tuple[Place, str]],
) -> list[str]:
    """One line for each kind, which starts with the first place."""
    lexicon, found = lexicon_of(grammar), []
    for places, noun in ((predicates, "predicate"), (actions, "action")):
        if places:
            found.append(
                f"{places[0]}: {counted(len(places), noun)} ignored, so a parser may refuse some inputs"
            )
    if commands:
        names = _names([command for _, command in commands])
        found.append(f"{commands[0][0]}: ANTLR would refuse {names}: no such lexer command or mode")
    rules = [grammar.rules[number] for number in grammar.reachable]
    if unknown := [rule for rule in rules if rule.role is Role.UNKNOWN]:
        names = _names([rule.token for rule in unknown])
        found.append(f"{unknown[0].place}: no lexer rule makes {names}; nothing is written in its place")
    if lexicon.shadowed:
        rivals = {grammar.rules[n].token: lexicon.traits[n].rival for n in lexicon.shadowed}
        names = _names([f"{name} (it reads {rival})" if rival else name for name, rival in rivals.items()])
        outcome = "inputs are not checked against the lexer" if lexicon.scannerless else "it is seldom used"
        found.append(
            f"{grammar.rules[lexicon.shadowed[0]].place}: the lexer never yields {names}, so {outcome}"
        )
    if uncommanded := [rule for rule in grammar.lexer_rules if rule.mode not in lexicon.commanded_modes]:
        names = _names(list(dict.fromkeys(rule.mode for rule in uncommanded)))
        place = grammar.rules[uncommanded[0].number].place
        found.append(f"{place}: no command enters mode {names}; it is taken to begin where its tokens do")
    return found
