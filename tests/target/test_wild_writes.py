"""A target that overwrites the memory that it shares with the fuzzer ends no campaign, and is a finding."""

import pytest

from fuzzer.mutators.batch import pack, unpack
from fuzzer.target.command import Target
from fuzzer.target.executor import EventKind, Executor, RunStatus
from tests.engine.support import HERE, wait_for

NOTICE = "overwrote the memory that it shares with us"


@pytest.fixture
def scribbler(workdir):
    return workdir.builds.make("scribbler", HERE / "scribbler.c", "-fsanitize=fuzzer")


@pytest.mark.parametrize(
    ("field", "length", "fill"),
    [
        ("protocol", 65536, 0x41),
        ("protocol", 65536, 0),
        ("style", 4, 0xFF),
        ("deaths", 4, 0x41),
        ("module_count", 1, 2),
        ("counter_count", 2, 0x41),
        ("delivery_errno", 4, 0xFF),
        ("snapshot_refusal", 65536, 0xFF),  # and on into the counters
        ("edges[100000]", 9 << 20, 0xFF),  # and on into the distance bounds
    ],
)
def test_the_input_is_saved_and_the_campaign_finds_the_next_bug(workdir, scribbler, field, length, fill):
    workdir.behaviours("", FIELD=field, LENGTH=str(length), FILL=str(fill))
    workdir.seed(wild=b"WILD")
    with workdir.campaign(program=scribbler) as campaign:

        def both_are_saved():
            assert campaign.poll() is None, campaign.stderr.read()
            return {data[:4] for data in workdir.saved("crashes")} == {b"WILD", b"BUG!"}

        wait_for(both_are_saved, "both crashes")
        campaign.terminate()
        assert NOTICE in campaign.communicate()[1]
    assert campaign.returncode == 0
    assert not workdir.saved("hangs") and not workdir.saved("unconfirmed")


def test_the_writer_is_picked_out_of_its_batch(workdir, scribbler):
    workdir.behaviours("", FIELD="protocol", LENGTH="65536", FILL="65")
    # No room for the other bug.
    summary = workdir.find_crash("-s", 1, "-G", 4, "-E", 100_000, program=scribbler)
    assert NOTICE in summary["said"] and not summary["unconfirmed"]
    assert workdir.saved("crashes")[0].startswith(b"WILD")


@pytest.fixture
def executor(scribbler, tmp_path, monkeypatch):
    for name, value in {"FIELD": "protocol", "LENGTH": str(18 << 20), "FILL": "255"}.items():
        monkeypatch.setenv(name, value)
    with Executor(Target((scribbler,)), tmp_path, 64) as executor:
        yield executor


def test_garbage_passes_for_no_coverage_and_hides_no_crash(executor):
    packed = pack([b"hello", b"WILD", b"other"])
    assert executor.run(b"hello") == RunStatus.COMPLETED
    known = executor.runner_seen[:4096].copy()
    executor.take_events()
    executor.run_packed(packed)
    [crash] = executor.take_events()
    assert [*unpack(crash.history), crash.data] == unpack(packed)
    assert (executor.runner_seen[:4096] == known).all()
    assert not executor._failed_counters[EventKind.CRASH].any()
    assert not executor.edges(b"WILD").any()


def test_a_wild_write_during_a_trace_is_a_crash_too(executor):
    executor.comparisons.trace(b"WILD", 1)
    assert [(event.kind, event.data) for event in executor.take_events()] == [(EventKind.CRASH, b"WILD")]


def test_distance_bounds_are_put_back(executor):
    executor.comparisons.bounds[:] = 1 << 40
    assert executor.run(b"WILD") == RunStatus.CRASHED
    assert executor.run(b"BUG!....") == RunStatus.COMPLETED
    assert EventKind.CLOSER in [event.kind for event in executor.take_events()]


def test_a_garbled_module_table_is_not_believed(scribbler, tmp_path, monkeypatch):
    for name, value in {"FIELD": "modules", "LENGTH": "4096", "FILL": "65"}.items():
        monkeypatch.setenv(name, value)
    with Executor(Target((scribbler,)), tmp_path, 64) as executor:
        before = executor.edges(b"hello").copy()
        executor.run(b"WILD")
        executor.server.c.lost = True
        assert not executor.refresh() and executor.server.module_paths() == [scribbler]
        assert before.any() and (executor.edges(b"hello") == before).all()
