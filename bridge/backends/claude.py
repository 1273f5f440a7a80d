"""claude: the Claude Code program, with file tools only."""

import dataclasses
import json
import re
from pathlib import Path

from fuzzer.base.environment import key_values
from fuzzer.bridge import prompts
from fuzzer.bridge.backends import claude_route
from fuzzer.bridge.backends.program import RETRIES, Place, Program, Run, error_from
from fuzzer.bridge.conversation import Conversation
from fuzzer.bridge.failures import BackendError, BackendFailure
from fuzzer.bridge.log import Step
from fuzzer.bridge.models import Json, refusal
from fuzzer.bridge.prices import Usage, cost, price_of
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.task import Spent

_ALIAS = re.compile(r"claude|fable|opus|sonnet|haiku|default")
# Until the program reports the real figure, a Claude model that our table lacks is counted at this price.
_STAND_IN = price_of("claude-opus-5")


def _is_claude(model: str | None) -> bool:
    return model is None or _ALIAS.search(model) is not None


class Claude(Program):
    install = "npm install -g @anthropic-ai/claude-code"
    own_variables = claude_route.VARIABLES

    def __init__(self, settings: AgentSettings, out_dir: Path) -> None:
        super().__init__(settings, out_dir)
        self._route = claude_route.find_route(settings)

    @property
    def destination(self) -> str:
        return self._route.destination

    def secrets(self) -> list[str]:
        return key_values(self._route.variables)

    @property
    def priced(self) -> bool:
        return self.settings.price is not None or _is_claude(self.settings.model)

    def command(self, place: Place, left: Spent) -> tuple[list[str], dict[str, str]]:
        settings = self.settings
        # --restricted holds the file tools to the workspace and the added folders. Under dontAsk,
        # whatever is not allowed here is denied, which leaves the added folders read-only.
        denied = [f"Read(/{path}{below})" for path in place.hidden for below in ("", "/**")]
        rules = {"permissions": {"allow": ["Edit(./**)"], "deny": denied}, **self._route.helpers}
        arguments = [
            *("--print", "--verbose", "--output-format", "stream-json", "--include-partial-messages"),
            *("--restricted", "--safe-mode", "--strict-mcp-config", "--disable-slash-commands"),
            *("--tools", "Read,Glob,Grep,Write,Edit", "--permission-mode", "dontAsk"),
            *("--settings", json.dumps(rules), "--no-session-persistence"),
            *("--append-system-prompt", prompts.render("system")),
            *(f"--add-dir={path}" for path in place.sources),
        ]
        if settings.model:
            arguments.append(f"--model={settings.model}")
        if _is_claude(settings.model) and settings.price is None and left.usd is not None:
            arguments.append(f"--max-budget-usd={max(left.usd, 1e-6):.6f}")
        variables = {
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # An @path in quoted source must not fetch that file.
            "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",  # Such a call would go uncounted and unwatched.
            # Or it sends a declined request again, or to another model, before we can stop it.
            "CLAUDE_CODE_DISABLE_REFUSAL_RETRY": "1",
            "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
            "CLAUDE_CODE_MAX_RETRIES": str(RETRIES),
        }
        return arguments, variables | self._route.variables

    def follow(self, conversation: Conversation, prompt: str) -> Run:
        return _Run(conversation, self.settings)


class _Run(Run):
    def __init__(self, conversation: Conversation, settings: AgentSettings) -> None:
        super().__init__(conversation)
        self._settings = settings
        self._model = settings.model
        self._calls: list[Usage] = []
        self._open_tools: set[str] = set()
        self._streaming = False
        self._call_is_counted = False

    def see(self, event: Json) -> bool:
        kind = event.get("type")
        if kind == "stream_event":
            return self._see_stream(event["event"])
        if kind in ("assistant", "user") and isinstance(content := event["message"]["content"], list):
            for block in content if not event.get("error") else ():
                self._see_block(block)
            return kind == "user" and not self._open_tools and not self._streaming
        if kind == "system" and event.get("subtype") == "api_retry":
            self._count_failure()
            status = event.get("error_status")
            self.retrying(
                error_from(f"HTTP {status}: {event['error']}" if status else "connection lost", status)
            )
        elif kind == "result":
            self._see_result(event)
        return False

    def _see_stream(self, event: Json) -> bool:
        if event["type"] == "message_start":
            self._streaming = self._call_is_counted = True
            self._model = event["message"].get("model") or self._model
            self._calls.append(_usage(event["message"].get("usage") or {}))
            self._count()
        elif event["type"] == "message_delta" and self._calls:
            output = (event.get("usage") or {}).get("output_tokens") or 0
            self._calls[-1] = dataclasses.replace(self._calls[-1], output=output)
            self._count()
            # Ended here, in case this release of the program would go on.
            if (delta := event.get("delta") or {}).get("stop_reason") == "refusal":
                raise BackendError(BackendFailure.DECLINED, refusal(delta.get("stop_details")))
        elif event["type"] == "message_stop":
            self._streaming = False
        return False

    def _see_block(self, block: Json) -> None:
        if block["type"] == "text":
            self.conversation.note(Step.MODEL, block["text"])
        elif block["type"] == "tool_use":
            self._open_tools.add(block["id"])
            self.conversation.note(Step.TOOL, f"{block['name']} {json.dumps(block['input'])}")
            self.conversation.state(f"claude is working ({block['name']})")
        elif block["type"] == "tool_result":
            self._call_is_counted = False
            self._open_tools.discard(block["tool_use_id"])
            content = block.get("content") or ""
            text = (
                content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
            )
            self.note_result(text)

    def _count_failure(self) -> None:
        if not self._call_is_counted:  # A call that broke off was counted when it began.
            self._calls.append(Usage())
            self._count()
        self._streaming = self._call_is_counted = False

    def _see_result(self, event: Json) -> None:
        if event.get("terminal_reason") == "api_error":
            self._count_failure()
        reported = event.get("total_cost_usd")
        if reported and self._settings.price is None and _is_claude(self._model):
            self.spent = dataclasses.replace(self.spent, usd=float(reported))
        # Its own budget is what ours had left, so the next check of ours ends the task.
        self.finished = not event.get("is_error") or event.get("subtype") == "error_max_budget_usd"
        if not self.finished:
            message = event.get("result") or " ".join(event.get("errors") or [event["subtype"]])
            self.error = error_from(message, event.get("api_error_status"))

    def _count(self) -> None:
        price = price_of(self._model, self._settings.price) or (
            _STAND_IN if _is_claude(self._model) else None
        )
        self.spent = sum((cost(usage, price) for usage in self._calls), Spent())


def _usage(counted: Json) -> Usage:
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return Usage(*(counted.get(name) or 0 for name in names))
