"""Living beside the real AFL++ and libFuzzer."""

import os
import re
import shutil
import signal

from fuzzer.engine.campaign.stats import PLOT_COLUMNS
from fuzzer.output.afl_stats import read_status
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


def names(desk, instance):
    folder = desk.folder / "out" / instance / "queue"
    return os.listdir(folder) if folder.is_dir() else []


def test_afl_whatsup_and_afl_plot_read_our_output(desk):
    program = desk.folder / '$(touch evaluated)"`touch evaluated`'
    shutil.copy(desk.builds.habits("harness"), program)
    desk.seed(crash=b"BUG!")
    desk.habits("dawdles")
    with desk.campaign(program=str(program)) as campaign:
        wait_for(lambda: desk.stats()["run_time"] != "0", "a second to pass")
        whatsup = desk.call(["afl-whatsup", "out"], check=True)
        campaign.terminate()
        campaign.wait()
    assert [line for line in whatsup.stderr.splitlines() if not line.startswith("tput: ")] == []
    assert re.search(r"Fuzzers alive : 1\b", whatsup.stdout) and re.search(
        r"Crashes saved : [1-9]", whatsup.stdout
    )

    plot = desk.call(["afl-plot", "out/default", "plot"], check=True)
    assert "rror" not in plot.stderr
    assert (desk.folder / "plot/edges.png").read_bytes().startswith(b"\x89PNG")
    assert not (desk.folder / "evaluated").exists()


def test_finds_pass_both_ways_with_a_live_afl_fuzz(desk):
    desk.habits("", **AFL_SETTINGS)
    (desk.folder / "ours").mkdir()
    (desk.folder / "ours/word").write_bytes(b"sesame!?")
    desk.seed(word=b"peerword")
    afl = ["afl-fuzz", "-S", "afl", "-i", "seeds", "-o", "out", "--", desk.builds.afl()]
    with desk.running(["sh", "-c", 'exec "$@" > afl.log', "-", *afl], signal.SIGTERM) as theirs:
        wait_for(lambda: len(names(desk, "afl")) > 3 or theirs.poll() is not None, "AFL++ to find something")
        assert theirs.poll() is None, (desk.folder / "afl.log").read_text()
        assert_refused(desk.run("-S", "afl", inputs="-", program=desk.builds.steps()), "another fuzzer")
        with desk.running(desk.command("-M", "main", inputs="ours", program=desk.builds.steps())):
            wait_for(lambda: any("sync:main" in name for name in names(desk, "afl")), "AFL++ to import")
            wait_for(lambda: any("sync:afl,src:" in name for name in names(desk, "main")), "us to import")
            status = read_status(desk.folder / "out")["instances"]
    assert [(row["fuzzer"], row["running"]) for row in status] == [("afl++", True), ("frontier-fuzzer", True)]
    assert b"sesame!?" in desk.saved("queue", "afl") and b"peerword" in desk.saved("queue", "main")
    header = (desk.folder / "out/afl/plot_data").read_text().splitlines()[0]
    assert header == "# " + ", ".join(PLOT_COLUMNS)

    # Its folder serves as seeds, and can be resumed in place.
    (desk.folder / "out").rename(desk.folder / "theirs")
    shutil.rmtree(desk.folder / "theirs/main")
    desk.fuzz("-E", 0, inputs="theirs", program=desk.builds.steps())
    shutil.copytree(desk.folder / "theirs/afl", desk.folder / "out/afl")
    theirs = desk.saved("queue", "afl")
    assert set(desk.saved("queue")) == set(theirs)
    desk.fuzz("-E", 1000, "-S", "afl", inputs="-", program=desk.builds.steps())
    assert desk.saved("queue", "afl")[: len(theirs)] == theirs


def test_a_libfuzzer_corpus_serves_as_seeds(desk):
    desk.habits("harmless")
    desk.call([desk.builds.libfuzzer(), "-runs=2000", "-seed=1", "seeds"], check=True)
    corpus = {path.read_bytes() for path in desk.seeds.iterdir()}
    assert len(corpus) > 1
    desk.fuzz("-E", 0)
    assert set(desk.saved("queue")) == corpus
