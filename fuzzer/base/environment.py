"""Which environment variables hold model keys, and must not reach a target or a log."""

import re
from collections.abc import Mapping

_MODEL_VARIABLE = re.compile(r"(FUZZER_AGENT|ANTHROPIC|CLAUDE|OPENAI|AZURE_OPENAI|CODEX)_")
_KEY_VARIABLE = re.compile(
    r".*_(API_?KEY|API_TOKEN|AUTH_TOKEN|OAUTH_TOKEN|ACCESS_TOKEN)"
    r"|(ANTHROPIC|CLAUDE|OPENAI|AZURE_OPENAI|CODEX)_(.*_)?(KEY|TOKEN|SECRET|HEADERS)"
    r"|AWS_(BEARER_TOKEN_BEDROCK|SECRET_ACCESS_KEY|SESSION_TOKEN)|AZURE_CLIENT_SECRET|HF_TOKEN|HUGGING_FACE_HUB_TOKEN"
)
# Local servers take any word for a key ("ollama", "not-needed"); hiding those would only garble text.
SHORTEST_SECRET = 11


def key_values(environ: Mapping[str, str]) -> list[str]:
    values = (value.strip() for name, value in environ.items() if _KEY_VARIABLE.fullmatch(name))
    return [value for value in values if len(value) >= SHORTEST_SECRET]


def without_keys(environ: Mapping[str, str]) -> dict[str, str]:
    """`environ` with no model setting, key or token, nor a copy of a key under another name."""
    keys = key_values(environ)
    return {
        name: value
        for name, value in environ.items()
        if not _MODEL_VARIABLE.match(name)
        and not _KEY_VARIABLE.fullmatch(name)
        and not any(key in value for key in keys)
    }
