"""Telling what is new to the campaign from what was new only to the worker that reports it."""

from collections import defaultdict

from fuzzer.engine.messages import Finding, NoveltyKey
from fuzzer.output.layout import FindingKind
from fuzzer.target.features import Seen


class Deduplicator:
    """Several workers often find the same thing before they hear of each other's. Only the first is kept."""

    def __init__(self) -> None:
        self._seen: dict[int, Seen] = defaultdict(Seen)
        self.signatures: set[tuple[FindingKind | None, str]] = set()

    def is_new(self, novelty: NoveltyKey | None) -> bool:
        return not novelty or sum(len(self._seen[novelty.numbering].add(f)) for f in novelty.features) > 0

    def is_new_finding(self, finding: Finding) -> bool:
        has_new_counters = bool(finding.novelty) and self.is_new(finding.novelty)
        if not finding.signature:
            return has_new_counters or not finding.novelty
        known = (finding.kind, finding.signature) in self.signatures
        self.signatures.add((finding.kind, finding.signature))
        return has_new_counters or not known
