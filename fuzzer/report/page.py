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
from fuzzer.findings import formats
from fuzzer.findings.frames import own_frames
from fuzzer.findings.groups import REPLAYS
from fuzzer.findings.triage import triage
from fuzzer.output.afl_stats import read_counts
from fuzzer.output.frontier_file import Blocker, read_branches
from fuzzer.output.layout import Setup, find_instance, instances, read_setup, saved_inputs
from fuzzer.output.request_log import read_requests
from fuzzer.report import charts
from fuzzer.report.listing import list_sources
from fuzzer.target.coverage import LineCount, count_lines, covered_edges, open_executor
from fuzzer.target.sources import Sources

_SHOWN_BLOCKERS = 25
_Part = TypeVar("_Part")


def _covered_lines(out: Path, setup: Setup, notify: Notify) -> dict[str, dict[int, LineCount]]:
    queue = [path for instance in instances(out) for path in saved_inputs(instance / "queue")]
    with open_executor(setup.target, setup.timeout_ms, setup.other_builds) as executor:
        notify(f"replaying {len(queue):,} queue inputs for their lines")
        return count_lines(executor.graph, covered_edges(executor, (path.read_bytes() for path in queue)))


def _figures(out: Path) -> dict[str, int]:
    """Executions add up over the instances. They share their finds, so the first speaks for the rest."""
    wanted = dict.fromkeys(("run_time", "edges_found", "total_edges", "corpus_count"), 0)
    executions = sum(read_counts(instance).get("execs_done", 0) for instance in instances(out))
    return wanted | read_counts(find_instance(out)) | {"execs_done": executions}


def _source_line(sources: Sources, blocker: Blocker) -> str:
    quoted = sources.quote(blocker.file, blocker.line, 0, 0) or ""
    return "".join(quoted.split(maxsplit=2)[2:])  # less its mark and its number


def render_report(
    out: Path, sources: Sources, notify: Notify, more_builds: Sequence[str] = (), quick: bool = False
) -> str:
    """A section that cannot be made, as when the target is gone, says why; the others are still shown."""
    setup, instance = read_setup(out), find_instance(out)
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
    requests = section("requests", lambda: read_requests(out)) or []
    lines = section("source", lambda: _covered_lines(out, setup, notify)) or {}
    linked = {(blocker.file, blocker.line) for blocker in blockers[:_SHOWN_BLOCKERS]}
    culprits = [bug.failure.culprit for bug in (*result.bugs, *result.exits)] if result else []
    linked |= {(frame.file, frame.line) for frame in culprits if frame}
    listings, anchors = list_sources(lines, sources, linked)
    figures = _figures(out)
    curves = {"Edges covered": "edges_found", "Executions a second": "execs_per_sec"}
    return render_page(
        Path(__file__).with_name("templates"),
        "campaign.html.j2",
        name=os.path.basename(setup.target.argv[0]),
        command=shlex.join(setup.target.argv),
        instance=instance.name,
        instance_count=len(instances(out)),
        figures=figures,
        duration=str(timedelta(seconds=figures["run_time"])),
        drawn=[
            c
            for title, key in curves.items()
            if (c := charts.chart(title, charts.read_series(instance, key)))
        ],
        result=result,
        blockers=blockers[:_SHOWN_BLOCKERS],
        source_line=functools.partial(_source_line, sources),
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
