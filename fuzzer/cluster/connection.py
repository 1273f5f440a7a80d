"""Joining a Ray cluster, or starting a private one on this machine."""

import contextlib
import logging
import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Iterator
from unittest import mock

from fuzzer.base.environment import without_keys
from fuzzer.base.errors import RunError, UsageError

LOCAL = "local"
_CONNECT_S = 5.0
_OBJECT_STORE_BYTES = 256 << 20  # what does not fit is spilled to disk
_SOCKET_ROOM = 32  # Ray's socket names add some 70 characters to its folder, and Linux allows 107
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}


def _check_address(address: str) -> None:
    """Ray itself would retry for minutes."""
    if "://" in address:
        raise UsageError(
            f"--ray {address}: Ray Client is not supported; run on a node of the cluster, with --ray auto"
        )
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"--ray {address}: write local, auto, or the head's HOST:PORT")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RunError(f"--ray {address}: {cause}; check that `ray start --head` runs there") from None


def without_api_server() -> contextlib.AbstractContextManager[object]:
    """Even with the dashboard and usage reporting off, that server probes clouds' metadata addresses."""
    from ray._private.node import Node

    return mock.patch.object(Node, "start_api_server")


def _start_local(cores: int | None, stack: contextlib.ExitStack) -> None:
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, 0 means: listen on loopback alone
        # Loopback is open to the machine's other users too.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with mock.patch.dict(os.environ, without_keys(os.environ) | private, clear=True):
        import ray  # it reads the variables as it loads

        parent = None if len(tempfile.gettempdir()) < _SOCKET_ROOM - len("/ray-12345678") else "/tmp"
        folder = tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True)
        with without_api_server():
            ray.init(
                LOCAL,
                num_cpus=cores or len(os.sched_getaffinity(0)),
                num_gpus=0,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                _temp_dir=stack.enter_context(folder),
            )


def _join(address: str) -> None:
    if address != "auto":
        _check_address(address)
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise RunError(
            f"--ray {address}: {str(error).strip()}\n"
            "This machine must be a node of the cluster: ray start --address HOST:PORT --num-cpus 0"
        ) from None


@contextlib.contextmanager
def connected(address: str, workers: int | None) -> Iterator[int]:
    """Yields `workers`, or if that is None, the number of cores that the cluster has now."""
    with mock.patch.dict(os.environ, _QUIET), contextlib.ExitStack() as stack:
        handler = signal.getsignal(signal.SIGTERM)
        _start_local(workers, stack) if address == LOCAL else _join(address)
        import ray

        # Ray tells of each death on standard output, which is for results. The commands say what matters.
        stack.enter_context(
            mock.patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None, create=True)
        )
        stack.callback(signal.signal, signal.SIGTERM, handler)
        stack.callback(ray.shutdown)
        if not (workers := workers or int(ray.cluster_resources().get("CPU", 0))):
            raise UsageError(f"--ray {address}: the cluster has no cores yet; give -j N to wait for them")
        yield workers
