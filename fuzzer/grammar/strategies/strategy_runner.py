"""Runs alone in the sandbox: draws from the strategy on standard input, and prints the inputs as JSON."""

import base64
import contextlib
import json
import linecache
import sys
import traceback
import types
import warnings
from typing import Any

KINDS = ("well_formed", "near_miss", "hostile")
DEFAULT_MIX = (60, 25, 15)
MAX_INPUT_BYTES = 1 << 16
FILE = "strategy.py"
_DRAWS_PER_INPUT = 3  # Hypothesis often repeats a value.


class _WrongInterface(Exception):
    pass


class _Enough(BaseException):
    """Hypothesis would take an Exception for a failing test, and run it again."""


def _shares(module: types.ModuleType, count: int) -> list[int]:
    mix = getattr(module, "MIX", DEFAULT_MIX)
    numbers = isinstance(mix, tuple | list) and all(isinstance(n, int | float) and 0 < n < 1e9 for n in mix)
    if not numbers or len(mix) != len(KINDS):
        raise _WrongInterface(f"MIX must be three numbers above 0, such as {DEFAULT_MIX}")
    others = [max(int(count * share / sum(mix)), 1) for share in mix[1:]]
    return [max(count - sum(others), 1), *others]


def _draw(module: types.ModuleType, kind: str, count: int, seed: int) -> list[str]:
    import hypothesis

    strategy = getattr(module, kind, None)
    if isinstance(strategy, types.FunctionType):
        strategy = strategy()
    if not isinstance(strategy, hypothesis.strategies.SearchStrategy):
        raise _WrongInterface(f"`{kind}` must be a Hypothesis strategy, or a function that returns one")
    drawn: dict[str, None] = {}

    def keep(value: Any) -> None:
        if isinstance(value, str):
            value = value.encode(errors="surrogatepass")
        if not isinstance(value, bytes | bytearray):
            raise _WrongInterface(f"`{kind}` must yield bytes or str, and gave a {type(value).__name__}")
        drawn[base64.b64encode(value[:MAX_INPUT_BYTES]).decode()] = None
        if len(drawn) == count:
            raise _Enough

    limits = hypothesis.settings(
        max_examples=count * _DRAWS_PER_INPUT,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
    )
    with contextlib.suppress(_Enough):
        hypothesis.seed(seed)(limits(hypothesis.given(strategy)(keep)))()
    return list(drawn)


def _answer(source: str, count: int, seed: int) -> dict[str, Any]:
    linecache.cache[FILE] = (len(source), None, source.splitlines(True), FILE)
    module = sys.modules["strategy"] = types.ModuleType("strategy")
    try:
        exec(compile(source, FILE, "exec"), vars(module))
        shares = zip(KINDS, _shares(module, count), strict=True)
        return {"inputs": {kind: _draw(module, kind, share, seed) for kind, share in shares}}
    except _WrongInterface as error:
        return {"interface": str(error)}
    except Exception as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == FILE]
        return {"error": "".join([*traceback.format_list(own[-4:]), f"{type(error).__name__}: {error}"])}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(sys.stderr):
        answer = _answer(sys.stdin.read(), int(sys.argv[1]), int(sys.argv[2]))
    json.dump(answer, sys.stdout)
