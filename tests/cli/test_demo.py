import json
import os
import re

from tests.quality.support import fuzzer


def test_the_demo_compares_the_agent_with_a_control_of_the_same_start_and_length(tmp_path):
    done = fuzzer(tmp_path, "demo", "-V", 3, env=os.environ | {"CFLAGS": "-O0"})  # which builds sooner
    assert done.returncode == 0, done.stderr
    figures = re.search(
        r"Edges: (\S+) at first; after 3 s more, (\S+) without the agent and (\S+) with", done.stdout
    )
    first, control, with_agent = (int(figure.replace(",", "")) for figure in figures.groups())
    assert first > 500

    for folder, edges in (("out-1-control", control), ("out-1", with_agent)):
        [instance] = json.loads(fuzzer(tmp_path, "status", f"fuzzer-demo/{folder}", "--json").stdout)[
            "instances"
        ]
        assert instance["edges"] == edges and instance["seconds"] >= 6
    names = [
        {path.name for path in queue.iterdir()} for queue in tmp_path.glob("fuzzer-demo/out*/default/queue")
    ]
    assert len(set.intersection(*names)) > 50 and names[0] != names[1]
    assert "agent replay" in done.stdout
