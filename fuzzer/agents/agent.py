"""`--agent`: one bridge and one budget, with a loop for each harness that is fuzzed."""

from collections.abc import Iterable

from fuzzer.agents.choice import Kind
from fuzzer.agents.loop import AgentLoop, Shared
from fuzzer.bridge.session import Bridge
from fuzzer.engine.campaign.extension import Extension
from fuzzer.output.request_log import Request


class Agent:
    def __init__(self, bridge: Bridge, kinds: Iterable[str] = tuple(Kind)) -> None:
        self.bridge, self._shared = bridge, Shared(bridge, frozenset(map(Kind, kinds)))

    def loop(self, may_widen: bool, owns_bridge: bool = False) -> Extension:
        """For one campaign."""
        return AgentLoop(self._shared, may_widen, owns_bridge)

    def requests(self) -> list[Request]:
        return self._shared.requests()

    def headline(self) -> str:
        spent, edges = self.bridge.spent, sum(request.edges for request in self.requests())
        rate = f", {edges / spent.usd:,.0f} a dollar" if spent.usd else ""
        waiting = "" if self.requests() else "; nothing is worth asking yet"
        return f"agent {self.bridge.settings.agent}: {spent}; +{edges:,} edges{rate}{waiting}"
