"""Living beside the real AFL++ and libFuzzer."""

import os
import re
import shutil
import signal

from fuzzer.output.afl_stats import PLOT_COLUMNS, read_status
from tests.engine.support import assert_refused, wait_for

AFL_SETTINGS = dict.fromkeys(
    (
        "AFL_NO_UI",
        "AFL_QUIET",
        "AFL_NO_AFFINITY",
        "AFL_SKIP_CPUFREQ",
        "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES",
    ),
    "1",
)


def names(workdir, instance):
    folder = workdir.folder / "out" / instance / "queue"
    return os.listdir(folder) if folder.is_dir() else []


def test_afl_whatsup_and_afl_plot_read_our_output(workdir):
    program = workdir.folder / '$(touch evaluated)"`touch evaluated`'
    shutil.copy(workdir.builds.behaviours("harness"), program)
    workdir.seed(crash=b"BUG!")
    workdir.behaviours("dawdles")
    with workdir.campaign(program=str(program)) as campaign:
        wait_for(lambda: workdir.stats()["run_time"] != "0", "a second to pass")
        whatsup = workdir.call(["afl-whatsup", "out"], check=True)
        campaign.terminate()
        campaign.wait()
    assert [line for line in whatsup.stderr.splitlines() if not line.startswith("tput: ")] == []
    assert re.search(r"Fuzzers alive : 1\b", whatsup.stdout) and re.search(
        r"Crashes saved : [1-9]", whatsup.stdout
    )

    plot = workdir.call(["afl-plot", "out/default", "plot"], check=True)
    assert "rror" not in plot.stderr
    assert (workdir.folder / "plot/edges.png").read_bytes().startswith(b"\x89PNG")
    assert not (workdir.folder / "evaluated").exists()


def test_finds_pass_both_ways_with_a_live_afl_fuzz(workdir):
    workdir.behaviours("", **AFL_SETTINGS)
    (workdir.folder / "ours").mkdir()
    (workdir.folder / "ours/word").write_bytes(b"sesame!?")
    workdir.seed(word=b"peerword")
    afl = ["afl-fuzz", "-S", "afl", "-i", "seeds", "-o", "out", "--", workdir.builds.afl()]
    with workdir.running(["sh", "-c", 'exec "$@" > afl.log', "-", *afl], signal.SIGTERM) as theirs:
        wait_for(
            lambda: len(names(workdir, "afl")) > 3 or theirs.poll() is not None, "AFL++ to find something"
        )
        assert theirs.poll() is None, (workdir.folder / "afl.log").read_text()
        assert_refused(workdir.run("-S", "afl", inputs="-", program=workdir.builds.steps()), "another fuzzer")
        with workdir.running(workdir.command("-M", "main", inputs="ours", program=workdir.builds.steps())):
            wait_for(lambda: any("sync:main" in name for name in names(workdir, "afl")), "AFL++ to import")
            wait_for(lambda: any("sync:afl,src:" in name for name in names(workdir, "main")), "us to import")
            status = read_status(workdir.folder / "out")["instances"]
    assert [(row["fuzzer"], row["running"]) for row in status] == [("afl++", True), ("frontier-fuzzer", True)]
    assert b"sesame!?" in workdir.saved("queue", "afl") and b"peerword" in workdir.saved("queue", "main")
    header = (workdir.folder / "out/afl/plot_data").read_text().splitlines()[0]
    assert header == "# " + ", ".join(PLOT_COLUMNS)

    # Its folder serves as seeds, and can be resumed in place.
    (workdir.folder / "out").rename(workdir.folder / "theirs")
    shutil.rmtree(workdir.folder / "theirs/main")
    workdir.fuzz("-E", 0, inputs="theirs", program=workdir.builds.steps())
    shutil.copytree(workdir.folder / "theirs/afl", workdir.folder / "out/afl")
    theirs = workdir.saved("queue", "afl")
    assert set(workdir.saved("queue")) == set(theirs)
    workdir.fuzz("-E", 1000, "-S", "afl", inputs="-", program=workdir.builds.steps())
    assert workdir.saved("queue", "afl")[: len(theirs)] == theirs


def test_a_libfuzzer_corpus_serves_as_seeds(workdir):
    workdir.behaviours("harmless")
    workdir.call([workdir.builds.libfuzzer(), "-runs=2000", "-seed=1", "seeds"], check=True)
    corpus = {path.read_bytes() for path in workdir.seeds.iterdir()}
    assert len(corpus) > 1
    workdir.fuzz("-E", 0)
    assert set(workdir.saved("queue")) == corpus
