"""The four checks between a model's strategy and the target: syntax, imports, interface and a smoke run.

The first three only give quick, clear feedback. What confines the code is the sandbox.
"""

import ast
import base64
import enum
import random
import sys
import warnings
from dataclasses import dataclass

import pydantic

from fuzzer.base.errors import UsageError
from fuzzer.base.files import decode_text
from fuzzer.base.sandbox import Sandbox
from fuzzer.grammar.strategies import strategy_runner
from fuzzer.grammar.strategies.strategy_runner import FILE, KINDS, MAX_INPUT_BYTES

ALLOWED_IMPORTS = (
    *("hypothesis", "__future__", "base64", "binascii", "codecs", "collections", "dataclasses", "enum"),
    *("functools", "itertools", "json", "math", "operator", "re", "string", "struct", "typing"),
    *("unicodedata", "zlib"),
)
_BARRED_CALLS = ("__import__", "eval", "exec", "open")
_START_S, _SECONDS_PER_INPUT = 60, 0.2
_LEAST_DISTINCT = 5
_EVIDENCE_CHARACTERS = 2000


class Check(enum.StrEnum):
    SYNTAX = "syntax"
    IMPORTS = "imports"
    INTERFACE = "interface"
    SMOKE_RUN = "smoke run"


class Refused(Exception):
    def __init__(self, check: Check, cause: str) -> None:
        super().__init__(f"The {check} check refused {FILE}: {cause[-_EVIDENCE_CHARACTERS:]}")
        self.check = check


@dataclass(frozen=True)
class Drawn:
    kind: str  # one of KINDS
    data: bytes


class _Answer(pydantic.BaseModel):
    inputs: dict[str, list[str]] = {}
    interface: str = ""
    error: str = ""


def _parse(source: bytes) -> tuple[str, ast.Module]:
    try:
        text = decode_text(source, FILE)
        with warnings.catch_warnings(action="ignore"):
            return text, ast.parse(text, FILE)
    except SyntaxError as error:
        raise Refused(Check.SYNTAX, f"line {error.lineno}: {error.msg}") from None
    except (UsageError, ValueError, RecursionError, MemoryError) as error:
        raise Refused(Check.SYNTAX, str(error) or "it is nested too deeply") from None


def _check_imports(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [a.name for a in node.names] if isinstance(node, ast.Import) else [node.module or "."]
            if barred := [name for name in names if name.partition(".")[0] not in ALLOWED_IMPORTS]:
                allowed = ", ".join(ALLOWED_IMPORTS)
                raise Refused(Check.IMPORTS, f"line {node.lineno} imports {barred[0]}; only {allowed} may be")
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _BARRED_CALLS:
            raise Refused(Check.IMPORTS, f"line {node.lineno} calls {node.func.id}, which is not allowed")


def _check_interface(tree: ast.Module) -> None:
    names = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    names |= {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    if missing := [kind for kind in KINDS if kind not in names]:
        raise Refused(Check.INTERFACE, f"it does not define {', '.join(missing)}")


def draw_inputs(source: bytes, count: int, seed: int, sandbox: Sandbox) -> list[Drawn]:
    """Up to `count` distinct inputs, shuffled so that any first few are a fair sample. Raises Refused."""
    text, tree = _parse(source)
    _check_imports(tree)
    _check_interface(tree)
    result = sandbox.run(
        [sys.executable, "-P", "-B", strategy_runner.__file__, str(count), str(seed)],
        read=[strategy_runner.__file__],
        env={"PYTHONHASHSEED": "0"},
        timeout_s=_START_S + _SECONDS_PER_INPUT * count,
        stdin=text.encode(),
        max_output_bytes=2 * MAX_INPUT_BYTES * (count + len(KINDS)),
    )
    try:
        answer = _Answer.model_validate_json(result.stdout)
        drawn = {base64.b64decode(code): kind for kind in KINDS[::-1] for code in answer.inputs.get(kind, [])}
    except ValueError:
        raise Refused(
            Check.SMOKE_RUN, f"{result.stderr.decode(errors='replace')}it {result.ending}"
        ) from None
    if answer.interface:
        raise Refused(Check.INTERFACE, answer.interface)
    if answer.error:
        raise Refused(Check.SMOKE_RUN, answer.error)
    if len(drawn) < min(_LEAST_DISTINCT, count):
        raise Refused(Check.SMOKE_RUN, f"it yields only {len(drawn)} distinct inputs")
    inputs = [Drawn(kind, data[:MAX_INPUT_BYTES]) for data, kind in drawn.items()]
    random.Random(seed).shuffle(inputs)
    return inputs[:count]
