"""mini: our own tool loop (read, search, write, try) on a model's API."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import NoReturn

from fuzzer.bridge import fenced, models, prompts, workspace
from fuzzer.bridge.backends import Backend
from fuzzer.bridge.conversation import Conversation
from fuzzer.bridge.failures import BackendError, BackendFailure
from fuzzer.bridge.log import Step
from fuzzer.bridge.models import Reply, ToolCall
from fuzzer.bridge.models.caller import Caller
from fuzzer.bridge.prices import price_of
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.tools import TOOLS, Toolbox

MAX_STEPS = 30
MAX_NUDGES = 2
_WARNING_STEPS = 5
_OUTPUT_TOKENS = 32_000
_RETRIES = 4
_CHECK_TOKENS = 16
_CHECK_TIMEOUT_S = 90.0  # A local server may first have to load the model.


class Mini(Backend):
    parallel = 2

    def __init__(self, settings: AgentSettings, out_dir: Path) -> None:
        super().__init__(settings, out_dir)
        self._endpoint = models.endpoint_for(settings)
        self._price = price_of(self._endpoint.model, settings.price)

    @property
    def name(self) -> str:
        return f"mini ({self._endpoint.model})"

    @property
    def model(self) -> str:
        return self._endpoint.model

    @property
    def destination(self) -> str:
        return models.host_of(self._endpoint.base_url or f"//api.{self.settings.vendor()}.com")

    @property
    def priced(self) -> bool:
        return self._price is not None

    def check(self, conversation: Conversation) -> None:
        """The call offers the tools, since some models take them in only one of OpenAI's protocols."""
        try:
            self._check(conversation)
        except BackendError as error:
            may_switch = self._endpoint.protocol == "openai-chat" and self.settings.provider != "openai-chat"
            if not (may_switch and "/responses" in error.detail):
                raise
            self._endpoint = dataclasses.replace(self._endpoint, protocol="openai-responses")
            self._check(conversation)

    def _check(self, conversation: Conversation) -> None:
        timeout_s = min(self.settings.timeout_s, _CHECK_TIMEOUT_S)
        with contextlib.closing(models.open_model(self._endpoint, timeout_s)) as model:
            # The user is waiting, so only a server's passing error is worth another call.
            retried = frozenset({BackendFailure.SERVER})
            caller = Caller(model, conversation, self.settings, self._price, TOOLS, _CHECK_TOKENS, 2, retried)
            caller.call(prompts.render("system"), [model.user(prompts.render("check"))])

    def solve(self, conversation: Conversation) -> NoReturn:
        with contextlib.closing(models.open_model(self._endpoint, self.settings.timeout_s)) as model:
            caller = Caller(model, conversation, self.settings, self._price, TOOLS, _OUTPUT_TOKENS, _RETRIES)
            _Loop(conversation, Toolbox(conversation.task, self.out_dir)).run(model, caller)


class _Loop:
    def __init__(self, conversation: Conversation, toolbox: Toolbox) -> None:
        self._conversation = conversation
        self._toolbox = toolbox
        self._tried: dict[str, bytes] = {}
        self._nudges = 0

    def run(self, model: models.Model, caller: Caller) -> NoReturn:
        conversation = self._conversation
        system = prompts.render("system")
        history = [model.user(conversation.request("mini"))]
        for steps_left in reversed(range(MAX_STEPS)):
            reply = caller.call(system, history)
            if reply.text.strip():
                conversation.note(Step.MODEL, reply.text)
            history += reply.messages
            if reply.calls:
                history += model.results(self._use_tools(reply, steps_left))
            else:
                history.append(model.user(self._tell(self._read_prose(reply))))
        if self._has_news():
            self._hand_in()
        conversation.give_up(f"no accepted answer after {MAX_STEPS} steps")

    def _use_tools(self, reply: Reply, steps_left: int) -> list[tuple[ToolCall, str]]:
        results = []
        for call in reply.calls:
            last = call is reply.calls[-1]
            self._conversation.pause()
            self._conversation.note(Step.TOOL, f"{call.name} {json.dumps(call.arguments)}")
            if last and reply.cut_off:  # Its arguments may parse, and yet be only the start of a file.
                text = self._nudge(reply)
            else:
                text = self._hand_in() if call.name == "try" else self._toolbox.run(call)
            if last and steps_left <= _WARNING_STEPS:
                text += "\n\n" + prompts.render("hurry", steps_left=steps_left)
            results.append((call, self._tell(text)))
        if workspace.IMPOSSIBLE in self._toolbox.files:
            self._hand_in()
        return results

    def _read_prose(self, reply: Reply) -> str:
        if files := fenced.files_in(reply.text, self._conversation.task):
            # A model that writes in prose cannot delete a file, so each such reply is a whole answer.
            written = self._toolbox.files if self._has_news() else {}
            self._toolbox.files = {**written, **files}
            return self._hand_in()
        return self._hand_in() if self._has_news() and not reply.cut_off else self._nudge(reply)

    def _has_news(self) -> bool:
        return bool(self._toolbox.files) and self._toolbox.files != self._tried

    def _hand_in(self) -> str:
        conversation = self._conversation
        self._tried = dict(self._toolbox.files)
        verdict = conversation.hand_in(self._tried)
        left = conversation.task.max_attempts - conversation.attempts
        return prompts.render(
            "verdict", verdict=verdict, state="waiting", attempt=conversation.attempts, left=left
        )

    def _nudge(self, reply: Reply) -> str:
        self._nudges += 1
        if self._nudges > MAX_NUDGES:
            how = "was cut off" if reply.cut_off else "was prose" if reply.text.strip() else "was empty"
            self._conversation.give_up(f"{self._nudges} replies held no answer; the last {how}")
        return prompts.render("nudge", task=self._conversation.task, cut_off=reply.cut_off)

    def _tell(self, text: str) -> str:
        text = self._conversation.hide(text)
        self._conversation.note(Step.RESULT, text)
        return text
