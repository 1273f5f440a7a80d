"""--ray local, and what the cluster's flags refuse."""

import ipaddress
import itertools
import json
import os
import re
import subprocess
import sys
from unittest.mock import Mock

import psutil
import pytest

from benchmarks.kills import survivors
from fuzzer.cluster.connection import LOCAL, connected
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.settings import Settings
from fuzzer.output.afl_stats import read_stats
from fuzzer.target.command import Target
from tests.agents.test_mutator import SEALED, Running
from tests.bridge.mock_model import KEY, MockModel, clean_environ, own_network
from tests.cluster.hosts import commands_under
from tests.engine.support import assert_refused, wait_for
from tests.quality.support import PUZZLES, build, campaign, fuzzer, harness, write_seed


def named(parent, words):
    return {process for process, command in commands_under(parent).items() if words in command}


@own_network
def test_a_local_cluster_is_private_asks_once_and_restarts_its_workers(tmp_path):
    build(tmp_path, PUZZLES / "agent_sealed.c")
    with (
        MockModel({"mutator.c": SEALED}) as mock,
        Running(
            tmp_path,
            "--ray",
            "local",
            "-j",
            2,
            "--agent",
            env=mock.environ("mini", tmp_path) | {"WORKDIR": str(tmp_path)},
        ) as running,
    ):
        driver, instance = psutil.Process(running.process.pid), running.out / "default"
        wait_for(lambda: list(instance.glob("queue/*op:mutator-*")), "the mutator's finds", 120)
        listening = [one.laddr.ip for one in psutil.net_connections() if one.status == "LISTEN"]
        assert len(listening) > 4
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening), (
            listening
        )
        assert not named(driver, "dashboard.py")
        [raylet] = named(driver, "raylet/raylet ")
        assert not any(KEY in str(one.environ()) for one in (raylet, *named(raylet, "worker_process")))

        actors = named(driver, "ray::WorkerActor")
        assert len(actors) == 2
        for actor in actors:
            actor.kill()
        executions = int(read_stats(instance)["execs_done"])
        old = named(driver, "worker_process")
        wait_for(
            lambda: len(named(driver, "worker_process") - old) == 2,
            "restarts",
        )
        wait_for(lambda: int(read_stats(instance)["execs_done"]) > executions + 200_000, "more executions")
        summary = running.stop()
    assert [request["attempts"] for request in summary["requests"] if request["state"] == "accepted"] == [1]
    assert len({request["place"] for request in summary["requests"]}) == len(summary["requests"])
    assert not survivors("WORKDIR", str(tmp_path), 20)


@own_network
def test_named_and_shipped_files_travel_and_nothing_leaves_loopback(tmp_path):
    body = """
    FILE *given = fopen(argv[1] + strlen("--config="), "r"), *shipped = fopen("data/table", "r");
    if (!given || !shipped || !dlopen("./data/plugin.so", RTLD_NOW)) return 1;
    char text[16] = "";
    fread(text, 1, 15, fopen(argv[2], "r"));
    if (!strcmp(text, "(())")) abort();"""
    build(tmp_path, f"#include <dlfcn.h>\nint main(int argc, char **argv) {{ {body} }}", flags=["-O1"])
    (tmp_path / "data").mkdir()
    build(tmp_path, "int plugin(void) { return 1; }", flags=["-shared", "-fPIC"], name="data/plugin.so")
    for name in ("my config", "data/table"):
        (tmp_path / name).touch()
    (tmp_path / "g.json").write_text('{"<start>": ["()", "(<start>)"]}')
    write_seed(tmp_path)
    command = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect",
        "-o",
        "connects",
        sys.executable,
        "-m",
        "fuzzer",
    ]
    command += [
        "-i",
        "seeds",
        "-o",
        "out",
        "--ray",
        "local",
        "-j",
        "1",
        "--ship",
        "data",
        "--grammar",
        "g.json",
    ]
    command += [
        "--stop-on-crash",
        "-V",
        "100",
        "--json",
        "--",
        "./target",
        f"--config={tmp_path}/my config",
        "@@",
    ]
    done = subprocess.run(command, cwd=tmp_path, env=clean_environ(tmp_path), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)["bugs"]) == 1
    reached = set(
        re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', (tmp_path / "connects").read_text())
    )
    assert reached and all(ipaddress.ip_address(ip).is_loopback for ip in reached), reached


@own_network
def test_a_failure_on_every_node_ends_the_campaign_with_the_users_own_paths(tmp_path):
    build(tmp_path, harness("abort();"))
    write_seed(tmp_path)
    done = fuzzer(tmp_path, "-i", "seeds", "-o", "out", "--ray", "local", "-j", 2, "--", "./target")
    assert_refused(done, "node ", "all 1 seeds crash the target", f"`{tmp_path}/target seeds/seed`")
    assert len(list(tmp_path.glob("out/default/crashes/id*"))) == 1


@own_network
def test_a_library_that_a_node_cannot_open_is_named(tmp_path):
    build(tmp_path, "int plugin(void) { return 1; }", flags=["-shared", "-fPIC"], name="plugin.so")
    opening = """#include <dlfcn.h>
    int LLVMFuzzerInitialize(int *c, char ***v) {
      return !access("on", R_OK) && !dlopen("./plugin.so", RTLD_NOW);
    }"""
    build(tmp_path, harness("", opening))
    write_seed(tmp_path)
    (tmp_path / "on").touch()
    done = fuzzer(tmp_path, "-i", "seeds", "-o", "out", "--ray", "local", "-j", 1, "--", "./target")
    assert_refused(done, f"{tmp_path}/plugin.so", "--ship")


@own_network
def test_nothing_is_lost_when_replies_are(tmp_path):
    target = build(tmp_path, harness("usleep(2000);"))
    (tmp_path / "seeds").mkdir()
    for number in range(500):
        (tmp_path / "seeds" / str(number)).write_text(f"seed {number}")
    with connected(LOCAL, 1):
        import ray

        from fuzzer.cluster.pool import Cluster, place_actor

        dead = ray.remote(type("Dead", (), {"call": lambda self: None})).remote()
        ray.kill(dead)
        real, losses = place_actor(), itertools.cycle((False, True))

        def lossy(call, chunks):
            reply = real(call, chunks)
            return dead.call.remote() if next(losses) and not call.stop else reply

        settings = Settings(Target((str(target),)), tmp_path / "out", tmp_path / "seeds", executions=0)
        Campaign(settings, Mock(), [Cluster(place=lambda: lossy)]).run()
    # A seed gets into the queue only by a worker's report.
    assert len(list(tmp_path.glob("out/default/queue/*orig:*"))) == 500


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--ray", "head"), "write local, auto, or the head's HOST:PORT"),
        (("--ray", ""), "write local, auto"),
        (("--ray", "ray://head:10001"), "Ray Client is not supported"),
        (("--ray", "local", "--cpu-id", 0), "--cpu-id"),
        (("--ray", "local", "--ship", "missing"), "missing: no such file or folder"),
        (("--ray", "local", "-f", "input", "-j", 2), "cannot share one input file"),
        (("--ship", "."), "add --ray"),
    ],
)
def test_bad_flags_are_refused_before_anything_starts(tmp_path, flags, cause):
    assert_refused(fuzzer(tmp_path, "-i", "seeds", "-o", "out", *flags, "--", "./target"), cause)
    assert not (tmp_path / "out").exists()


@own_network
def test_a_head_that_is_not_there_is_named_at_once(tmp_path):
    done = fuzzer(tmp_path, "-i", "seeds", "-o", "out", "--ray", "127.0.0.1:6379", "--", "./target")
    assert (done.returncode, "127.0.0.1:6379: Connection refused" in done.stderr) == (1, True)


def test_without_the_flag_ray_is_not_imported(tmp_path):
    build(tmp_path, harness(""))
    imports = campaign(tmp_path, "-E", 100, "-j", 2, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})[
        "stderr"
    ]
    assert re.search(r"\| +numpy$", imports, re.MULTILINE)
    assert not re.search(r"\| +ray$", imports, re.MULTILINE)
