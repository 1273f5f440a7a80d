"""How agents, clusters, grammars and views plug into a campaign."""

from typing import TYPE_CHECKING

from fuzzer.engine.messages import Finding, FrontierSnapshot, NewCoverage

if TYPE_CHECKING:
    from fuzzer.engine.campaign.supervisor import Campaign


class Extension:
    """Override the hooks that you need. They run on the campaign's thread, in the order of the extensions."""

    def start(self, campaign: "Campaign") -> None:
        """The output folder is open, and no worker has started. This is the only hook that may block.

        It may call `campaign.use_seeds`, add to `campaign.extra_stages`, or replace `campaign.start_workers`.
        """

    def on_frontier(self, campaign: "Campaign", snapshot: FrontierSnapshot) -> None:
        """The main worker has reported the frontier, as it does every few seconds."""

    def on_edges(self, campaign: "Campaign", numbers: list[int]) -> None:
        """If it takes turns: the campaign has covered these edges, whose numbers all harnesses share."""

    def on_find(self, campaign: "Campaign", find: NewCoverage) -> None:
        """An input that is not a seed has been saved in the queue."""

    def on_finding(self, campaign: "Campaign", finding: Finding) -> None:
        """A failure that is new to this run has been saved."""

    def on_progress(self, campaign: "Campaign") -> None:
        """A worker has reported its figures, which are in `campaign.stats`."""

    def poll(self, campaign: "Campaign") -> None:
        """Called four times a second, and once after the workers have ended."""

    def close(self) -> None:
        """Called last, in reverse order, if `start` returned."""
