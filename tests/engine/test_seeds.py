"""Seeds of every shape."""

import os

import pytest

from fuzzer.corpus.files import list_seeds
from tests.engine.support import KINDS, assert_refused


@pytest.mark.parametrize("style", KINDS)
def test_every_seed_crashes(workdir, style):
    workdir.seed(hello=b"BUG!", other=b"BUG!!")
    done = workdir.run(style=style)
    assert done.returncode == 2
    assert "all 2 seeds crash the target; run `" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("style", KINDS)
def test_one_seed_crashes_and_the_rest_are_odd(workdir, style):
    workdir.seed(crash=b"BUG!", empty=b"", large=b"x" * (2**20 + 1))
    (workdir.seeds / "sub/folder").mkdir(parents=True)
    (workdir.seeds / "sub/folder" / os.fsdecode(b"\x1b[2J $(x)\n\xff" + b"n" * 200)).write_bytes(b"deep")
    (workdir.seeds / "dangling").symlink_to("nowhere")
    (workdir.seeds / "circle").symlink_to(".")
    os.mkfifo(workdir.seeds / "pipe")
    summary = workdir.fuzz("-E", 300, style=style)
    assert summary["executions"] >= 300
    assert workdir.saved("crashes")[0] == b"BUG!"
    assert {b"", b"deep", b"hello", b"x" * 2**20} <= set(workdir.saved("queue"))
    for words in ("1 of 5 seeds crash", "dangling link", "not a regular file", "cut to 1048576 bytes"):
        assert words in summary["said"]
    assert all(name.isascii() and name.isprintable() for name in os.listdir(workdir.instance / "queue"))


@pytest.mark.parametrize("style", KINDS)
def test_no_seeds(workdir, style):
    (workdir.seeds / "hello").unlink()
    assert "holds no seeds" in workdir.find_crash(style=style)["said"]


def test_no_seeds_and_a_target_that_always_crashes(workdir):
    (workdir.seeds / "hello").unlink()
    workdir.behaviours("always")
    assert workdir.fuzz("-E", 100)["bugs"][0]["title"].startswith("abort")


def test_every_seed_hangs(workdir):
    workdir.behaviours("hangs")
    workdir.seed(hello=b"HANG")
    assert_refused(workdir.run("-t", 50), "take over 50 ms", "raise -t")


def test_inputs_for_which_the_harness_returns_minus_one_stay_out(workdir):
    workdir.behaviours("rejects")
    workdir.fuzz("-E", 50000)
    assert workdir.saved("queue") and all(data.startswith(b"h") for data in workdir.saved("queue"))


def test_a_harness_that_rejects_every_seed_is_fuzzed_all_the_same(workdir):
    workdir.behaviours("rejects")
    workdir.seed(hello=b"other")
    workdir.fuzz("-E", 50000)
    assert any(data.startswith(b"h") for data in workdir.saved("queue"))


def test_an_output_folder_among_the_seeds_is_not_read_as_seeds(tmp_path):
    (tmp_path / "out/default").mkdir(parents=True)
    for name in ("seed", ".hidden", "out/default/plot_data"):
        (tmp_path / name).touch()
    listing = list_seeds(tmp_path, leave_out=tmp_path / "out")
    assert [file.path for file in listing.files] == [str(tmp_path / "seed")]
    assert listing.skipped == [f"{tmp_path / '.hidden'} (hidden)"]
