"""Telling what is new to the campaign from what was new only to the worker that reports it."""

from collections import defaultdict

from fuzzer.engine.messages import NoveltyKey
from fuzzer.target.features import Seen


class Deduplicator:
    """Several workers often find the same thing before they hear of each other's. Only the first is kept."""

    def __init__(self) -> None:
        self._seen: dict[int, Seen] = defaultdict(Seen)

    def is_new(self, novelty: NoveltyKey | None) -> bool:
        return not novelty or sum(len(self._seen[novelty.numbering].add(f)) for f in novelty.features) > 0
