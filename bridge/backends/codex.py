"""codex: the Codex program, whose commands run in its own sandbox under a profile of ours."""

import json
import os
import re
import time
import tomllib
from pathlib import Path

from fuzzer.base.files import read_text
from fuzzer.base.process import describe_exit
from fuzzer.bridge import child, prompts
from fuzzer.bridge.backends.program import RETRIES, Place, Program, Run, error_from
from fuzzer.bridge.conversation import Conversation
from fuzzer.bridge.failures import BackendError, BackendFailure
from fuzzer.bridge.log import Step
from fuzzer.bridge.models import Json, host_of
from fuzzer.bridge.prices import Price, Usage, cost, estimate_tokens, price_of
from fuzzer.bridge.task import Spent

# Each of these reaches past the workspace, starts other agents, or never gives up.
_FEATURES_OFF = (
    *("apps", "plugins", "remote_plugin", "hooks", "multi_agent", "browser_use", "computer_use", "goals"),
    *("image_generation", "view_image", "shell_snapshot", "memories", "tool_suggest", "daemon_auto_start"),
    *("api_key_model_discovery", "sleep_tool", "unbounded_connection_retries"),
)
_OWN_PROMPT_TOKENS = 10_000  # Roughly what the program's instructions and tools add to every call.
_TOOL_OUTPUT_TOKENS = 10_000  # It shows the model no more of one command's output.
_SANDBOX_TIMEOUT_S = 60.0


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(name)} = {_toml(inner)}" for name, inner in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _options(values: Json) -> list[str]:
    return [word for name, value in values.items() for word in ("-c", f"{name}={_toml(value)}")]


class Codex(Program):
    install = "npm install -g @openai/codex"
    own_variables = re.compile(r"CODEX_(HOME|CA_CERTIFICATE|ACCESS_TOKEN)|OPENAI_(ORGANIZATION|PROJECT)")
    not_retried = frozenset({BackendFailure.RATE_LIMIT})
    _binary: str | None = None

    @property
    def _base_url(self) -> str | None:
        return self.settings.base_url or self.settings.environ.get("OPENAI_BASE_URL")

    @property
    def _home(self) -> Path:
        environ = self.settings.environ
        return Path(environ.get("CODEX_HOME") or f"{environ.get('HOME', '')}/.codex")

    @property
    def destination(self) -> str:
        return host_of(self._base_url or "") or "OpenAI"

    def check(self, conversation: Conversation) -> None:
        """The user's configuration is not used, so one that sends requests elsewhere must be pointed out."""
        if not self._base_url and (path := self._home / "config.toml").exists():
            try:
                stored = tomllib.loads(read_text(path))
            except tomllib.TOMLDecodeError as error:
                raise BackendError(BackendFailure.SETUP, f"{path}: not valid TOML: {error}") from None
            stored |= stored.get("profiles", {}).get(stored.get("profile"), {})
            if stored.get("model_provider", "openai") != "openai" or stored.get("openai_base_url"):
                raise BackendError(
                    BackendFailure.SETUP,
                    f"{path} sends codex's requests to another provider, and that file is not used here; "
                    "name the provider in FUZZER_AGENT_BASE_URL and FUZZER_AGENT_API_KEY",
                )
        super().check(conversation)

    @property
    def priced(self) -> bool:
        return price_of(self.settings.model, self.settings.price) is not None

    def command(self, place: Place, left: Spent) -> tuple[list[str], dict[str, str]]:
        settings, environ = self.settings, self.settings.environ
        values: Json = {
            "approval_policy": "never",  # What the profile forbids fails, and nobody is asked to allow it.
            "agents.enabled": False,
            "web_search": "disabled",
            "project_doc_max_bytes": 0,
            "analytics.enabled": False,
            "check_for_update_on_startup": False,
            "allow_login_shell": False,
            "shell_environment_policy.inherit": "core",
            "developer_instructions": prompts.render("system"),
            **{f"features.{name}": False for name in _FEATURES_OFF},
            **self._permissions(place),
        }
        base_url = self._base_url
        key = settings.api_key or environ.get("CODEX_API_KEY", "")
        if not key and (base_url or not self._is_logged_in()):  # codex itself prefers a login to this one.
            key = environ.get("OPENAI_API_KEY", "")
        variables = {"CODEX_API_KEY": key}
        if base_url:
            provider = {"name": "gateway", "base_url": base_url, "wire_api": "responses"}
            credentials = (
                {"env_key": "CODEX_API_KEY"} if key else {"requires_openai_auth": self._is_logged_in()}
            )
            retries = {"request_max_retries": 0, "stream_max_retries": RETRIES}
            values |= {
                "model_provider": "gateway",
                "model_providers.gateway": provider | credentials | retries,
            }
        arguments = ["exec", "--json", "--skip-git-repo-check", "--ephemeral", "--ignore-user-config"]
        arguments += ["--ignore-rules", *_options(values)]
        if settings.model:
            arguments.append(f"--model={settings.model}")
        return [*arguments, "-"], variables

    def _is_logged_in(self) -> bool:
        return (self._home / "auth.json").exists()

    def _permissions(self, place: Place) -> Json:
        if not self.settings.sandbox:
            return {"default_permissions": ":danger-full-access"}
        # The stock workspace-write mode may read every file of the user's. This profile may not.
        readable = [*place.sources, *self._installation()]
        files = {":minimal": "read", **{str(path): "read" for path in readable}}
        files |= {str(path): "deny" for path in place.hidden}
        files |= {str(place.workspace): "write", str(place.temporary): "write"}
        profile = {"filesystem": files, "network": {"enabled": False}}
        return {"default_permissions": "fuzzer", "permissions.fuzzer": profile}

    def _installation(self) -> list[Path]:
        """codex runs its own binary inside its sandbox. npm keeps that in a package beside the launcher's."""
        real = Path(os.path.realpath(self._binary or self.executable()))
        return [next((folder for folder in reversed(real.parents) if folder.name == "@openai"), real)]

    def check_sandbox(self, place: Place) -> None:
        if not self.settings.sandbox:
            return
        complaint = self._try_sandbox(place)
        # Behind a wrapper script (pnpm, mise, asdf), only codex itself knows where its binary is.
        if complaint and (missing := re.search(r"execvp (/.*/codex[^/]*): No such file", complaint)):
            self._binary = missing[1]
            complaint = self._try_sandbox(place)
        if complaint:
            raise BackendError(
                BackendFailure.SETUP,
                f"codex cannot start its sandbox ({complaint[-300:]}); update codex and allow bubblewrap "
                "to create user namespaces, or pass --no-sandbox to run it unconfined",
            )

    def _try_sandbox(self, place: Place) -> str | None:
        argv = [self.executable(), "sandbox", *_options(self._permissions(place)), "--", "/bin/true"]
        deadline = time.monotonic() + _SANDBOX_TIMEOUT_S
        with child.started(argv, self.environment(place), place.workspace, place.scratch, "") as program:
            for _ in program.lines():
                if time.monotonic() > deadline:
                    return "it hangs"
        return (program.stderr or describe_exit(program.exit_code)) if program.exit_code else None

    def follow(self, conversation: Conversation, prompt: str) -> Run:
        return _Run(conversation, price_of(self.settings.model, self.settings.price), prompt)


class _Run(Run):
    """codex counts tokens only when a run ends well. Until then each step is taken for one call."""

    def __init__(self, conversation: Conversation, price: Price | None, prompt: str) -> None:
        super().__init__(conversation)
        self._price = price
        self._sent_tokens = 0
        self._new_tokens = _OWN_PROMPT_TOKENS + estimate_tokens(len(prompt))

    def see(self, event: Json) -> bool:
        kind = event.get("type")
        if kind == "item.completed":
            return self._see_item(event["item"])
        if kind == "error":
            error = error_from(event["message"])
            if error.fault in (BackendFailure.CUT, BackendFailure.SILENCE):
                self._estimate_call(0)
            else:
                self.spent += Spent(calls=1)
            if event["message"].startswith("Reconnecting"):
                self.retrying(error)
        elif kind == "turn.failed":
            self.error = error_from(event["error"]["message"])
        elif kind == "turn.completed":
            self.finished = True
            self._estimate_call(0)
            counted = event.get("usage") or {}
            if total := counted.get("input_tokens"):
                read, written = (
                    counted.get(n) or 0 for n in ("cached_input_tokens", "cache_write_input_tokens")
                )
                usage = Usage(total - read - written, counted.get("output_tokens") or 0, read, written)
                self.spent = cost(usage, self._price, self.spent.calls)
        return False

    def _see_item(self, item: Json) -> bool:
        if item["type"] == "agent_message":
            self.conversation.note(Step.MODEL, item["text"])
        if item["type"] == "command_execution":
            action, result = item["command"], item.get("aggregated_output") or ""
        elif item["type"] == "file_change":
            action, result = f"edit {json.dumps(item['changes'])}", item["status"]
        else:
            return False
        self.conversation.note(Step.TOOL, action)
        self.note_result(result)
        self._estimate_call(estimate_tokens(len(action)))
        self._new_tokens += min(estimate_tokens(len(result)), _TOOL_OUTPUT_TOKENS)
        self.conversation.state(f"codex is working (step {self.spent.calls})")
        return True

    def _estimate_call(self, output_tokens: int) -> None:
        self.spent += cost(Usage(self._new_tokens, output_tokens, self._sent_tokens), self._price)
        self._sent_tokens += self._new_tokens
        self._new_tokens = output_tokens
