"""Logging in, staying logged in, and failing a campaign that had no access."""

import base64
import json
import time
from urllib.parse import parse_qsl

import pytest

from tests.rest.support import fuzzer, plain_server, run, write_spec

PASSWORD = "c0rrect horse&"
USER = ("--login-value", "username=ada", "--login-value", f"password={PASSWORD}")
CLIENT = ("--login-value", "client_id=app", "--login-value", f"client_secret={PASSWORD}")
FIXED = ("--auth-header", "Authorization: Bearer token-number-0")
GET = {"get": {"parameters": [{"name": "q", "in": "query"}]}}
PATHS = {"/a": GET, "/b": GET, "/health": GET}


class Door:
    """A server whose tokens last for some requests. /health is public, and errors quote the credentials."""

    def __init__(self, uses=12, denial=(401, {}), header="Authorization", prefix="Bearer "):
        self.uses, self.left, self.issued = uses, uses, 0
        self.denial, self.header, self.prefix = denial, header, prefix
        self.log_in = lambda request: (200, {"access_token": self.issue()})

    def issue(self):
        self.issued, self.left = self.issued + 1, self.uses
        return f"token-number-{self.issued}"

    def __call__(self, request):
        if "/token" in request.path:
            return self.log_in(request)
        if request.path.startswith("/health"):
            return 200, {}
        given = request.headers[self.header]
        if given != f"{self.prefix}token-number-{self.issued}" or self.left <= 0:
            return self.denial[0], {"message": f"{given} is no good"}, self.denial[1]
        self.left -= 1
        return 200, {}


def oauth2(flow, url="/token"):
    flows = {flow: {"tokenUrl": url, "scopes": {"read": "", "write": ""}}}
    return {"components": {"securitySchemes": {"o": {"type": "oauth2", "flows": flows}}}}


def forms(server):
    return [dict(parse_qsl(r.body.decode())) for r in server.requests if "/token" in r.path]


def assert_stayed_in(result, door):
    assert (result.code, result.summary["failure"]) == (0, None)
    assert door.issued >= 2
    assert sum(record["type"] == "login" for record in result.records) == door.issued - 1
    written = [path.read_text() for path in result.folder.rglob("*") if path.is_file()]
    assert not any("token-number" in text or "c0rrect" in text for text in [*written, result.stderr])


@pytest.mark.parametrize("status", [401, 403, 404, 501, 502])
def test_a_run_in_which_nothing_succeeds_fails(tmp_path, status):
    with plain_server(lambda _: (status, {})) as target:
        result = run(tmp_path, write_spec(tmp_path, PATHS), target.url, *FIXED, requests=10)
    assert result.code == 1
    assert f"nothing was tested: no request succeeded (10 of {status})" in result.stderr


def test_a_run_that_is_refused_everywhere_ends_early(tmp_path):
    with plain_server(lambda _: (401, {})) as target:
        result = run(tmp_path, write_spec(tmp_path, PATHS), target.url, requests=10_000)
    assert (result.code, len(target.requests)) == (1, 50)


@pytest.mark.parametrize("status", [401, 403])
def test_public_operations_do_not_hide_a_bad_token(tmp_path, status):
    paths = {"/a": GET, "/health": GET, "/health/db": GET}
    with plain_server(Door(uses=0, denial=(status, {}))) as target:
        result = run(tmp_path, write_spec(tmp_path, paths), target.url, *FIXED)
    assert result.code == 1
    assert "nothing behind the login was tested: every request to 1 operation" in result.stderr


@pytest.mark.parametrize("denial", [(401, {}), (403, {}), (302, {"Location": "/users/sign_in?next=a"})])
@pytest.mark.parametrize("method", ["get", "post"])
def test_a_token_that_expires_ends_the_run(tmp_path, denial, method):
    paths = {"/a": {method: GET["get"]}, "/b": {method: GET["get"]}, "/health": GET}
    with plain_server(Door(denial=denial)) as target:
        result = run(tmp_path, write_spec(tmp_path, paths), target.url, *FIXED, requests=400)
    assert (result.code, len(result.requests) < 400) == (1, True)
    assert f"no longer takes our credentials ({denial[0]})" in result.stderr


@pytest.mark.parametrize("denial", [(419, {}), (301, {"Location": "/oauth2/authorize?client_id=a"})])
def test_other_ways_to_say_that_a_session_is_over(tmp_path, denial):
    with plain_server(Door(uses=4, denial=denial)) as target:
        result = run(tmp_path, write_spec(tmp_path, PATHS), target.url, *FIXED)
    assert f"no longer takes our credentials ({denial[0]})" in result.stderr


@pytest.mark.parametrize(("uses", "said"), [(0, "nothing behind the login"), (4, "no longer takes")])
def test_a_public_post_is_no_proof_of_access(tmp_path, uses, said):
    paths = {"/health": GET, **{path: {"post": {}} for path in ("/a", "/b", "/health/report")}}
    with plain_server(Door(uses)) as target:
        result = run(tmp_path, write_spec(tmp_path, paths), target.url, *FIXED, requests=100 if uses else 30)
    assert (result.code, said in result.stderr) == (1, True)


def test_a_fault_that_is_caught_before_the_login_is_no_proof_of_access(tmp_path):
    body = {"required": True, "content": {"application/json": {"schema": {"const": {}}}}}
    door = Door(uses=0)

    def answer(request):
        return door(request) if request.command == "GET" or request.body == b"{}" else (400, {})

    with plain_server(answer) as target:
        spec = write_spec(tmp_path, {"/health": GET, "/a": {"post": {"requestBody": body}}})
        result = run(tmp_path, spec, target.url, *FIXED)
    assert (result.code, "400" in result.summary["statuses"]) == (1, True)


@pytest.mark.parametrize(("body", "code"), [(b"<!doctype html>", 1), (b"{}", 0)])
def test_a_front_end_that_answers_every_path_is_not_the_api(tmp_path, body, code):
    replies = {"200": {"content": {"application/json": {"schema": {"type": "object"}}}}}
    with plain_server(lambda _: (200, body, {"Content-Type": "text/html"})) as target:
        result = run(
            tmp_path, write_spec(tmp_path, {"/a": {"get": {"responses": replies}}}), target.url, requests=3
        )
    assert (result.code, "was a web page" in result.stderr) == (code, bool(code))


def test_forbidden_operations_are_no_loss_of_access(tmp_path):
    door = Door(uses=1000)
    paths = {"/a": GET, **{f"/admin/{name}": GET for name in "xyz"}}
    with plain_server(lambda r: (403, {}) if "admin" in r.path else door(r)) as target:
        result = run(tmp_path, write_spec(tmp_path, paths), target.url, *FIXED, requests=100)
    assert (result.code, len(result.requests)) == (0, 100)
    assert 0 < sum("probe" in request for request in result.requests) < 20


def test_the_request_after_which_access_was_lost_is_named(tmp_path):
    door = Door(uses=1000)

    def answer(request):
        reply = door(request)
        door.left *= request.path != "/tidy"
        return reply

    paths = {"/a": GET, "/tidy": {"get": {}}, "/health": GET, "/b": GET}
    with plain_server(answer) as target:
        result = run(tmp_path, write_spec(tmp_path, paths), target.url, *FIXED)
    number = next(request["number"] for request in result.requests if request["path"] == "/tidy")
    assert result.summary["access_lost_after"] == {"number": number, "operation": "GET /tidy"}
    assert f"after request {number}, GET /tidy" in result.stderr


def test_losing_one_right_is_a_warning(tmp_path):
    door = Door(uses=1000)

    def answer(request):
        demoted = any(earlier.command == "POST" for earlier in request.server.requests)
        return (403, {}) if demoted and request.path.startswith("/b") else door(request)

    with plain_server(answer) as target:
        result = run(tmp_path, write_spec(tmp_path, {**PATHS, "/tidy": {"post": {}}}), target.url, *FIXED)
    assert result.code == 0
    assert "is now refused; the last change was request" in result.stderr


@pytest.mark.parametrize("status", [401, 403])
def test_the_password_flow_logs_in_and_refreshes(tmp_path, status):
    door = Door(denial=(status, {}))

    def log_in(request):
        if b"refresh_token=spent" in request.body:
            return 400, {"error": "invalid_grant"}
        return 200, {"access_token": door.issue(), "refresh_token": "spent" if door.issued > 1 else "fresh"}

    door.log_in = log_in
    with plain_server() as named, plain_server(door) as target:
        spec = write_spec(tmp_path, PATHS, **oauth2("password", f"{named.url}/token"))
        result = run(tmp_path, spec, target.url, "--login", "oauth2", *USER, requests=80)
    assert_stayed_in(result, door)
    password = {"grant_type": "password", "scope": "read write", "username": "ada", "password": PASSWORD}
    refreshes = [{"grant_type": "refresh_token", "refresh_token": token} for token in ("fresh", "spent")]
    assert forms(target)[:4] == [password, *refreshes, password]
    assert named.requests == []


@pytest.mark.parametrize("as_basic", [True, False])
def test_the_client_flow_gives_its_secret_as_the_server_wants(tmp_path, as_basic):
    door = Door()

    def log_in(request):
        basic = "Basic " + base64.b64encode(b"app:c0rrect%20horse%26").decode()
        in_form = dict(parse_qsl(request.body.decode())).get("client_secret") == PASSWORD
        good = request.headers["Authorization"] == basic if as_basic else in_form
        return (200, {"access_token": door.issue()}) if good else (401, {})

    scheme = {"type": "oauth2", "flow": "application", "tokenUrl": "/elsewhere"}
    spec = write_spec(tmp_path, PATHS, securityDefinitions={"o": scheme})
    with plain_server(log_in) as issuer, plain_server(door) as target:
        login = ("--login", "oauth2", *CLIENT, "--token-url", f"{issuer.url}/token")
        result = run(tmp_path, spec, target.url, *login, "--auth-header", "X-Tenant: ours")
    assert_stayed_in(result, door)
    assert {form["grant_type"] for form in forms(issuer)} == {"client_credentials"}
    assert len(issuer.requests) == door.issued + (not as_basic)
    assert not any(request.headers["X-Tenant"] for request in issuer.requests)


@pytest.mark.parametrize(
    ("url", "path"),
    [("token", "/v1/token"), ("/token", "/token"), ("https://a.invalid/v1/token", "/v1/token")],
)
def test_the_token_url_is_resolved_on_the_target(tmp_path, url, path):
    spec = write_spec(tmp_path, PATHS, servers=[{"url": "/v1"}], **oauth2("clientCredentials", url))
    with plain_server(Door()) as target:
        run(tmp_path, spec, target.url, "--login", "oauth2", *CLIENT, requests=1)
    assert target.requests[0].path == path


@pytest.mark.parametrize(
    ("reply", "flags", "header", "prefix"),
    [
        (lambda t: (200, {"data": {"key": "no", "accessToken": t}}), (), "Authorization", "Bearer "),
        (lambda t: (200, {}, {"Authorization": f"Bearer {t}"}), (), "Authorization", "Bearer "),
        (lambda t: (302, {}, {"Set-Cookie": f"sid={t}; Path=/"}), (), "Cookie", "sid="),
        (
            lambda t: (201, {"token": "no", "a": {"b": t}}),
            ("--login-token", "a.b", "--login-header", "X-Key: k {token}"),
            "X-Key",
            "k ",
        ),
    ],
)
def test_a_login_operation(tmp_path, reply, flags, header, prefix):
    door = Door(header=header, prefix=prefix)
    door.log_in = lambda request: reply(door.issue())
    schema = {"required": ["kind"], "properties": {"kind": {"enum": ["web"]}, "days": {"type": "integer"}}}
    login = {"operationId": "signIn", "requestBody": {"content": {"application/json": {"schema": schema}}}}
    values = ("--login-value", f"user.password={PASSWORD}", "--login-value", "days=2")
    with plain_server(door) as target:
        spec = write_spec(tmp_path, {**PATHS, "/token": {"post": login}})
        result = run(tmp_path, spec, target.url, "--login", "signIn", *values, *flags, "--read-only")
    assert_stayed_in(result, door)
    assert json.loads(target.requests[0].body) == {"user": {"password": PASSWORD}, "days": 2, "kind": "web"}


def test_a_command_prints_the_token_for_the_descriptions_api_key(tmp_path):
    door = Door(header="X-Key", prefix="")
    door.log_in = lambda request: (200, door.issue().encode() + b"\n")
    schemes = {"securitySchemes": {"k": {"type": "apiKey", "in": "header", "name": "X-Key"}}}
    with plain_server(door) as target:
        command = f"curl -qs --noproxy '*' {target.url}/token # c0rrect"
        spec = write_spec(tmp_path, PATHS, components=schemes)
        result = run(tmp_path, spec, target.url, "--login-command", command)
    assert_stayed_in(result, door)


@pytest.mark.parametrize("as_jwt", [False, True])
def test_a_token_is_renewed_before_it_expires(tmp_path, as_jwt):
    def answer(request):
        claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + 0.2}).encode()).decode()
        return 200, {"access_token": f"a.{claims}.c"} if as_jwt else {
            "access_token": "abcd",
            "expires_in": 0.2,
        }

    with plain_server(answer) as target:
        spec = write_spec(tmp_path, PATHS, **oauth2("password"))
        result = run(tmp_path, spec, target.url, "--login", "oauth2", *USER, "--rate-limit", 40, requests=12)
    assert "the token was about to expire" in [record.get("why") for record in result.records]


def test_a_login_that_stops_working_ends_the_run(tmp_path):
    door = Door()
    door.log_in = lambda r: (
        (400, {"sent": r.body.decode()}) if door.issued else (200, {"token": door.issue()})
    )
    with plain_server(door) as target:
        spec = write_spec(tmp_path, PATHS, **oauth2("password"))
        result = run(tmp_path, spec, target.url, "--login", "oauth2", *USER)
    assert (result.code, bool(result.summary["access_lost_after"])) == (1, True)
    assert "could not log in: HTTP 400" in result.stderr
    assert "c0rrect" not in result.stderr + (result.folder / "log.jsonl").read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["--login", "oauth2"], 2, "for username and password"),
        (["--login", "oauth2", *CLIENT], 2, "no client_credentials flow"),
        (["--login", "oauth2", *CLIENT, "--token-url", "here"], 2, "--token-url: not a URL"),
        (["--login", "POST /absent"], 2, "an operation such as"),
        (["--login", "GET /a", *USER], 2, "GET /a has no such parameter"),
        (["--login", "oauth2", "--login-value", "c0rrect"], 2, "expected NAME=VALUE"),
        (["--login", "oauth2", "--login-command", "true"], 2, "give one"),
        ([*USER], 2, "needs --login"),
        (["--login-command", "true", "--login-header", "X-Key: a"], 2, "{token}"),
        (["--login", "oauth2", *USER], 1, "gave no token (its fields: hello)"),
        (["--login", "oauth2", *USER, *CLIENT, "--rate-limit", "0.001"], 2, "no time to log in"),
        (["--login-command", "exit 3"], 1, "exited with code 3"),
        (["--login-command", "echo c0rrect; echo horse"], 1, "print the token alone"),
        (["--login-command", r"""printf %s '{"token": "c0rrect\r\nA: b"}'"""], 1, "cannot go in a header"),
    ],
)
def test_a_bad_login_is_explained_and_leaves_nothing(tmp_path, arguments, code, said):
    spec = write_spec(tmp_path, PATHS, **oauth2("password"))
    with plain_server(lambda r: (401 if r.headers["Authorization"] else 200, {"hello": "there"})) as target:
        got = fuzzer(
            "run", "--spec", spec, "--target", target.url, "--log-dir", tmp_path / "logs", *arguments
        )
    assert (got[0], said in got[2], "c0rrect" in got[2]) == (code, True, False), got
    assert not (tmp_path / "logs").exists()
