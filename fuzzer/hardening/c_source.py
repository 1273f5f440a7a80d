"""Finding the functions of a C file without compiling it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_COMMENT = r"/\*.*?\*/|//[^\n]*"
_QUOTED = r'"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])*\''
_DIRECTIVE = r"^[ \t]*#(?:\\\n|/\*.*?\*/|[^\n])*"
_NOT_CODE = re.compile(f"{_COMMENT}|{_QUOTED}|{_DIRECTIVE}", re.DOTALL | re.MULTILINE)
_WORDS = re.compile(f"{_COMMENT}|{_QUOTED}", re.DOTALL)
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)|\[\[.*?\]\]")


def _blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0])


def code_only(text: str) -> str:
    """`text` with comments, literals and directives turned to spaces, so that every offset stays."""
    return _NOT_CODE.sub(_blank, text)


def without_words(text: str) -> str:
    """Like `code_only`, but the directives stay."""
    return _WORDS.sub(_blank, text)


def declared_function(head: str) -> str | None:
    """The name of the function that a declaration, up to its brace or semicolon, declares."""
    bare = _ATTRIBUTE.sub("", head)
    name = re.search(r"(\w+)\s*\((?!\s*\*)", bare)
    return name[1] if name and "=" not in bare[: name.start()] else None


def _heads(code: str) -> Iterator[tuple[str, int]]:
    """Each pragma of preprocessed code, and each stretch up to a brace or semicolon, with its depth."""
    depth = 0
    for number, part in enumerate(re.split(r"^[ \t]*(#.*)", code, flags=re.MULTILINE)):
        if number % 2:
            yield part, depth
            continue
        for head, mark in re.findall(rf"((?:{_QUOTED}|[^;{{}}])*)([;{{}}]|\Z)", part):
            yield head, depth
            depth += {"{": 1, "}": -1}.get(mark, 0)


def may_have(code: str, attribute: str) -> set[str]:
    """The names in preprocessed code that may have an attribute that matches the pattern.

    It errs towards too many: every word of a declaration counts, and so does its assembler name. The
    attribute may also come from a pragma, or be copied from another function.
    """
    names: set[str] = set()
    by_pragma = [False]  # One entry for each set of options that was pushed.
    for head, depth in _heads(code):
        if head.startswith("#"):
            if re.search(r"(attribute\s+(\w+\.)?push|push_options)\b", head):
                by_pragma.append(by_pragma[-1])
            elif re.search(r"(attribute\s+(\w+\.)?pop|pop_options)\b", head) and len(by_pragma) > 1:
                by_pragma.pop()
            by_pragma[-1] |= re.search(attribute, head) is not None
        elif (
            re.search(attribute, head)
            or (by_pragma[-1] and not depth)
            or names.intersection(re.findall(r"copy_*\s*\(\W*(\w+)", head))
        ):
            names.update(re.findall(r"[\w$]+", head))
    return names


def surely_have(code: str, attribute: str) -> set[str]:
    """The functions of preprocessed code that are declared on their own with such an attribute."""
    names = set()
    for head, _ in _heads(code):
        if not head.startswith("#") and re.search(attribute, head) and (name := declared_function(head)):
            outermost = _ATTRIBUTE.sub("", head)
            while (shorter := re.sub(r"\([^()]*\)", "", outermost)) != outermost:
                outermost = shorter
            if "," not in outermost:
                names.add(name)
    return names


@dataclass(frozen=True)
class Definition:
    name: str
    start: int
    end: int
    has_body: bool


def _functions(source: str) -> Iterator[Definition]:
    code, depth, start, body = code_only(source), 0, 0, 0
    for mark in re.finditer(r"[{};]", code):
        if mark[0] == "{" and depth == 0:
            body = mark.start()
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if depth or mark[0] == "{":
            continue
        has_body = mark[0] == "}"
        head = code[start : body if has_body else mark.start()]
        name = declared_function(head) if head.rstrip().endswith(")") and "{" not in head else None
        if name:
            yield Definition(name, start + len(head) - len(head.lstrip()), mark.end(), has_body)
        if name or not has_body:
            start = mark.end()


def definitions(source: str) -> list[Definition]:
    return [function for function in _functions(source) if function.has_body]


def uncalled(source: str, roots: set[str]) -> set[str]:
    """The functions that neither `roots` nor anything outside a function leads to."""
    defined = definitions(source)
    # A declaration is no use, but the string in its ifunc or alias attribute is.
    outside = _cut(source, list(_functions(source))) + " ".join(re.findall(r'\(\s*"(\w+)"\s*\)\s*\)', source))
    pending = roots | set(re.findall(r"\w+", re.sub(_COMMENT, " ", outside, flags=re.DOTALL)))
    bodies: dict[str, str] = {}
    for function in defined:
        bodies[function.name] = bodies.get(function.name, "") + source[function.start : function.end]
    while pending:
        pending |= set(re.findall(r"\w+", without_words(bodies.pop(pending.pop(), ""))))
    return set(bodies)


def _cut(source: str, functions: list[Definition]) -> str:
    for function in reversed(functions):
        source = source[: function.start] + source[function.end :].removeprefix("\n")
    return source


def without(source: str, names: set[str]) -> str:
    """`source` less the definitions and declarations of these functions."""
    return _cut(source, [function for function in _functions(source) if function.name in names])
