"""The checker-by-toolchain matrix, as JSON, as text and as a page."""

from collections.abc import Mapping
from pathlib import Path

from fuzzer.base.files import write_atomic
from fuzzer.base.html import render_page
from fuzzer.base.text import printable, table_lines
from fuzzer.hardening.state import State, Tally

REPORT_FILE = "report.html"
_SHORT = {"not applicable": "-", "defect": "DEFECT"}


def labels(state: State, invariants: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Each cell's worst label. A defect that did not fail again on a fresh build is no alarm."""
    confirmed = {(finding.invariant, finding.toolchain) for finding in state.defects()}

    def label(invariant: str, toolchain: str) -> str:
        worst = state.matrix.get(invariant, {}).get(toolchain, Tally()).label
        return "unconfirmed" if worst == "defect" and (invariant, toolchain) not in confirmed else worst

    return {name: {toolchain: label(name, toolchain) for toolchain in state.compilers} for name in invariants}


def table(matrix: Mapping[str, Mapping[str, str]]) -> str:
    """Plain columns, so that it survives a pipe and a bug tracker. Long names move to a legend."""
    names = [printable(name) for name in next(iter(matrix.values()), {})]
    heads = [name if len(name) <= 24 else f"[{number}]" for number, name in enumerate(names, 1)]
    rows = [["invariant", *heads]]
    rows += [[name, *(_SHORT.get(label, label) for label in row.values())] for name, row in matrix.items()]
    legend = [f"{head} {name}" for head, name in zip(heads, names, strict=True) if head != name]
    return "\n".join(table_lines(rows) + legend)


def errors(state: State) -> list[str]:
    """Each distinct reason for an error cell."""
    tallies = (tally for row in state.matrix.values() for tally in row.values())
    return list(dict.fromkeys(tally.examples["error"] for tally in tallies if "error" in tally.examples))


def summary(state: State, invariants: Mapping[str, str]) -> dict[str, object]:
    return {
        "programs": state.programs,
        "seconds": state.seconds,
        "seed": state.seed,
        "toolchains": state.compilers,
        "matrix": labels(state, invariants),
        "findings": [
            finding.model_dump(exclude={"settled", "judged_by"})
            for finding in state.findings
            if finding.confirmed
        ],
        "errors": errors(state),
    }


def write(out: Path, state: State, invariants: Mapping[str, str]) -> None:
    page = render_page(
        Path(__file__).with_name("templates"),
        "report.html.j2",
        state=state,
        invariants=invariants,
        labels=labels(state, invariants),
        errors=errors(state),
    )
    write_atomic(out / REPORT_FILE, page)
