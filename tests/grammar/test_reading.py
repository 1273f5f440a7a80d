"""Grammar files are read for what they mean, and a fault gets its file, line and cause."""

import re

import pytest

from fuzzer.base.errors import UsageError
from fuzzer.grammar.batch import Recipe, draw
from fuzzer.grammar.load import load
from tests.grammar.support import inputs_of, write


@pytest.mark.parametrize(
    ("name", "text", "language"),
    [
        ("g.py", 'import os\nG: dict = {"<start>": ["<a>-<a>"], "<a>": ["x", ""]}', {"-", "x-", "-x", "x-x"}),
        ("g.py", '{"<start>": [["<p>", "<a>", "</p>"]], "<a>": [b"\\x41"]}', {"<p>A</p>"}),
        ("g.json", '\ufeff {"<start>":\r\n ["\\ud83d\\ude00\\/", "é"]}', {"😀/", "é"}),
        ("g.json", '{"<start>": ["é"]}'.encode("utf-16"), {"é"}),
        ("g.g4", "grammar G; s : x='a' ('b' | {go();} 'c')? # One | {ok}? 'd' # Two ;", {*"ad", "ab", "ac"}),
        ("g.g4", "grammar G; s : T ; T : [\\]\\-] ;", {"]", "-"}),
        ("g.g4", "grammar G; s: 'a' B; B: 'b'..'c'; W: S+ -> skip; fragment S: [ \\t];", {"a b", "a c"}),
        ("g.g4", "grammar G; s : A A ; A : 'a' ; C : '# ' ~[\\n]* -> skip ;", {"aa"}),
        ("g.g4", "grammar G; t : 'no' ; s : ~(A | 'b') EOF ; A : 'a' ; B : 'b' ; C : '\\u{1F600}' ;", {"😀"}),
        ("g.g4", "grammar G; tokens { T } s : T ; A : 'a' -> type(T) ; B : 'b' -> type(T) ;", {"a", "b"}),
        ("g.g4", "grammar G; s : A ; A : ~(B | [\\u0000-`d-\\u{10FFFF}]) ; fragment B : 'b' ;", {"a", "c"}),
    ],
)  # fmt: skip
def test_the_language(name, text, language, tmp_path):
    assert {data.decode() for data in inputs_of(tmp_path, name, text)} == language


def test_a_split_grammar_with_modes_and_an_import(tmp_path):
    lexer = """lexer grammar L;
        Word : [\\p{Lu}] ;  Open : '<' -> pushMode(Tag) ;  Quote : '"' -> more, mode(Text) ;
        mode Tag;  Name : 'n' ;  Close : '>' -> popMode ;  Gap : ' ' -> channel(HIDDEN) ;
        mode Text;  String : '"' -> mode(DEFAULT_MODE) ;  Piece : 'x' -> more ;"""
    write(tmp_path, "L.g4", lexer)
    write(tmp_path, "Base.g4", "parser grammar Base; tag : '<' Name '>' ; text : Word ;")
    parser = "parser grammar P; options { tokenVocab = L; } import Base; s : tag Word text ; text : String ;"
    inputs = inputs_of(tmp_path, "P.g4", parser)
    for data in inputs:
        assert re.fullmatch('< ?n ?>(.)"x*"', data.decode())[1].isupper()
    assert draw(load([tmp_path / "P.g4", tmp_path / "L.g4"]), Recipe(300, 1)).inputs == inputs


def test_python_is_never_run(tmp_path):
    sign = tmp_path / "ran"
    text = f'open({str(sign)!r}, "w")\nG = {{"<start>": ["a"]}}'
    assert inputs_of(tmp_path, "g.py", text, 1) == [b"a"]
    assert not sign.exists()


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("g.py", 'G = {\n"<start>": [\n"<nmae>"],\n"<name>": ["a"]}', 3, "defined (did you mean <name>?)"),
        ("g.json", '{"<start>": ["<a>", "x"],\n\n"<a>": ["(<a>)"]}', 3, "<a> has no finite derivation"),
        ("g.json", '{"<start>": ["<start><a>", "<a>"],\n"<a>": ["<a>"]}', 2, "<a> has no finite derivation"),
        ("g.json", '{"<start>": ["a"],\n"<start>": ["b"]}', 2, "defined twice"),
        ("g.json", '{"<start>":\n["a",]}', 2, "Expecting value"),
        ("g.json", '{"<start>": [\nnull]}', 2, "literal string"),
        ("g.json", '{"<start>": []}', 1, "no alternative"),
        ("g.json", '{"<a>": ["a"]}', 1, "no start rule"),
        ("g.json", b'{"<start>":\n["\xe9"]}', 2, "not UTF-8"),
        ("g.py", '\nG = {"<start>": list("ab")}', 2, "never run"),
        ("g.py", '\n{"<start>": [">age<"]}', 2, ">age< has no constraint"),
        ("g.py", "", 1, "no grammar"),
        ("g.g4", "grammar G;\ns : 'a'\n  | other ;", 3, "other is not defined"),
        ("g.g4", "grammar G;\ns : t ;\nt : '(' t+ ')' ;", 3, "t has no finite derivation"),
        ("g.g4", "grammar G;\ns : 'a' ) ;", 2, "not ANTLR 4 syntax"),
        ("g.g4", "grammar G;\ns : A ;\nA : [z-a] ;", 3, "not a range"),
        ("g.g4", "parser grammar G;\noptions { tokenVocab = L; }\ns : A ;", 2, "needs L.g4"),
        ("g.g4", "lexer grammar G; A : 'a' ;", 1, "no parser rule"),
    ],
)  # fmt: skip
def test_faults(name, text, line, cause, tmp_path):
    path = write(tmp_path, name, text)
    with pytest.raises(UsageError, match=f"^{re.escape(str(path))}:{line}: .*{re.escape(cause)}"):
        load([path])
