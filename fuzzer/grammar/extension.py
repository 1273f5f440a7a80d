"""Adding the grammar stage to a campaign."""

import functools
from collections.abc import Sequence
from pathlib import Path

from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.grammar.load import load
from fuzzer.grammar.stage import GrammarStage


class GrammarMutation(Extension):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._grammar = load(paths)

    def start(self, campaign: Campaign) -> None:
        campaign.extra_stages.append(functools.partial(GrammarStage, self._grammar))
