"""Where the user's own Claude Code sends its requests, and how it logs in there.

We start the program without the user's settings file. Of that file, only these parts are carried over.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import pydantic

from fuzzer.base.records import read_record
from fuzzer.bridge.models import host_of, without_version
from fuzzer.bridge.settings import AgentSettings

_CLOUDS = {
    "BEDROCK": "Amazon Bedrock",
    "MANTLE": "Amazon Bedrock",
    "VERTEX": "Google Vertex AI",
    "FOUNDRY": "Microsoft Foundry",
}
VARIABLES = re.compile(
    r"ANTHROPIC_\w+|CLAUDE_CONFIG_DIR|CLAUDE_CODE_(OAUTH_TOKEN|USE_\w+|SKIP_\w+_AUTH|CLIENT_\w+)"
    r"|AWS_\w+|CLOUD_ML_REGION|VERTEX_REGION_\w+|GOOGLE_(APPLICATION_CREDENTIALS|CLOUD_PROJECT)|GCLOUD_PROJECT"
    r"|AZURE_(?!OPENAI_)\w+"
)
_NETWORK = re.compile(r"NODE_EXTRA_CA_CERTS|(?i:(https?|all)_proxy)")


class _UserSettings(pydantic.BaseModel, coerce_numbers_to_str=True):
    env: dict[str, str | bool] = {}
    # Commands that print or renew a login.
    apiKeyHelper: str = ""
    awsAuthRefresh: str = ""
    awsCredentialExport: str = ""
    gcpAuthRefresh: str = ""


@dataclass(frozen=True)
class Route:
    variables: dict[str, str]  # an empty value takes the variable away
    helpers: dict[str, str]
    destination: str


def find_route(settings: AgentSettings) -> Route:
    """FUZZER_AGENT_BASE_URL wins, and gets no login from the file. Next comes the file, as in Claude Code."""
    environ = settings.environ
    path = Path(environ.get("CLAUDE_CONFIG_DIR") or f"{environ.get('HOME', '')}/.claude", "settings.json")
    stored = _UserSettings()
    if path.exists() and not settings.base_url:
        stored = read_record(path, _UserSettings, "it may say where claude's requests go, so mend it first")
    variables = {
        name: value if isinstance(value, str) else "1" * value
        for name, value in stored.env.items()
        if VARIABLES.fullmatch(name) or _NETWORK.fullmatch(name)
    }
    helpers = {name: command for name, command in stored.model_dump(exclude={"env"}).items() if command}
    if settings.base_url:
        variables = {name: "" for name in environ if name.startswith("CLAUDE_CODE_USE_")}
        variables["ANTHROPIC_BASE_URL"] = without_version(settings.base_url)
    if settings.api_key:
        variables |= {"ANTHROPIC_API_KEY": settings.api_key, "ANTHROPIC_AUTH_TOKEN": ""}
        helpers.pop("apiKeyHelper", None)
    return Route(variables, helpers, _destination({**environ, **variables}))


def _destination(variables: dict[str, str]) -> str:
    for cloud, name in _CLOUDS.items():
        if variables.get(f"CLAUDE_CODE_USE_{cloud}", "").lower() in ("1", "true", "yes", "on"):
            return host_of(variables.get(f"ANTHROPIC_{cloud}_BASE_URL", "")) or name
    return host_of(variables.get("ANTHROPIC_BASE_URL", "")) or "api.anthropic.com"
