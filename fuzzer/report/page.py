"""Gathering a campaign into one HTML page."""

import functools
import os
import shlex
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from fuzzer.base.errors import RunError
from fuzzer.base.html import render_page
from fuzzer.base.text import Notify
from fuzzer.coverage import formats as coverage_formats
from fuzzer.coverage.model import measure
from fuzzer.findings import formats
from fuzzer.findings.frames import own_frames
from fuzzer.findings.groups import REPLAYS
from fuzzer.findings.triage import triage
from fuzzer.output.afl_stats import read_counts
from fuzzer.output.frontier_file import Blocker, missing_graphs, read_branches
from fuzzer.output.layout import by_target, find_instance, instances, read_setup
from fuzzer.output.request_log import read_requests
from fuzzer.report import charts
from fuzzer.report.listing import list_sources
from fuzzer.target.sources import Sources

_SHOWN_BLOCKERS, _SHOWN_GAPS = 25, 20
_Part = TypeVar("_Part")


def _figures(members: Sequence[Path]) -> dict[str, int]:
    """Executions add up over one target's instances. They share their finds, so the first gives the rest."""
    wanted = dict.fromkeys(("run_time", "edges_found", "total_edges", "corpus_count", "bugs"), 0)
    executions = sum(read_counts(instance).get("execs_done", 0) for instance in members)
    return wanted | read_counts(members[0]) | {"execs_done": executions}


def _source_line(sources: Sources, blocker: Blocker) -> str:
    quoted = sources.quote(blocker.file, blocker.line, 0, 0) or ""
    return "".join(quoted.split(maxsplit=2)[2:])  # less its mark and its number


def render_report(
    out: Path, sources: Sources, notify: Notify, more_builds: Sequence[str] = (), quick: bool = False
) -> str:
    """A section that cannot be made, as when the target is gone, says why; the others are still shown."""
    setup, instance, groups = read_setup(out), find_instance(out), by_target(out)
    missing: dict[str, str] = {}

    def section(name: str, make: Callable[[], _Part]) -> _Part | None:
        try:
            return make()
        except RunError as error:
            missing[name] = str(error)
            notify(f"the page lacks its {name}: {error}")
            return None

    result = section("bugs", lambda: triage(out, notify, more_builds, quick))
    blockers = section("frontier", lambda: read_branches(out)) or []
    requests = section("requests", lambda: [one for group in groups for one in read_requests(group[0])]) or []
    coverage = section("source", lambda: measure(out, notify))
    lines = {path: file.marks() for path, file in coverage.files.items()} if coverage else {}
    gaps = coverage.gaps() if coverage else []
    linked = {(blocker.file, blocker.line) for blocker in blockers[:_SHOWN_BLOCKERS]}
    linked |= {(gap.file, gap.cause.place.line) for gap in gaps[:_SHOWN_GAPS] if gap.cause.place}
    culprits = (
        [bug.failure.culprit for bug in (*result.bugs, *result.exits, *result.suspects)] if result else []
    )
    linked |= {(frame.file, frame.line) for frame in culprits if frame}
    listings, anchors = list_sources(lines, sources, linked)
    harnesses = {group[0].name: _figures(group) for group in groups}
    figures = harnesses[instance.name]
    curves = {"Edges covered": (instance, "edges_found"), "Executions a second": (instance, "execs_per_sec")}
    if is_project := len(groups) > 1:
        curves = {f"Edges covered by {group[0].name}": (group[0], "edges_found") for group in groups}
        figures = {key: sum(one[key] for one in harnesses.values()) for key in ("execs_done", "corpus_count")}
        figures["run_time"] = max(one["run_time"] for one in harnesses.values())
    return render_page(
        Path(__file__).with_name("templates"),
        "campaign.html.j2",
        name=os.path.basename(setup.target.cwd if is_project else setup.target.argv[0]),
        harnesses=harnesses if is_project else {},
        coverage=coverage,
        gaps=gaps,
        shown_gaps=_SHOWN_GAPS,
        coverage_formats=coverage_formats,
        command=shlex.join(setup.target.argv),
        instance=instance.name,
        instance_count=len(instances(out)),
        figures=figures,
        duration=str(timedelta(seconds=figures["run_time"])),
        drawn=[
            c for title, series in curves.items() if (c := charts.chart(title, charts.read_series(*series)))
        ],
        result=result,
        blockers=blockers[:_SHOWN_BLOCKERS],
        source_line=functools.partial(_source_line, sources),
        no_graph="" if "frontier" in missing else missing_graphs(out),
        blocker_count=len(blockers),
        requests=requests,
        listings=listings,
        anchors=anchors,
        missing=missing,
        sources=sources,
        replays=REPLAYS,
        charts=charts,
        formats=formats,
        own_frames=own_frames,
        basename=os.path.basename,
    )
