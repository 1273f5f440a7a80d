"""What the account guard holds back, what it lets through, and what it says."""

import pytest

from fuzzer.rest import selection
from fuzzer.rest.settings import Scope
from tests.rest.support import fuzzer, plain_server, run, write_spec

DANGEROUS = """
DELETE /accounts, PATCH /users/me, POST /auth/logout, PUT /me/password, DELETE /api-keys,
POST /account/delete, GET /auth.revoke, GET /logout, HEAD /logout, GET /logout.php, GET /user/sign_out,
POST /logout/all, GET /apps.uninstall, POST /admin.users.session.reset, POST /admin.users.remove,
GET /revokeToken, POST /v3/refresh, GET /?Action=DeleteAccessKey, POST /v1/tokens:revoke,
POST /oauth2/revoke, POST /sessions/revoke/all, POST /auth/refresh, POST /changePassword, POST /password,
DELETE /user/2fa, DELETE /session, POST /__flush__, POST /db/reset, DELETE /clusterrolebindings,
DELETE /apis/rbac.authorization.k8s.io/v1/clusterroles, DELETE /role-bindings, DELETE /serviceaccounts,
PUT /permissions, POST /setIamPolicy, DELETE /{version}/users, POST /realms/{realm}/logout,
DELETE /orgs/{org}/members/me, GET /users/delete/{id}, DELETE /keys, DELETE /sessions/current,
DELETE /users/all, DELETE /users/bulk, POST /users:batchDelete, POST /revoke/token, POST /deleteaccount,
GET /logout.aspx, GET /logout/google, GET /token/refresh, GET /changePassword
"""
HARMLESS = """
POST /users, DELETE /orders, POST /login, POST /oauth/token, GET /auth.test, GET /tokens/revoked,
GET /logout-url, POST /cache/flush, POST /images/rotate, POST /usergroups.disable,
POST /files.revokePublicURL, POST /users.deletePhoto, POST /password/strength, POST /user/avatar/delete,
DELETE /cache/keys, PUT /playlist/current, PATCH /printer/profile, POST /clusterrolebindings,
GET /clusterrolebindings, POST /feeds/refresh, POST /users/refresh, GET /user/blocks, OPTIONS /logout,
GET /files.delete, DELETE /users/{id}, DELETE /users/{id}/tokens, POST /chat.meMessage,
DELETE /checkout/sessions, POST /users/bulk, GET /createUser, GET /permission-set, GET /logout/url
"""


def listed(text):
    return [entry.strip() for entry in text.split(",")]


def spec_of(tmp_path, operations):
    paths = {"/a": {"get": {}}}
    for method, path in map(str.split, operations):
        paths.setdefault(path, {})[method.lower()] = {}
    return write_spec(tmp_path, paths)


def skipped(tmp_path, operations, **scope):
    return selection.load(Scope(str(spec_of(tmp_path, operations)), **scope)).skipped


def test_what_would_end_our_access_is_skipped_and_nothing_else(tmp_path):
    assert set(skipped(tmp_path, listed(DANGEROUS))) == set(listed(DANGEROUS))
    assert skipped(tmp_path, listed(HARMLESS)) == {}
    assert skipped(tmp_path, listed(DANGEROUS), allow_account_changes=True) == {}


@pytest.mark.parametrize("node", [{"operationId": "logoutUser"}, {"summary": "Logs out the current user"}])
def test_a_logout_is_known_by_its_id_or_summary(tmp_path, node):
    spec = write_spec(tmp_path, {"/bye": {"get": node}, "/a": {"get": {"summary": "Log output"}}})
    assert list(selection.load(Scope(str(spec))).skipped) == ["GET /bye"]


def test_read_only_skips_a_get_that_deletes(tmp_path):
    operations = [
        "GET /files.delete",
        "GET /items/{id}/remove",
        "GET /delete-requests",
        "GET /block/{height}",
    ]
    assert list(skipped(tmp_path, operations, read_only=True)) == operations[:2]
    assert list(skipped(tmp_path, operations, read_only=True, allow=("files",))) == operations[1:2]


def test_read_only_knows_a_change_in_any_spelling(tmp_path):
    changes = listed(
        "GET /jobs/{id}/delete, GET /logs/clear, GET /clearHistory, GET /delete/item/{id}, GET /delete.cgi,"
        "GET /items/delete/confirm, GET /db/drop, GET /jobs/{id}/cancel, GET /createItem, GET /shutdown"
    )
    reads = listed("GET /updates, GET /items/{id}/edit, GET /data-set, GET /reset-status, GET /block/latest")
    assert set(skipped(tmp_path, changes + reads, read_only=True)) == set(changes)


def test_what_is_skipped_is_told_and_can_be_allowed(tmp_path):
    spec = spec_of(tmp_path, ["GET /auth.revoke", "DELETE /roles"])
    with plain_server() as target:
        result = run(tmp_path, spec, target.url, "--allow", "roles", requests=10)
        code, _, said = fuzzer("run", "--spec", spec, "--target", target.url, "--include", "roles")
    assert result.working == {"GET /a", "DELETE /roles"}
    assert "skipped GET /auth.revoke: it could end our credentials" in result.stderr
    assert list(result.summary["skipped"]) == ["GET /auth.revoke"]
    assert (code, "DELETE /roles is skipped: it could take our rights away" in said) == (2, True)


def test_rights_are_changed_only_where_we_made_them(tmp_path):
    changes = [
        "DELETE /clusterrolebindings/{name}",
        "DELETE /namespaces/{name}",
        "DELETE /namespaces/{name}/rolebindings",
        "GET /clusterrolebindings/{name}/remove",
    ]
    others = [
        f"{method} /{kind}" for method in ("GET", "POST") for kind in ("clusterrolebindings", "namespaces")
    ]

    def answer(request):
        if request.command == "POST":
            return 201, {"name": f"ours{len(request.server.requests)}"}
        return (200, [{"name": "theirs"}]) if request.path.count("/") == 1 else (200, {})

    with plain_server(answer) as target:
        result = run(tmp_path, spec_of(tmp_path, changes + others), target.url, requests=200)
    assert set(result.summary["guarded"]) == set(changes)
    assert {r["operation"] for r in result.requests if "/ours" in r["path"]} == set(changes)
    assert not any("theirs" in request.path for request in target.requests)


@pytest.mark.parametrize(
    ("value", "flags"), [("logout", ()), ("auth.revoke", ()), ("delete", ("--read-only",))]
)
def test_a_value_that_is_a_forbidden_action_is_held_back(tmp_path, value, flags):
    action = {"name": "action", "in": "query", "required": True, "schema": {"enum": ["list", value]}}
    spec = write_spec(tmp_path, {"/api": {"get": {"parameters": [action, {"name": "purge", "in": "query"}]}}})
    with plain_server() as target:
        result = run(tmp_path, spec, target.url, *flags)
    assert "/api?action=list" in [request.path for request in target.requests]
    assert not any(f"action={value}&" in f"{request.path}&" for request in target.requests)
    assert any("purge" in request.path for request in target.requests) == (not flags)
    assert result.summary["held_back"]["GET /api"] > 0
