"""What a description says about credentials: where they go, and where OAuth2 tokens come from."""

from dataclasses import dataclass
from typing import Any

from fuzzer.rest.spec import trees
from fuzzer.rest.spec.documents import Documents, SpecError

# OAuth2's grant types, by their names in OpenAPI 3 and in Swagger 2.
_GRANTS = {
    "password": "password",
    "clientCredentials": "client_credentials",
    "application": "client_credentials",
}


@dataclass(frozen=True)
class Flow:
    grant: str
    token_url: str
    refresh_url: str
    scopes: tuple[str, ...]


@dataclass(frozen=True)
class Security:
    keys: tuple[tuple[str, str], ...] = ()  # The location and name of each API key.
    flows: tuple[Flow, ...] = ()  # Only those that need no browser.
    takes_bearer: bool = False


def read_security(documents: Documents) -> Security:
    root = documents.root
    declared = root.get("securityDefinitions") or trees.get(root, ("components", "securitySchemes"))
    keys, flows, takes_bearer = [], [], False
    for node in trees.mapping(declared).values():
        try:
            scheme = trees.mapping(documents.follow(node, documents.uri)[0])
        except (SpecError, ValueError):
            continue
        if "name" in scheme:
            keys.append((str(scheme.get("in")), str(scheme["name"])))
        takes_bearer |= scheme.get("type") in ("oauth2", "openIdConnect")
        takes_bearer |= str(scheme.get("scheme")).lower() == "bearer"
        for name, flow in (trees.mapping(scheme.get("flows")) or {str(scheme.get("flow")): scheme}).items():
            if name in _GRANTS and (url := trees.mapping(flow).get("tokenUrl")):
                scopes = tuple(trees.mapping(flow.get("scopes")))
                flows.append(Flow(_GRANTS[name], str(url), str(flow.get("refreshUrl") or url), scopes))
    return Security(tuple(keys), tuple(flows), takes_bearer)


def demands_credentials(requirements: Any) -> bool:
    """For a `security` list. An empty entry in it makes credentials optional."""
    return isinstance(requirements, list) and bool(requirements) and all(requirements)
