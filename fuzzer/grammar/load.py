"""From the names on a command line to one checked grammar."""

from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.extras import require
from fuzzer.grammar.constraints import read_constraints
from fuzzer.grammar.dictionary import START, read_dictionary
from fuzzer.grammar.rules import Builder, Grammar
from fuzzer.grammar.shapes import Shape
from fuzzer.grammar.source import Place, read_source, suggestion

SHIPPED = {path.stem.lower(): path for path in sorted(Path(__file__).with_name("grammars").glob("*.*"))}
_CONSTRAINTS = (".constraints", ".txt")


def _locate(path: Path) -> Path:
    if str(path) in SHIPPED and not path.is_file():
        return SHIPPED[str(path)]
    if not path.is_file():
        raise UsageError(f"{path}: no such file; name a grammar file, or one of {', '.join(SHIPPED)}")
    if path.suffix.lower() not in (".g4", ".py", ".json", *_CONSTRAINTS):
        raise UsageError(f"{path}: a grammar's name must end in .g4, .py or .json")
    return path


def load(paths: Sequence[Path], constraints: Path | None = None, start: str | None = None) -> Grammar:
    """A path that ends in .constraints or .txt is taken for `constraints`. Raises UsageError."""
    files = list(dict.fromkeys(map(_locate, paths)))
    shaping = [path for path in files if path.suffix.lower() in _CONSTRAINTS]
    files = [path for path in files if path not in shaping]
    shaping += [constraints] if constraints else []
    if not files:
        raise UsageError(f"no grammar; name a .g4, .py or .json file, or one of {', '.join(SHIPPED)}")
    if len(shaping) > 1:
        raise UsageError(f"{shaping[1]}: a second constraints file; join it to {shaping[0]}")
    shapes = read_constraints(shaping[0]) if shaping else {}
    unused = dict(shapes)

    def shape(name: str, place: Place) -> Shape:
        if name not in shapes:
            remedy = f"add a line to {shaping[0]}" if shaping else "give a constraints file"
            raise place.error(f"placeholder >{name}< has no constraint{suggestion(name, shapes)}; {remedy}")
        unused.pop(name, None)
        return shapes[name][0]

    builder = Builder(shape)
    antlr = [path for path in files if path.suffix.lower() == ".g4"]
    if antlr and antlr != files:
        raise UsageError(
            f"{antlr[0]}: an ANTLR grammar cannot be joined to a dictionary grammar; name one kind"
        )
    if antlr:
        require("grammar", "grammarinator", f"{antlr[0]}: reading ANTLR")
        from fuzzer.grammar.antlr import AntlrReader

        try:
            reader = AntlrReader(antlr, builder)
        except RecursionError:
            raise Place(antlr[0], 1).error("groups are nested too deeply; give some a rule") from None
        texts, start = reader.texts, start or reader.start
        if start is None:
            raise Place(antlr[0], 1).error(
                "no parser rule; name the parser's file too, or a rule with --start"
            )
    else:
        texts = {path: read_source(path) for path in files}
        for path, text in texts.items():
            read_dictionary(path, text, builder)
        start = f"<{start.strip('<>')}>" if start else START
    for name, (_, place) in unused.items():
        raise place.error(f"the grammar has no placeholder >{name}<; remove the line, or use it in a rule")
    text = "\n".join([*texts.values(), *map(read_source, shaping)])
    return builder.finish(start, Place(files[0], 1), text)
