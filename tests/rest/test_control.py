"""Where requests go, how fast, and what happens when a server misbehaves."""

import itertools
import json
import socket
import threading
import time

import pytest

from tests.rest.support import fuzzer, plain_server, run, write_spec

GET = {"get": {"responses": {}}}


def parameter(name, location, **more):
    return {"name": name, "in": location, "required": True, "schema": {"type": "string"}, **more}


def test_nothing_goes_to_another_server(tmp_path, monkeypatch):
    with plain_server() as other, plain_server(lambda _: (307, {}, {"Location": other.url})) as target:
        for variable in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(variable, other.url)
        host = other.url.removeprefix("http://")
        servers = [{"url": f"{other.url}/v1"}]
        paths = {
            "/a/{name}": {"servers": servers, "get": {"parameters": [parameter("Host", "header")]}},
            f"//{host}/b": GET,
            f"@{host}/c": GET,
            "/../d": GET,
            "/e": {"$ref": f"{other.url}/item.json"},
        }
        result = run(tmp_path, write_spec(tmp_path, paths, servers=servers), target.url, requests=120)
        code, _, said = fuzzer("run", "--spec", f"{target.url}/spec", "--target", target.url)
    assert other.requests == []
    assert (code, "redirects are not followed" in said) == (2, True)
    sent = target.requests[:-1]
    assert {request.headers["Host"] for request in sent} == {target.url.removeprefix("http://")}
    assert all(request.path.startswith("/v1/") and "/.." not in request.path for request in sent)
    assert result.records[0]["skipped"].keys() == {f"GET @{host}/c", "GET /../d", "/e"}


def test_remote_references_are_fetched_when_asked_but_without_credentials(tmp_path):
    with plain_server(lambda _: (200, GET)) as other, plain_server() as target:
        spec = write_spec(tmp_path, {"/e": {"$ref": f"{other.url}/item.json"}})
        result = run(
            tmp_path, spec, target.url, "--allow-remote-refs", "--auth-header", "X-Key:abcdefgh", requests=2
        )
    assert result.working == {"GET /e"}
    assert [request.headers["X-Key"] for request in other.requests] == [None]


def test_generated_values_never_override_credentials(tmp_path):
    parameters = [parameter("token", "query"), parameter("x-key", "header"), parameter("sid", "cookie")]
    schemes = {"securitySchemes": {"a": {"type": "apiKey", "in": "query", "name": "token"}}}
    spec = write_spec(tmp_path, {"/a": {"get": {"parameters": parameters}}}, components=schemes)
    with plain_server() as target:
        run(tmp_path, spec, target.url, "--auth-header", "X-Key:abc:def", "--auth-header", "Cookie: sid=mine")
    seen = {(r.path, *r.headers.get_all("x-key"), r.headers["cookie"]) for r in target.requests}
    assert seen == {("/a", "abc:def", "sid=mine")}


def test_a_weak_secret_does_not_garble_the_results(tmp_path):
    headers = (
        "--auth-header",
        "Authorization: Basic Ym9iOmFkbWlu",
        "--auth-header",
        "X-Tenant: work",
    )  # bob:admin
    with plain_server(lambda _: (500, {})) as target:
        result = run(tmp_path, write_spec(tmp_path, {"/admin": GET}), target.url, *headers, requests=2)
    (finding,) = result.findings("server error")
    assert finding["where"] == "GET /admin"
    assert "[masked]" not in (result.folder / finding["script"]).read_text()


def test_retry_after_and_the_rate_limit_are_honoured(tmp_path):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return (503, {}, {"Retry-After": "1"}) if len(times) == 1 else (200, {})

    with plain_server(answer) as target:
        result = run(tmp_path, write_spec(tmp_path, {"/a": GET}), target.url, "--rate-limit", 20, requests=8)
    assert times[1] - times[0] >= 1
    assert times[-1] - times[0] >= 1 + 6 / 20
    assert result.summary["findings"] == []


def test_a_pause_longer_than_the_budget_ends_the_campaign(tmp_path):
    with plain_server(lambda _: (429, {}, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"})) as target:
        result = run(tmp_path, write_spec(tmp_path, {"/a": GET}), target.url, "--time-budget", "5m")
    assert (len(target.requests), result.summary["stopped_by"]) == (1, "time budget")


def test_slow_huge_and_malformed_replies(tmp_path):
    release = threading.Event()

    def answer(request):
        if request.path == "/slow":
            release.wait()
        return 200, {"/huge": b"[" + b"0," * 500_000, "/deep": b"[" * 900 + b"]" * 900}.get(
            request.path, b"{"
        )

    typed = {"get": {"responses": {"200": {"content": {"application/json": {"schema": {"type": "object"}}}}}}}
    spec = write_spec(tmp_path, {"/slow": GET, "/huge": typed, "/deep": GET, "/cut": typed})
    with plain_server(answer) as target:
        result = run(tmp_path, spec, target.url, "--timeout", 0.5, "--max-reply-bytes", 10_000, requests=7)
        release.set()
    troubles = {
        (request["operation"], request["trouble"]) for request in result.requests if "trouble" in request
    }
    assert troubles == {("GET /slow", "timeout"), ("GET /huge", "reply too large")}
    assert {(f["where"], f["what"]) for f in result.summary["findings"]} == {
        ("GET /slow", "timeout"),
        ("GET /cut", "200 reply is not valid JSON"),
    }


def test_a_server_that_dies_leaves_results_that_name_the_request(tmp_path, monkeypatch):
    monkeypatch.setattr("fuzzer.rest.exploration.sender._RESTART_PAUSES_S", (0.01,))

    def answer(request):
        if request.path != "/fatal":
            return 200, {}
        request.server.shutdown()
        request.server.socket.close()

    with plain_server(answer) as target:
        result = run(tmp_path, write_spec(tmp_path, {"/a": GET, "/fatal": GET, "/b": GET}), target.url)
    assert (result.code, "went down after GET /fatal" in result.stderr) == (1, True)
    assert [finding["where"] for finding in result.findings("server down")] == ["GET /fatal"]
    assert json.loads((result.folder / "summary.json").read_text())["operations_2xx"] == 1


def test_minimise_time_finishes_what_the_time_budget_left(tmp_path):
    with plain_server(lambda _: (500, {})) as target:
        limits = ("--time-budget", 0.3, "--rate-limit", 2, "--minimise-time", 60)
        result = run(tmp_path, write_spec(tmp_path, {"/a": GET}), target.url, *limits)
    assert [finding["state"] for finding in result.findings("server error")] == ["minimised"]


def test_a_server_that_is_not_running(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = run(
            tmp_path, write_spec(tmp_path, {"/a": GET}), f"http://127.0.0.1:{unused.getsockname()[1]}"
        )
    assert (result.code, result.summary["findings"]) == (1, [])
    assert "cannot connect" in result.stderr


def test_links_join_what_no_name_or_path_would(tmp_path):
    tickets = (f"t-{number}" for number in itertools.count(500))

    def answer(request):
        if request.command == "POST":
            return 200, {"x": [{"y": next(tickets)}]}
        return (200 if request.path.startswith("/lookup/t-5") else 404), {}

    link = {"operationId": "look", "parameters": {"q": "$response.body#/x/0/y"}}
    paths = {
        "/begin": {"post": {"responses": {"200": {"links": {"next": link}}}}},
        "/lookup/{q}": {"get": {"operationId": "look"}},
    }
    with plain_server(answer) as target:
        result = run(tmp_path, write_spec(tmp_path, paths), target.url, requests=6)
    first = next(request for request in result.requests if request["operation"].startswith("GET"))
    assert (first["sequence"], first["status"]) == (
        ["POST /begin", "GET /lookup/{q}"],
        200,
    )


def test_a_field_that_only_an_error_mentions_is_learned(tmp_path):
    def answer(request):
        return (
            (201, {})
            if b'"colour"' in request.body
            else (400, {"message": "'colour' is a required property"})
        )

    body = {"content": {"application/json": {"schema": {"type": "object"}}}}
    with plain_server(answer) as target:
        result = run(
            tmp_path, write_spec(tmp_path, {"/cars": {"post": {"requestBody": body}}}), target.url, requests=2
        )
    assert result.working == {"POST /cars"}


def test_flags_beat_the_environment_which_beats_the_env_file(tmp_path, monkeypatch):
    with plain_server() as target:
        (tmp_path / "env").write_text(
            f"\ufeff# ours\r\nFUZZER_REST_SPEC={write_spec(tmp_path, {'/a': GET})}\r\n"
            f"export FUZZER_REST_TARGET={target.url}\r\nFUZZER_REST_AUTH_HEADER='A: one$x'\r\n"
            "FUZZER_REST_AUTH_HEADER_2=B:two\r\nFUZZER_REST_MAX_REQUESTS=9\r\nFUZZER_REST_CONFIG_LABEL=file\r\n"
        )
        monkeypatch.setenv("FUZZER_REST_MAX_REQUESTS", "3")
        monkeypatch.setenv("FUZZER_REST_CONFIG_LABEL", "environment")
        monkeypatch.chdir(tmp_path)
        _, out, _ = fuzzer("run", "--env-file", "env", "--config-label", "../flag", "--json")
    assert (json.loads(out)["label"], json.loads(out)["folder"][:17]) == ("../flag", "rest-logs/___flag")
    assert [(request.headers["A"], request.headers["B"]) for request in target.requests] == [
        ("one$x", "two")
    ] * 3


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--target", "localhost:80"], "--target: not a URL"),
        (["--spec", "absent.yaml"], "absent.yaml: No such file"),
        (["--auth-header", "Bearer hunter2"], "expected NAME:VALUE"),
        (["--max-requests", "0"], "1 or more"),
        (["--time-budget", "nan"], "over 0"),
        (["--exclude", "/typo"], "matches no operation"),
        (["--include", "("], "not a regular expression"),
        (["--explorer", "llm_guided"], "add --agent"),
        (["--strategy", "llm_pregenerated"], "--llm-payloads"),
        (["--llm-payloads", "spec.json"], "payloads: Field required"),
        (["--dictionaries-dir", "."], "not a JSON list"),
        (["--env-file", "env"], "FUZZER_REST_READONLY: no such setting"),
        (["--export", "env"], "not a folder"),
        (["--sarif", "absent/r.sarif"], "no such folder"),
        (["--log-dir", "env"], "choose another folder"),
    ],
)
def test_bad_input_is_refused_before_any_request(tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FUZZER_AGENT", raising=False)
    (tmp_path / "env").write_text("FUZZER_REST_READONLY=1\n")
    with plain_server() as target:
        code, _, err = fuzzer(
            "run", "--spec", write_spec(tmp_path, {"/a": GET}), "--target", target.url, *arguments
        )
    assert (code, target.requests) == (2, [])
    assert said in err
    assert "hunter2" not in err
