"""Telling what is new to the campaign from what was new only to the worker that reports it."""

from collections import defaultdict
from collections.abc import Hashable

from fuzzer.engine.messages import NoveltyKey


class Deduplicator:
    """Many workers find the same thing before they hear of each other's. The first report stands for all."""

    def __init__(self) -> None:
        self._least: defaultdict[tuple[Hashable, int], dict[int, int]] = defaultdict(dict)

    def passes(self, kind: Hashable, novelty: NoveltyKey | None) -> bool:
        """Whether `claim` has a mark that no earlier one of its kind had, or is closer to one."""
        if novelty is None:
            return True
        least = self._least[kind, novelty.numbering]
        pairs = zip(novelty.marks, novelty.distances or (0,) * len(novelty.marks), strict=True)
        better = {mark: distance for mark, distance in pairs if distance < least.get(mark, distance + 1)}
        least.update(better)
        return bool(better)
