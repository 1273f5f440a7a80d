"""`--seed-enrich`: enriching a campaign's seeds before its workers start."""

from dataclasses import dataclass
from pathlib import Path

from fuzzer.agents.seeds.enrich import enrich
from fuzzer.base.sandbox import Sandbox
from fuzzer.bridge.session import Bridge
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.target.coverage import open_executor
from fuzzer.target.sources import Sources


@dataclass
class SeedEnrichment(Extension):
    bridge: Bridge
    destination: Path | None

    def start(self, campaign: Campaign) -> None:
        settings = campaign.settings
        assert settings.inputs
        with open_executor(settings.target, other_builds=settings.other_builds, with_lines=True) as executor:
            folders = Sources(settings.sources).folders(executor.graph.source_files())
        where = (settings.out, self.destination, settings.max_input)
        made = enrich(
            settings.inputs,
            folders,
            self.bridge,
            Sandbox(settings.sandbox),
            *where,
            target=settings.target.argv,
            notify=campaign.notify,
        )
        campaign.notify(made.summary())
        campaign.use_seeds(made.corpus)
