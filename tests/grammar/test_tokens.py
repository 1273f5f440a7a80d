"""The text of an ANTLR grammar's input lexes back to the tokens that were meant."""

import ast
import json
import random
import re
import statistics

import pytest

from fuzzer.cli import main
from fuzzer.grammar import generate
from fuzzer.grammar.batch import Recipe, draw
from fuzzer.grammar.load import load
from fuzzer.grammar.matcher import Matcher
from fuzzer.grammar.mutation import TreeMutator
from fuzzer.grammar.tokens.lexer import Lexer
from tests.grammar.support import inputs_of, write

SKIP = " WS : [ \\n]+ -> skip ;"
# A part of Python, so that Python can judge it. Names are short enough to spell its keywords often.
BLOCKS = r"""grammar Blocks;
tokens { INDENT, DEDENT %s }
file : statement+ EOF ;
statement : 'pass' NL | NAME '=' e0 NL | 'if' e0 ':' block ('else' ':' block)? ;
block : NL INDENT statement+ DEDENT ;
e0 : e1 ('or' e1)* ;  e1 : e2 ('in' e2)* ;  e2 : e3 ('is' e3)* ;  e3 : e4 ('|' e4)* ;  e4 : e5 ('^' e5)* ;
e5 : e6 ('&' e6)* ;  e6 : e7 ('+' e7)* ;  e7 : e8 ('-' e8)* ;  e8 : e9 ('*' e9)* ;  e9 : atom ('/' atom)* ;
atom : NAME | NUMBER | '[' e0 (',' e0)* ']' ;
NAME : [io] [fnrs]? ;  NUMBER : [1-9] '.'? ;  SPACE : ' ' -> skip ;
%s
"""
RULE_FOR_LINES = BLOCKS % ("", r"NL : ('\r'? '\n' | '\f') ' '* ;")
CODE_FOR_LINES = BLOCKS % (", NL", r"BREAK : '\n' -> channel(HIDDEN) ;")


@pytest.mark.parametrize(
    ("rules", "pattern"),
    [
        # Spaces where two tokens would become one, or a comment, or a later token would join them.
        ("s : ID ID ; ID : [a-z]+ ;" + SKIP, r"[a-z]+ [a-z]+"),
        ("s : '-' '-' ; t : '--' ;" + SKIP, r"- -"),
        ("s : '/' '*' 'x' ; C : '/*' .*? '*/' -> skip ;" + SKIP, r"/ \* ?x"),
        ("s : '.' '.' '.' ; t : '...' ;" + SKIP, r"\. \. \."),
        ("s : N 'and' ; N : [0-9] '.'? ;" + SKIP, r"\d\.? and"),
        ("s : Q 'x' ; Q : '\"\"' ;" + SKIP, r'"" x'),
        ("s : L 'x' ; L : '#' ~[\\n]* ;" + SKIP, r"#[^\n]*\nx"),
        ("s : A A ; A : 'a'+ ; C : '%' -> skip ;", r"a+%a+"),
        # No token is spelled as another.
        ("s : ID ; K : 'ab' ; ID : [ab] [ab] ;", r"aa|ba|bb"),
        ("s : ID ; t : 'ab' ; ID : [ab] [ab] ;", r"aa|ba|bb"),
        ("options { caseInsensitive = true; } s : ID ; K : 'AB' ; ID : [ab] [ab] ;", r"(?i)aa|ba|bb"),
        ("s : S ; S : '<' [ab>]*? '>' ;", r"<[ab]*>"),
        (
            "s : S ; S : '[' N ']' ; fragment N : '=' N '=' | '[' [x\\]]*? ']' ;",
            r"\[(=*)\[((?!\]\1\]).)*\]\1\]",
        ),
        (r"s : A ; A : 'a' [\uD83D] [\uDC00-\uDFFF] ;", "a[\U0001f400-\U0001f7ff]"),
        ("s : '}' ; T : {inside}? '}' -> skip ; C : '}' {leave();} ;", r"\}"),
        ("s : A ; A : A 'x' | A 'y' | 'z' ;", r"z[xy]*"),
        ("s : C ; C : '(' (C | [a-z])*? ')' ;", r"\([a-z()]{0,200}\)"),
        # The start is the rule around the one that has EOF.
        ("line : 'a' (';' | EOF) ; all : line line ;", r"a;a;?"),
        # A derivation that no text can give is drawn again.
        ("s : C? ',' ; C : '#' ~[\\n]* ;", r","),
        ("s : 'a' end 'b' EOF ; end : ';' | EOF ;", r"a;b"),
    ],
)
def test_the_text_lexes_back(rules, pattern, tmp_path):
    batch = draw(load([write(tmp_path, "G.g4", f"grammar G; {rules}")]), Recipe(100, 1))
    for data in batch.inputs:
        assert re.fullmatch(pattern, data.decode())
    assert not [warning for warning in batch.warnings if "ignored" not in warning]


def test_the_lexer_follows_antlr(tmp_path):
    rules = r"s : IF ; IF : 'if' ; ID : [a-z\u00e9]+ ; C : '/*' .*? '*/' ; R : {ok}? '/' .*? '/' ; D : '/' ;"
    lexer = Lexer(load([write(tmp_path, "G.g4", f"grammar G; {rules}")]))

    def first(text, expected=None):
        rule, end, _ = lexer.scan(lexer.start("DEFAULT_MODE"), text.encode(), 0, expected)
        return rule.type, end

    assert first("if x") == ("IF", 2)
    assert first("ifé x") == ("ID", 4)
    assert first("/* a */ b */") == ("C", 7)
    assert first("/a/") == ("D", 1)
    assert first("/a/", "R") == ("R", 3)


def test_modes_choose_the_rule_and_the_spaces(tmp_path):
    lexer = """lexer grammar L;
        OPEN : '<' -> pushMode(IN) ;  WORD : [A-Z] ;  CODE : '%' -> skip, pushMode(SCRIPT) ;
        mode IN;  CLOSE : '/>' -> popMode ;  NAME : [a-z] -> type(WORD) ;  S : ' ' -> skip ;
        mode SCRIPT;  END : '!' -> popMode ;"""
    write(tmp_path, "L.g4", lexer)
    parser = "parser grammar P; options { tokenVocab = L; } s : WORD OPEN WORD WORD CLOSE WORD END EOF ;"
    inputs = inputs_of(tmp_path, "P.g4", parser, 100)
    assert all(re.fullmatch(rb"[A-Z]< ?[a-z] [a-z] ?/>[A-Z]%!", data) for data in inputs)
    assert 80 <= sum(data.count(b" ") == 1 for data in inputs) < 100


def test_no_mode_is_popped_that_was_not_pushed(tmp_path):
    write(
        tmp_path,
        "L.g4",
        "lexer grammar L; A : 'a' ; L : '{' -> pushMode(DEFAULT_MODE) ; R : '}' -> popMode ;",
    )
    parser = "parser grammar P; options { tokenVocab = L; } s : (A | L) (A | A | R) ;"
    assert set(inputs_of(tmp_path, "P.g4", parser, 100)) == {b"aa", b"{a", b"{}"}


@pytest.mark.parametrize(("root", "imported", "count"), [("true", "false", 2), ("false", "true", 1)])
def test_the_importing_file_decides_whether_case_matters(root, imported, count, tmp_path):
    write(tmp_path, "A.g4", f"lexer grammar A; options {{ caseInsensitive = {imported}; }} X : [x] ;")
    text = f"grammar G; options {{ caseInsensitive = {root}; }} import A; s : X ;"
    assert len(set(inputs_of(tmp_path, "G.g4", text))) == count


def test_a_negative_value_does_not_join_a_minus(tmp_path):
    grammar = write(tmp_path, "G.g4", "grammar G; s : '-' '>n<' ; t : '--' ;" + SKIP)
    inputs = generate(grammar, 50, constraints={">n<": {"distribution": "uniform", "min": -9, "max": 200}})
    assert all(re.fullmatch(rb"- -?\d+", data) for data in inputs)


def test_mistyped_commands_and_idle_constraints_get_a_warning(tmp_path):
    text = "grammar G; s : A ; t : '>n<' ; A : 'a' -> pushMode(NOPE) ; S : ' ' -> skipp ;"
    with pytest.warns(UserWarning) as caught:
        generate(write(tmp_path, "G.g4", text), 1, constraints={">n<": {"distribution": "poisson", "mu": 1}})
    said = " ".join(str(warning.message) for warning in caught)
    assert "refuse pushMode(NOPE), skipp" in said and "no input has >n<" in said


@pytest.mark.parametrize(
    "letter", [r"[a-z] | [\u00c0-\u00d6] | '\u0370'..'\u037d' | '\u3041'", r"[\p{L}] | '\\u' [0-9] [0-9]"]
)
def test_names_are_mostly_plain(letter, tmp_path):
    text = rf"grammar G; s : ID ; ID : L (L | [0-9])* [\u0300-\u036f]* ; fragment L : {letter} ;"
    assert 240 < sum(data.isalnum() for data in inputs_of(tmp_path, "G.g4", text, 300)) < 300


@pytest.mark.parametrize("text", [RULE_FOR_LINES, CODE_FOR_LINES])
def test_indented_blocks_and_a_ladder_of_precedence_levels(text, tmp_path):
    batch = draw(load([write(tmp_path, "Blocks.g4", text)]), Recipe(200, 1))
    assert batch.warnings == []
    nodes = [node for data in batch.inputs for node in ast.walk(ast.parse(data))]
    branches = [node for node in nodes if isinstance(node, ast.If)]
    assert any(node.orelse for node in branches) and any(node.col_offset for node in branches)
    assert sum(isinstance(node, ast.List) for node in nodes) > 20  # the foot of the ladder is reached
    assert 20 < statistics.median(map(len, batch.inputs)) < 200


@pytest.mark.parametrize(
    "options", [{"cover": True}, {"uniform": True, "max_length": 40}, {"max_length": 16}]
)
def test_every_way_of_drawing_lexes_back(options, tmp_path):
    batch = draw(load([write(tmp_path, "Blocks.g4", RULE_FOR_LINES)]), Recipe(100, 1, **options))
    for data in batch.inputs:
        assert ast.parse(data).body and len(data) <= options.get("max_length", 4096)
    assert batch.uncovered == []


def test_a_length_that_leaves_no_room_for_spaces(tmp_path, capsys):
    grammar = write(tmp_path, "G.g4", "grammar G; s : A A ; A : 'a'+ ;" + SKIP)
    assert main(["grammar", "generate", str(grammar), "-o", str(tmp_path), "--max-length", "2"]) == 2
    assert "no input fits with the spaces" in capsys.readouterr().err


def test_what_is_ignored_is_named(tmp_path, capsys):
    text = "grammar G;\ntokens { T }\ns : {a}? A {b();}\n  T B ;\nA : [a-z] ;\nB : 'b' ;" + SKIP
    grammar = write(tmp_path, "G.g4", text)
    assert main(["grammar", "generate", str(grammar), "-n", "5", "-o", str(tmp_path), "--json"]) == 0
    printed = capsys.readouterr()
    starts = [
        f"{grammar}:3: 1 predicate ignored",
        f"{grammar}:3: 1 action ignored",
        f"{grammar}:2: no lexer rule makes T;",
        f"{grammar}:6: the lexer never yields B (it reads A)",
        "5 of 5 inputs do not lex back",
    ]
    for warning, start in zip(json.loads(printed.out)["warnings"], starts, strict=True):
        assert warning.startswith(start) and f"warning: {warning}" in printed.err
    with pytest.warns(UserWarning) as caught:
        generate(grammar, 1)
    assert len(caught) == len(starts)


def test_lexer_rules_that_are_mere_patterns_are_not_checked(tmp_path):
    grammar = load([write(tmp_path, "G.g4", "grammar G; s : W '=' D? ; W : [a-z0-9] ; D : [0-9] ;")])
    batch = draw(grammar, Recipe(100, 1))
    assert len(batch.warnings) == 1 and "not checked against the lexer" in batch.warnings[0]
    assert sum(bool(re.fullmatch(rb".=\d", data)) for data in batch.inputs) > 10


def test_mutants_of_a_seed_with_its_own_spaces_and_comments_keep_their_tokens_apart(tmp_path):
    rules = "s : (ID 'is' ID ';')+ EOF ; ID : [a-c]+ ; C : '/*' .*? '*/' -> skip ;" + SKIP
    grammar = load([write(tmp_path, "G.g4", "grammar G; options { caseInsensitive = true; } " + rules)])
    seed = b"\n abc  IS\nb; /* note */ c is a ;"
    assert Matcher(grammar).read(seed).whole
    mutator = TreeMutator(grammar, random.Random(1))
    tree = mutator.read(seed)
    mutants = {mutator.mutate(tree).replace(b"/* note */", b" ") for _ in range(300)}
    valid = [data for data in mutants if re.fullmatch(rb"(?i)\s*([a-c]+\s+is\s+[a-c]+\s*;\s*)+", data)]
    assert len(valid) > 0.9 * len(mutants) > 50
