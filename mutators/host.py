"""One plugin in a sandboxed process of its own, which fills batches through shared memory.

The plugin shares that process with the host's code, so nothing that comes back is trusted: each batch is
copied out of shared memory first and checked after.
"""

import contextlib
import enum
import fcntl
import mmap
import os
import select
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, Self

import numpy as np

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.process import describe_exit, has_exited, kill_group, spawn_long_lived
from fuzzer.base.sandbox import Sandbox
from fuzzer.mutators.abi import Operands
from fuzzer.mutators.batch import LENGTH
from fuzzer.mutators.host_build import host_program

BATCH_BYTES = 4 << 20
MAX_RECORDS = 1 << 16
MAX_OPERANDS = 64
MAX_OPERAND_BYTES = 4096
_HINT_BYTES = 64 << 10  # more than an `ff_hints` takes

# These mirror host_program/host.h.
_REQUEST = struct.Struct("=9Q")
_REPLY = struct.Struct("=4Q")
_GREETING = struct.Struct("=3Q")
_OPERAND_HEAD = struct.Struct("=3I")
_MUTATE, _REPAIR = 1, 2
_EXIT_EXPLAINED = 86

_SLICE_S = 0.05
_START_TIMEOUT_FACTOR = 3
_EXIT_GRACE_S = 0.5
_STDERR_BYTES = 4000
_FILE_MB = 16
_RUNTIME_MB = 64
_U64_MAX = (1 << 64) - 1
_CORRUPT = "corrupted its host's reply; look for a write through a stray pointer"


class Abi(enum.Enum):
    FRONTIER = 1
    LIBFUZZER = 2
    AFL = 3


class PluginError(RunError):
    """The plugin failed, and its process is gone. `cause` and `stderr` may hold the plugin's own text."""

    def __init__(self, cause: str, stderr: str = "") -> None:
        super().__init__(cause, stderr)
        self.cause = cause
        self.stderr = stderr

    def __str__(self) -> str:
        return f"the mutator {self.cause}" + (f"\nIts last output:\n{self.stderr}" if self.stderr else "")


class PluginHost:
    """A loaded plugin; any thread may use it. After one PluginError, every call raises it again.

    `timeout_s` bounds one call of the plugin. `slice_s` ends a slow plugin's batch early; with None, no clock
    decides what a batch holds unless it takes `timeout_s` in all.
    """

    def __init__(
        self,
        library: Path,
        sandbox: Sandbox,
        max_size: int,
        *,
        timeout_s: float = 3.0,
        slice_s: float | None = _SLICE_S,
        memory_mb: int = 512,
    ) -> None:
        if not 0 < max_size < 1 << 31:
            raise UsageError(f"mutators need a largest input of 1 byte to 2 GiB, not {max_size} bytes")
        if not library.is_file():
            raise UsageError(f"{library}: " + ("not a file" if library.exists() else "no such file"))
        self.calls = 0
        self._max_size = max_size
        self._timeout_s = timeout_s
        self._slice_s = slice_s
        self._lock = threading.Lock()
        self._error: PluginError | None = None
        self._stderr = b""
        operand_bytes = MAX_OPERANDS * (_OPERAND_HEAD.size + 2 * MAX_OPERAND_BYTES)
        self._input_bytes = _whole_pages(BATCH_BYTES + 2 * max_size + operand_bytes + _HINT_BYTES)
        self._packed_offset = self._input_bytes + MAX_RECORDS * LENGTH.size
        self._start(host_program(sandbox), library.resolve(), sandbox, memory_mb)
        try:
            abi, has_mutate, has_repair = self._receive(_GREETING, _START_TIMEOUT_FACTOR * timeout_s, "load")
            if abi not in [known.value for known in Abi]:
                self._fail(_CORRUPT)
        except BaseException:
            self._stop()
            raise
        self.abi = Abi(abi)
        self.has_mutate = bool(has_mutate)
        self.has_repair = bool(has_repair)

    def mutate(
        self,
        seed: bytes,
        count: int,
        rng_seed: int,
        operands: Sequence[Operands] = (),
        other: bytes = b"",
        hints: bytes = b"",
    ) -> bytes:
        """A packed batch of at most `count` mutants of `seed`, each of 1 to `max_size` bytes.

        `hints` are tokens and compared values for LLVMFuzzerMutate, as native/fuzzer_mutate.h lays them out.
        """
        seed, other, operands = seed[: self._max_size], other[: self._max_size], operands[:MAX_OPERANDS]
        payload = b"".join([seed, other, *map(_encode, operands), hints])
        sizes = (len(seed), len(other), len(operands), len(hints))
        parts: list[bytes] = []
        with self._lock:
            self._check_open()
            deadline = time.monotonic() + self._timeout_s
            calls = 0
            while self.has_mutate and calls < count and sum(map(len, parts)) < BATCH_BYTES:
                packed, made, _ = self._exchange(_MUTATE, rng_seed, calls, count - calls, payload, sizes)
                parts.append(packed)
                calls += made
                if self._slice_s is not None or time.monotonic() > deadline:
                    break
        return b"".join(parts)

    def repair(self, packed: bytes, rng_seed: int = 0) -> bytes:
        """Each input of a packed batch after the plugin's repair, in order.

        An input that the plugin declines comes back as it was, except that AFL++'s ABI drops it. So are the
        inputs dropped that a slow plugin has not reached in `timeout_s`.
        """
        parts: list[bytes] = []
        with self._lock:
            self._check_open()
            if not self.has_repair:
                return packed
            deadline = time.monotonic() + self._timeout_s
            calls = offset = 0
            while offset < len(packed):
                window = packed[offset : offset + self._input_bytes]
                sizes = (len(window), 0, 0, 0)
                repaired, made, consumed = self._exchange(
                    _REPAIR, rng_seed, calls, len(window), window, sizes
                )
                parts.append(repaired)
                calls += made
                offset += consumed
                if time.monotonic() > deadline:
                    break
        return b"".join(parts)

    def close(self) -> None:
        with self._lock:
            if self._shared.closed:
                return
            with contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
            self._await_exit()
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, program: Path, library: Path, sandbox: Sandbox, memory_mb: int) -> None:
        total_bytes = _whole_pages(self._packed_offset + BATCH_BYTES + LENGTH.size + self._max_size)
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            memory = os.memfd_create("mutator-batches", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            theirs.callback(os.close, memory)
            os.ftruncate(memory, total_bytes)
            # Were the file to shrink, reading our own mapping would end this process with SIGBUS.
            fcntl.fcntl(
                memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
            )
            self._shared = ours.enter_context(mmap.mmap(memory, total_bytes))
            self._channel, far_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            ours.enter_context(self._channel).setblocking(False)
            descriptors = (theirs.enter_context(far_end).fileno(), memory)
            numbers = [*descriptors, self._input_bytes, total_bytes - self._input_bytes, self._max_size]
            numbers += [BATCH_BYTES, MAX_RECORDS, MAX_OPERANDS, memory_mb << 20, int(sandbox.enabled)]
            command = sandbox.command(
                [program, library, *map(str, numbers)],
                read=[library],
                memory_mb=2 * memory_mb + ((total_bytes + self._max_size) >> 20) + _RUNTIME_MB,
                file_mb=_FILE_MB,
            )
            self._child = spawn_long_lived(
                lambda: subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
            )
            assert self._child.stdout is not None
            self._output = ours.enter_context(self._child.stdout).fileno()
            self._resources = ours.pop_all()
        self._events = select.poll()
        self._events.register(self._channel, select.POLLIN)
        self._events.register(self._output, select.POLLIN)

    def _check_open(self) -> None:
        if self._error:
            raise PluginError(self._error.cause, self._error.stderr)
        if self._shared.closed:
            raise PluginError("is closed")

    def _exchange(
        self, action: int, rng_seed: int, first_call: int, count: int, payload: bytes, sizes: Sequence[int]
    ) -> tuple[bytes, int, int]:
        """One request. Returns the packed batch, the calls made and the bytes of input that repair took."""
        self._shared[: len(payload)] = payload
        slice_s = self._slice_s or _SLICE_S
        request = _REQUEST.pack(action, rng_seed & _U64_MAX, first_call, count, int(slice_s * 1e9), *sizes)
        # An AFL++ mutator starts up inside its first call.
        starting = self.abi is Abi.AFL and not self.calls
        timeout_s = self._timeout_s * (_START_TIMEOUT_FACTOR if starting else 1) + slice_s
        try:
            with contextlib.suppress(OSError):  # A dead host is explained below.
                self._channel.send(request, socket.MSG_NOSIGNAL)
            task = "return from mutate" if action == _MUTATE else "return from repair"
            calls, records, packed_bytes, consumed = self._receive(_REPLY, timeout_s, task)
        except BaseException:
            self._stop()  # After Ctrl-C, a late reply would be taken for the next one.
            raise
        if action == _REPAIR and not 0 < consumed <= len(payload):
            self._fail("was handed a batch that ends inside a record, or " + _CORRUPT)
        if not (0 < calls <= count and records <= min(calls, MAX_RECORDS)):
            self._fail(_CORRUPT)
        lengths = self._shared[self._input_bytes : self._input_bytes + records * LENGTH.size]
        packed = self._shared[
            self._packed_offset : min(self._packed_offset + packed_bytes, len(self._shared))
        ]
        if not _well_formed(packed, lengths, int(action == _MUTATE), self._max_size):
            self._fail(_CORRUPT)
        self.calls += calls
        return packed, calls, consumed

    def _receive(self, layout: struct.Struct, timeout_s: float, task: str) -> tuple[int, ...]:
        deadline = time.monotonic() + timeout_s
        while True:
            left_s = deadline - time.monotonic()
            ready = dict(self._events.poll(max(left_s, 0) * 1000))
            if self._output in ready:
                self._read_output()
            if self._channel.fileno() in ready:
                break
            if left_s <= 0:
                self._fail(f"did not {task} within {timeout_s:.1f} s; look for an endless loop")
        try:
            message = self._channel.recv(layout.size + 1)
        except OSError:
            message = b""
        if not message:
            self._explain_exit()
        if len(message) != layout.size:
            self._fail(_CORRUPT)
        return layout.unpack(message)

    def _read_output(self) -> None:
        if chunk := os.read(self._output, 1 << 16):
            self._stderr = (self._stderr + chunk)[-_STDERR_BYTES:]
        else:
            self._events.unregister(self._output)

    def _await_exit(self) -> bool:
        """Collect the host's last words. It is left unreaped, so that its group can still be killed."""
        self._events.unregister(self._channel)
        deadline = time.monotonic() + _EXIT_GRACE_S
        while True:
            ended = has_exited(self._child)
            talking = bool(self._events.poll(0 if ended else 1))
            if talking:
                self._read_output()
            if (ended and not talking) or time.monotonic() > deadline:
                return ended

    def _explain_exit(self) -> NoReturn:
        ended = self._await_exit()
        self._stop()
        if self._child.returncode == _EXIT_EXPLAINED and b"\n" in self._stderr:
            self._stderr, _, cause = self._stderr.rpartition(b"\n")
            self._fail(cause.decode(errors="replace"))
        self._fail(describe_exit(self._child.returncode) if ended else "closed its host's channel")

    def _fail(self, cause: str) -> NoReturn:
        self._stop()
        self._error = PluginError(cause, self._stderr.decode(errors="replace").strip())
        raise self._error

    def _stop(self) -> None:
        kill_group(self._child)
        self._resources.close()


def _whole_pages(size: int) -> int:
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


def _encode(pair: Operands) -> bytes:
    left, right = pair.left[:MAX_OPERAND_BYTES], pair.right[:MAX_OPERAND_BYTES]
    return _OPERAND_HEAD.pack(pair.kind, len(left), len(right)) + left + right


def _well_formed(packed: bytes, lengths: bytes, min_size: int, max_size: int) -> bool:
    """Whether `packed` is exactly records of these lengths. Knowing them spares a walk in Python."""
    if not lengths:
        return not packed
    sizes = np.frombuffer(lengths, "<u4").astype(np.int64)
    spans = sizes + LENGTH.size
    ends = spans.cumsum()
    if ends[-1] != len(packed) or sizes.min() < min_size or sizes.max() > max_size:
        return False
    # The u32 that starts at each byte of the batch.
    words = np.ndarray((len(packed) - LENGTH.size + 1,), "<u4", packed, strides=(1,))
    return bool((words[ends - spans] == sizes).all())
