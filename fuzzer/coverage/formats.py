"""Coverage as text, as JSON, and as an lcov trace file."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator

from fuzzer.base.text import counted, printable, table_lines
from fuzzer.coverage.model import Coverage, Gap, SourceFile
from fuzzer.coverage.replay import Reason
from fuzzer.target.coverage import LineCount

_NAMED_FUNCTIONS, _NAMED_LINES = 3, 20


def percent(count: LineCount) -> float:
    """Rounded down, so that 100% means all."""
    return 1000 * count.covered // max(count.total, 1) / 10


def _share(count: LineCount) -> str:
    return f"{count.covered:,} of {count.total:,}"


def why(gap: Gap) -> str:
    name = os.path.basename(gap.file)
    if gap.cause.reason is Reason.NO_GRAPH:
        return f"unknown without a control-flow graph, in {name}"
    if not (place := gap.cause.place):
        return f"no harness can call it, in {name}"
    if gap.cause.reason is Reason.SETTING:
        return f"a flag or fixed setting decides {name}:{place.line}"
    return f"the {'branch' if gap.cause.side_id else 'call'} at {name}:{place.line} blocks it"


def named_functions(gap: Gap) -> str:
    more = len(gap.functions) - _NAMED_FUNCTIONS
    return ", ".join(gap.functions[:_NAMED_FUNCTIONS]) + f" and {more} more" * (more > 0)


def by_reason(gaps: list[Gap]) -> str:
    lines = {reason: sum(gap.lines for gap in gaps if gap.cause.reason is reason) for reason in Reason}
    return (
        f"{lines[Reason.BRANCH]:,} behind branches, {lines[Reason.SETTING]:,} behind fixed settings, "
        f"{lines[Reason.NO_CALLER]:,} that no harness can call"
    ) + f", {lines[Reason.NO_GRAPH]:,} unexplained for want of a graph" * bool(lines[Reason.NO_GRAPH])


def _file_rows(coverage: Coverage, with_functions: bool) -> Iterator[tuple[str, ...]]:
    root = os.path.commonpath(
        [os.path.dirname(path) for path in coverage.files if os.path.isabs(path)] or ["/"]
    )
    yield (f"file, under {root}", "lines", "", "functions entered")
    for path, file in sorted(coverage.files.items(), key=lambda pair: pair[1].covered - len(pair[1].lines)):
        functions, lines = file.functions(), LineCount(file.covered, len(file.lines))
        entered = LineCount(sum(count.covered > 0 for count in functions.values()), len(functions))
        name = os.path.relpath(path, root) if os.path.isabs(path) else path
        yield (name, _share(lines), f"{percent(lines):5}%", _share(entered))
        for function, count in functions.items() if with_functions else ():
            yield (f"  {function.name}:{function.line}", _share(count), f"{percent(count):5}%", "")


def as_lines(coverage: Coverage, most: int, with_functions: bool) -> Iterator[str]:
    """`most` limits the causes that are listed; 0 does not."""
    yield from table_lines(list(_file_rows(coverage, with_functions)))
    if gaps := coverage.gaps():
        shown, several = gaps[: most or None], len(coverage.harnesses) > 1
        rows = [(f"{gap.lines:5}", why(gap), *[gap.harness] * several, named_functions(gap)) for gap in shown]
        yield ""
        yield from table_lines([("lines", "why they are uncovered", *["harness"] * several, "in"), *rows])
        yield f"{len(shown)} of {counted(len(gaps), 'cause')}. Uncovered lines: {by_reason(gaps)}."
    if unstable := coverage.unstable_lines():
        places = ", ".join(f"{os.path.basename(path)}:{line}" for path, line in unstable[:_NAMED_LINES])
        more = len(unstable) - _NAMED_LINES
        yield f"Unstable, differing between runs of one input: {places}{f' and {more} more' * (more > 0)}."
    yield from (f"Left out {name}: {problem}" for name, problem in coverage.left_out.items())
    harnesses = counted(len(coverage.harnesses), "harness", "harnesses")
    yield (
        f"{percent(coverage.lines)}% of lines ({_share(coverage.lines)}) and {percent(coverage.sides)}% of "
        f"branches ({_share(coverage.sides)}), over {harnesses}."
    )


def _gap_json(gap: Gap) -> dict[str, object]:
    cause = gap.cause
    return {
        "reason": cause.reason.value,
        "lines": gap.lines,
        "functions": gap.functions,
        "file": gap.file,
        "line": cause.place and cause.place.line,
        "branch": cause.side_id or None,
        "harness": gap.harness or None,
    }


def _file_json(path: str, file: SourceFile) -> dict[str, object]:
    return {
        "file": path,
        "covered": file.covered,
        "total": len(file.lines),
        "uncovered_lines": sorted(number for number, line in file.lines.items() if not line.covered),
        "functions": [
            dataclasses.asdict(one) | dataclasses.asdict(count) for one, count in file.functions().items()
        ],
    }


def as_json(coverage: Coverage) -> dict[str, object]:
    return {
        "format": 1,
        "harnesses": coverage.harnesses,
        "left_out": coverage.left_out,
        "percent": percent(coverage.lines),
        "lines": dataclasses.asdict(coverage.lines),
        "branches": dataclasses.asdict(coverage.sides),
        "uncovered": list(map(_gap_json, coverage.gaps())),
        "unstable": [{"file": path, "line": line} for path, line in coverage.unstable_lines()],
        "files": [_file_json(path, file) for path, file in coverage.files.items()],
    }


def _lcov_record(path: str, file: SourceFile) -> Iterator[str]:
    yield f"SF:{path}"
    functions = file.functions()
    namesakes = Counter(function.name for function in functions)
    for function, count in functions.items():
        # Readers want each name once in a file, and end it at a comma.
        name = (function.name or "unnamed").replace(",", "_") + f":{function.line}" * (
            namesakes[function.name] > 1
        )
        yield from (f"FN:{function.line or 1},{name}", f"FNDA:{int(count.covered > 0)},{name}")
    yield from (f"FNF:{len(functions)}", f"FNH:{sum(count.covered > 0 for count in functions.values())}")
    for number, ((line, _, _), taken) in enumerate(sorted(file.sides.items())):
        yield f"BRDA:{line},0,{number},{int(taken) if file.lines[line].covered else '-'}"
    yield from (f"BRF:{len(file.sides)}", f"BRH:{sum(file.sides.values())}")
    yield from (f"DA:{number},{int(line.covered)}" for number, line in sorted(file.lines.items()))
    yield from (f"LF:{len(file.lines)}", f"LH:{file.covered}", "end_of_record")


def as_lcov(coverage: Coverage) -> str:
    """Every count is 0 or 1."""
    records = (_lcov_record(path, file) for path, file in coverage.files.items())
    return "TN:\n" + "".join(f"{printable(line)}\n" for record in records for line in record)
