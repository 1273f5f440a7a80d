"""Which replies are findings, which are the same one, and what a replay proves."""

import json
import os
import subprocess

import pytest

from fuzzer.rest.http.client import Reply
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.http.steps import Step
from fuzzer.rest.results.messages import error_type
from tests.rest.support import plain_server, run, write_spec

SAID = "database is locked"
THINGS = {"/things": {"post": {}}, "/things/{id}": {"get": {}}}


def type_of_error(body, media_type="application/json"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    reply = Reply(500, 0, {"content-type": media_type}, data)
    return error_type(Step(None, {"query": {"q": "ours"}}, reply=reply), Masker([]))


@pytest.mark.parametrize(
    ("body", "what"),
    [
        ({"message": SAID}, SAID),
        ({"error": {"message": SAID, "code": 500, "request_id": "xyz"}}, SAID),
        ({"errors": [{"detail": SAID}, {"detail": SAID}]}, SAID),
        ([{"msg": SAID}], SAID),
        ({"data": {"result": {"errorMessage": SAID}}, "path": "/a"}, SAID),
        ({"Message": "failed", "cause": {"reason": SAID}}, f"failed {SAID}"),
        ({"message": json.dumps({"error": {"message": SAID}})}, SAID),
        (SAID, SAID),
        ({"error": "'colour'"}, "colour"),
        ({"errors": {"name": ["ours is taken"]}}, "name _ is taken"),
        ({"problem": SAID, "timestamp": "Monday", "token": "abcd"}, f"problem {SAID} token"),
        ({"error": {"message": "no row 17 for 'x'"}}, "no row _ for _"),
        ({"message": "upstream: " + json.dumps({"error": {"message": SAID}})}, f"upstream: {SAID}"),
        ({"detail": str({"error": {"message": SAID}})}, SAID),
        (
            {"error": f'Traceback (most recent call last):\n  File "a"\n    f()\nOops: {SAID}'},
            f"Oops: {SAID}",
        ),
        ({"message": "Internal error", "code": "DB_LOCKED"}, "Internal error DB_LOCKED"),
        ({"message": "failed: timeout"}, "failed: timeout"),
        ({"message": f"[db:main] {SAID} [id: 7]"}, f"_ {SAID} _"),
    ],
)
def test_the_message_is_found_wherever_it_is(body, what):
    assert type_of_error(body) == what


def test_the_message_of_an_xml_error():
    body = (
        b'<?xml version="1.0"?><Error><s:Message a="b">a &lt; b</s:Message><RequestId>Q</RequestId></Error>'
    )
    assert type_of_error(body, "application/xml") == "a < b"


@pytest.mark.parametrize(
    ("body", "media_type"),
    [
        (f"<e><message><![CDATA[{SAID}]]></message></e>", "text/xml"),
        (f'<error message="{SAID}"/>', "text/xml"),
        (f"<html><head><title>{SAID}</title></head><body>Sorry</body></html>", "text/html"),
        ("it went wrong because " * 20 + SAID, "text/plain"),
    ],
)
def test_the_cause_survives_markup_and_length(body, media_type):
    assert SAID in type_of_error(body.encode(), media_type)


def test_nested_messages_are_separate_findings_and_501_is_none(tmp_path):
    def answer(request):
        said = SAID if request.path.endswith("=a") else "division by zero"
        return 501 if request.path == "/stub" else 500, {"error": {"message": said}}

    mode = {"name": "mode", "in": "query", "required": True, "schema": {"enum": ["a", "b"]}}
    spec = write_spec(tmp_path, {"/a": {"get": {"parameters": [mode]}}, "/stub": {"get": {}}})
    with plain_server(answer) as target:
        result = run(tmp_path, spec, target.url, "--export", tmp_path / "out", requests=80)
    assert len(list((tmp_path / "out").glob("server-error-*/report.md"))) == 2
    assert {(finding["where"], finding["what"]) for finding in result.summary["findings"]} == {
        ("GET /a", f"500 {SAID}"),
        ("GET /a", "500 division by zero"),
    }


@pytest.mark.parametrize(
    ("paths", "later_creations", "state", "failure", "exit_code"),
    [
        (THINGS, 409, "set-up failed", "step 1, POST /things, gave 409", 2),
        (
            {"/things/{id}": {"put": {}, "get": {}}},
            409,
            "set-up failed",
            "step 1, PUT /things/{id}, gave 409",
            2,
        ),
        (THINGS, 201, "did not repeat", None, 0),
    ],
)
def test_a_failed_set_up_is_told_from_a_flaw_that_is_gone(
    tmp_path, paths, later_creations, state, failure, exit_code
):
    made, failed = [], []

    def answer(request):
        if request.command != "GET":
            made.append(request.path if request.command == "PUT" else "/things/77")
            return later_creations if failed else 201, {"id": 77} if request.command == "POST" else {}
        if request.path in made and not failed:
            failed.append(request)
            return 500, {"message": SAID}
        return 404, {}

    with plain_server(answer) as target:
        result = run(tmp_path, write_spec(tmp_path, paths), target.url)
        (finding,) = result.findings("server error")
        script = subprocess.run(
            [result.folder / finding["script"]], env={"PATH": os.environ["PATH"]}, capture_output=True
        )
    assert (finding["state"], finding["set_up_failure"], script.returncode) == (state, failure, exit_code)
