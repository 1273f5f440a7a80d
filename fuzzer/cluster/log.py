"""Every message to the workers so far, in chunks. Each is pickled once, whatever the number of workers."""

import pickle
import threading
import time

import ray

from fuzzer.cluster.calls import Chunk, Entry

# A larger chunk goes through Ray's object store, and so to each node once in place of to each worker.
_INLINE_BYTES = 16 << 10
_CALL_BYTES, _CALL_CHUNKS = 4 << 20, 1024


class Log:
    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._chunks: list[tuple[Chunk, int]] = []  # with their sizes
        self._open = bytearray()
        self._sealed_at = 0.0
        self._lock = threading.Lock()

    def append(self, entry: Entry) -> None:
        with self._lock:
            self._open += pickle.dumps(entry)
            if len(self._open) >= _CALL_BYTES:
                self._seal()

    def _seal(self) -> None:
        chunk = bytes(self._open)
        self._chunks.append((ray.put(chunk) if len(chunk) > _INLINE_BYTES else chunk, len(chunk)))
        self._open, self._sealed_at = bytearray(), time.monotonic()

    def read(self, first: int) -> list[Chunk]:
        """As many chunks from that one on as suit one call."""
        with self._lock:
            if self._open and time.monotonic() > self._sealed_at + self._interval_s:
                self._seal()
        chunks, room = [], _CALL_BYTES
        for chunk, size in self._chunks[first : first + _CALL_CHUNKS]:
            chunks.append(chunk)
            if (room := room - size) <= 0:
                break
        return chunks
