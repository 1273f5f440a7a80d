"""Installing Gitea, Kinto and Schemathesis, and starting the two servers on fresh data.

A server starts only inside a network namespace that holds nothing but loopback: fuzzed URLs make it call out.
"""

import base64
import contextlib
import os
import pwd
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx

TOOLS = Path(__file__).resolve().parents[2] / ".tools" / "rest"
GITEA = TOOLS / "gitea" / "bin"
PYTHON = TOOLS / "python" / "bin"
USER, PASSWORD = "tester", "benchmark-only-password"

GITEA_CONFIG = """\
RUN_MODE = prod
WORK_PATH = {data}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = 3000
ROOT_URL = http://127.0.0.1:3000/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {data}/gitea.db
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
DISABLE_WEBHOOKS = true
[repository]
DISABLE_MIGRATIONS = true
[mirror]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
MODE = console
LEVEL = Error
"""


@dataclass(frozen=True)
class Server:
    target: str
    spec: str
    authorization: str


def _from_conda_forge(prefix: Path, *packages: str) -> None:
    subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages], check=True)


def install() -> None:
    if not (GITEA / "gitea").exists():
        _from_conda_forge(GITEA.parent, "gitea=1.25.5")
    if not (PYTHON / "schemathesis").exists():
        # Kinto runs as `nobody`, who cannot start a Python in root's home folder, such as pyenv's.
        _from_conda_forge(PYTHON.parent, "python=3.11", "pip")
        subprocess.run([PYTHON / "pip", "install", "-q", "kinto==26.5.0", "schemathesis==4.32.5"], check=True)


def isolated(command: list[str]) -> list[str]:
    """`command` in new network and process namespaces, so that nothing it starts gets out or outlives it."""
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]


@contextlib.contextmanager
def _as_nobody(programs: Path, log: Path) -> Iterator[tuple[Path, Callable[..., subprocess.Popen[str]]]]:
    """A fresh data folder in memory, and a function that starts programs in it as `nobody`."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to start a server outside an empty network namespace")
    nobody = pwd.getpwnam("nobody")
    started: list[subprocess.Popen[str]] = []
    with (
        tempfile.TemporaryDirectory(prefix="rest-benchmark-", dir="/dev/shm") as data,
        log.open("w") as output,
    ):
        os.chown(data, nobody.pw_uid, nobody.pw_gid)

        def start(*command: str, capture: bool = False) -> subprocess.Popen[str]:
            process = subprocess.Popen(
                command,
                cwd=data,
                env={"HOME": data, "USER": "nobody", "PATH": f"{programs}:/usr/bin:/bin"},
                user=nobody.pw_uid,
                group=nobody.pw_gid,
                extra_groups=[],
                stdout=subprocess.PIPE if capture else output,
                stderr=output,
                text=True,
                start_new_session=True,
            )
            started.append(process)
            return process

        try:
            yield Path(data), start
        finally:
            for process in started:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()


def _finish(process: subprocess.Popen[str]) -> str:
    output, _ = process.communicate()
    if process.returncode:
        sys.exit(f"{process.args!r} failed; see the server's log")
    return output or ""


def _wait_for(url: str) -> None:
    for _ in range(300):
        with contextlib.suppress(httpx.TransportError):
            if httpx.get(url, trust_env=False).is_success:
                return
        time.sleep(0.2)
    sys.exit(f"{url} did not come up; see the server's log")


@contextlib.contextmanager
def gitea(log: Path) -> Iterator[Server]:
    """An empty Gitea with one administrator."""
    with _as_nobody(GITEA, log) as (data, start):
        config = data / "app.ini"
        config.write_text(GITEA_CONFIG.format(data=data))
        os.chown(config, data.stat().st_uid, data.stat().st_gid)
        program = ("gitea", "--config", str(config), "--work-path", str(data))
        _finish(start(*program, "migrate"))
        account = ("--username", USER, "--password", PASSWORD, "--email", "tester@example.com")
        _finish(start(*program, "admin", "user", "create", "--admin", *account))
        token = ("generate-access-token", "--username", USER, "--scopes", "all", "--raw")
        secret = _finish(start(*program, "admin", "user", *token, capture=True)).split()[-1]
        start(*program, "web")
        spec = "http://127.0.0.1:3000/swagger.v1.json"
        _wait_for(spec)
        yield Server("http://127.0.0.1:3000/api/v1", spec, f"token {secret}")


@contextlib.contextmanager
def kinto(log: Path) -> Iterator[Server]:
    """An empty Kinto in memory, as `kinto init` sets it up, with its `admin` account."""
    with _as_nobody(PYTHON, log) as (data, start):
        ini = ("--ini", str(data / "kinto.ini"))
        _finish(start("kinto", "init", *ini, "--backend", "memory", "--cache-backend", "memory"))
        start("kinto", "start", *ini, "--port", "8888")
        target = "http://127.0.0.1:8888/v1"
        _wait_for(f"{target}/")
        account = {"data": {"password": PASSWORD}}
        httpx.put(f"{target}/accounts/admin", json=account, trust_env=False).raise_for_status()
        yield Server(
            target, f"{target}/__api__", "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
        )


SERVERS = {"gitea": gitea, "kinto": kinto}
