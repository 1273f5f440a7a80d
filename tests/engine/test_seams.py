"""A new domain of feedback, a new stage and a new extension each work with no change to the engine."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzzer.corpus.cmin import minimize_corpus
from fuzzer.corpus.files import list_seeds
from fuzzer.engine.campaign.dedup import Deduplicator
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import NoveltyKey, Origin
from fuzzer.engine.settings import Settings
from fuzzer.engine.stages import CorpusStage
from fuzzer.engine.stages.trim import trim
from fuzzer.engine.state import FuzzerState
from fuzzer.output.layout import FindingKind
from fuzzer.target.command import Target
from fuzzer.target.coverage import open_executor
from fuzzer.target.features import BRANCH_DISTANCES, HIT_COUNTS, Domain, Features
from fuzzer.target.observers import hit_counts
from tests.quality.support import build, harness, write_seed

LETTERS, GAP = Domain("capital letters"), Domain("distance from 100 bytes", minimized=True)
BODY = """
  static volatile int sink;
  if (size && data[0] == 'a') sink = 1;
  if (size && data[0] == 'b') sink += 2;
  if (size && data[0] == 'Z') sink *= 3;
  uint64_t hash = 0;
  if (size == 12) for (int at = 0; at < 12; at++) hash = (hash ^ data[at]) * 0x100000001b3;
  if (hash == %#x) abort();
"""
PASSWORD, wanted = b"open, sesame", 0
for byte in PASSWORD:
    wanted = (wanted ^ byte) * 0x100000001B3 % 2**64


def letters(executor, data):
    return Features.of(LETTERS, {byte: 0 for byte in data if chr(byte).isupper()})


def gap(executor, data):
    return Features.of(GAP, {0: abs(len(data) - 100)})


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return Target((str(build(tmp_path_factory.mktemp("seams"), harness(BODY % wanted))),))


@pytest.fixture
def state(target, tmp_path):
    with open_executor(target) as executor:
        yield FuzzerState(Settings(target, tmp_path), executor, tmp_path, 1, lambda message: None)


@pytest.mark.parametrize(
    ("observers", "data", "trimmed"),
    [
        ([hit_counts], b"a" + b"." * 30 + b"X", True),
        ([hit_counts, letters], b"Z" + b"." * 31, True),
        ([hit_counts, letters], b"a" + b"." * 30 + b"X", False),
        ([hit_counts, gap], b"a" + b"." * 31, False),
    ],
)
def test_trimming_keeps_the_new_features_of_every_domain(state, observers, data, trimmed):
    state.evaluator.observers = observers
    state.try_input(data, Origin("test"))
    [entry] = state.corpus.entries
    assert len(entry.new_features) == len(observers)
    trim(state, entry)
    assert (len(entry.data) < len(data)) == trimmed and entry.data[:1] == data[:1]


@pytest.mark.parametrize(
    ("observer", "kept", "favoured"),
    [(hit_counts, 1, [True]), (letters, 2, [True, True]), (gap, 3, [True, False, True])],
)
def test_the_corpus_keeps_and_favours_inputs_for_any_domain(state, observer, kept, favoured):
    state.evaluator.observers = [hit_counts] + [observer] * (observer is not hit_counts)
    state.clock.counted = True
    for data in (b"a", b"aX", b"aX..", b"aX."):
        state.executor.runner_seen[: state.executor.counter_count] = 0  # so that every input wakes us
        state.try_input(data, Origin("test"))
    assert [entry.data for entry in state.corpus.entries] == [b"a", b"aX", b"aX.."][:kept]
    assert (state.corpus.weights() >= 1).tolist() == favoured


@pytest.mark.parametrize(
    ("observers", "kept"),
    [
        ([hit_counts], {"a", "b"}),
        ([hit_counts, letters], {"aX", "bY"}),
        ([hit_counts, gap], {"a", "b...."}),
        ([letters, gap], {"aX", "bY", "b...."}),
    ],
)
def test_cmin_keeps_the_features_of_any_domain(target, tmp_path, observers, kept):
    for text in ("a", "b", "aX", "bY", "b.", "b...."):
        (tmp_path / text).write_text(text)
    with open_executor(target) as executor:
        result = minimize_corpus(executor, list_seeds(tmp_path).files, observers)
    assert {file.read().decode() for file in result.kept} == kept


def test_only_the_first_report_of_a_feature_is_new():
    def is_new(domain, values, numbering=0):
        return deduplicator.is_new(NoveltyKey(numbering, [Features.of(domain, values)]))

    deduplicator = Deduplicator()
    assert is_new(HIT_COUNTS, {1: 0, 2: 0}) and not is_new(HIT_COUNTS, {2: 0})
    assert is_new(HIT_COUNTS, {2: 0, 3: 0}) and is_new(HIT_COUNTS, {2: 5})
    assert is_new(HIT_COUNTS, {2: 0}, numbering=1)  # other libraries, so another feature
    assert is_new(LETTERS, {2: 0})
    lowered = [is_new(BRANCH_DISTANCES, {7: distance}) for distance in (2**64 - 1, 9, 9, 12, 8)]
    assert lowered == [True, True, False, False, True]


class PasswordStage(CorpusStage):
    def fuzz(self, entry):
        self.state.executor.run(PASSWORD)
        return self.state.evaluate("password", entry).wins


class Recorder(Extension):
    def __init__(self):
        self.calls = []

    def start(self, campaign):
        self.calls.append("start")
        campaign.extra_stages.append(PasswordStage)

    def on_frontier(self, campaign, snapshot):
        self.calls.append("on_frontier")

    def poll(self, campaign):
        self.calls.append("poll")
        if campaign.stats.saved(FindingKind.CRASH):
            campaign.stop("the extension has seen enough")

    def close(self):
        self.calls.append("close")


def test_a_campaign_runs_in_any_thread_with_an_extension_and_returns_its_result(target, tmp_path):
    write_seed(tmp_path)
    recorder, handler = Recorder(), signal.getsignal(signal.SIGINT)
    settings = Settings(target, tmp_path / "out", tmp_path / "seeds", seconds=60)
    with ThreadPoolExecutor(1) as pool:  # where installing a signal handler would raise
        result = pool.submit(lambda: Campaign(settings, print, [recorder]).run()).result()
    [crash] = result.findings[FindingKind.CRASH]
    assert crash.file.read_bytes() == PASSWORD and crash.file.name.endswith("op:password")
    assert result.stop_reason == "the extension has seen enough" and len(result.bugs) == 1
    assert (recorder.calls[0], *recorder.calls[-2:]) == ("start", "poll", "close")
    assert "on_frontier" in recorder.calls and signal.getsignal(signal.SIGINT) is handler
