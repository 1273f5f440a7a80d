"""Machines for a Ray cluster: each has its own network, processes, name and folders, and no route out."""

import contextlib
import json
import subprocess
import sys

import psutil

from tests.bridge.mock_model import clean_environ
from tests.engine.support import wait_for

HEAD = "10.77.0.1:6379"
# Ray's defaults take about a minute to give a node up.
_HEALTH = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 3000,
    "health_check_failure_threshold": 3,
}
_RAY = """
from fuzzer.cluster.connection import without_api_server
from ray.scripts.scripts import main
with without_api_server():
    main()
"""


def commands_under(parent):
    found = {}
    for process in parent.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found[process] = " ".join(process.cmdline())
    return found


def _hold(*command):
    """Namespaces last as long as their `cat`, and so never outlive the test."""
    process = subprocess.Popen([*command, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    process.stdin.write(b"\n")
    assert process.stdout.read(1), "cannot make namespaces"
    return process


def _enter(pid, *namespaces):
    return ["nsenter", "-t", str(pid), "--preserve-credentials", "-U", "-n", *namespaces]


def _script(prefix, text, *arguments):
    subprocess.run([*prefix, "sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; {text}", "-", *arguments], check=True)


class Host:
    def __init__(self, network, name, number):
        own = ("--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
        self._holder = _hold(*network.enter, "unshare", *own)
        [self.init] = psutil.Process(self._holder.pid).children()
        self._network, self._channel, self.address = network, f"to{number}", f"10.77.0.{number}"
        self.enter = [*_enter(self.init.pid, "-m", "-u", "-p"), "env", "-C"]
        self.environment = clean_environ(network.folder) | {
            "RAY_TMPDIR": "/mnt",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": "made-up-for-the-tests",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        _script(
            network.enter,
            f"ip link add {self._channel} type veth peer name eth0 netns {self.init.pid};"
            f"ip link set {self._channel} master switch up",
        )
        _script(
            [*self.enter, "/"],
            f"ip link set lo up; ip address add {self.address}/24 dev eth0; ip link set eth0 up;"
            f"hostname {name}; mount -t tmpfs none /mnt; mount -t tmpfs none /dev/shm",
        )

    def start_ray(self, *flags):
        flags += ("--node-ip-address", self.address, "--object-store-memory", str(100 << 20), "--num-gpus=0")
        # Its daemons would hold a pipe open.
        with open(self._network.folder / f"ray-{self.address}.log", "w+") as log:
            command = [*self.enter, "/", sys.executable, "-c", _RAY, "start", *flags]
            code = subprocess.run(command, env=self.environment, stdout=log, stderr=log).returncode
            log.seek(0)
            assert code == 0, log.read()

    def fuzzer(self, *arguments):
        """Starts the command in the test's folder; `said` is the file that takes its standard error."""
        folder = self._network.folder
        with open(said := folder / "said", "w") as stderr:
            command = [*self.enter, folder, sys.executable, "-m", "fuzzer", *map(str, arguments)]
            process = subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, stderr=stderr)
        process.said = said
        process.inner = wait_for(psutil.Process(process.pid).children, "the command to start")[0]
        return process

    def result(self, *arguments):
        process = self.fuzzer(*arguments)
        printed = process.communicate()[0]
        assert process.returncode == 0, process.said.read_text()
        return json.loads(printed)

    def path(self, path):
        """One of its files, as seen from here."""
        return self._network.folder.joinpath("/proc", str(self.init.pid), "root", str(path).lstrip("/"))

    def commands(self):
        return list(commands_under(self.init).values())

    def set_link(self, state):
        _script(self._network.enter, f"ip link set {self._channel} {state}")

    def kill(self):
        """The kernel kills all that runs on it, and its folders go."""
        self._holder.communicate()


class Network:
    """A head with no cores. Only the head can see `folder`."""

    def __init__(self, folder):
        self.folder, self._hosts = folder, []
        self._holder = _hold("unshare", "--user", "--map-root-user", "--net")
        self.enter = _enter(self._holder.pid)
        _script(self.enter, "ip link add switch type bridge; ip link set switch up")
        self.head = self._add("head")
        self.head.start_ray(
            "--head", "--num-cpus=0", "--include-dashboard=false", "--system-config", json.dumps(_HEALTH)
        )

    def _add(self, name):
        self._hosts.append(Host(self, name, len(self._hosts) + 1))
        return self._hosts[-1]

    def node(self, name):
        host = self._add(name)
        _script([*host.enter, "/"], 'mount -t tmpfs none "$1"', self.folder)
        host.environment["FUZZER_CACHE_DIR"] = "/mnt/cache"
        host.start_ray("--address", HEAD, "--num-cpus=1")
        return host

    def close(self):
        for holder in (*(host._holder for host in self._hosts), self._holder):
            if holder.returncode is None:
                holder.communicate()
