"""Descriptions as they are written, and the bytes that come of them."""

import json
import os
import random
import subprocess

import jsonschema
import pytest

from fuzzer.base.errors import UsageError
from fuzzer.rest import selection
from fuzzer.rest.generation.dictionary import AWKWARD, Dictionary
from fuzzer.rest.generation.values import Scalars
from fuzzer.rest.http.client import Reply
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.http.steps import Step
from fuzzer.rest.http.wire import encode
from fuzzer.rest.results import checks
from fuzzer.rest.results.script import curl_script
from fuzzer.rest.settings import Scope
from tests.rest.support import only_operation, plain_server, run

SWAGGER = """\
swagger: 2.0
basePath: /v2/
paths:
  /trees:
    post:
      parameters: [{name: body, in: body, schema: {$ref: 'parts/tree.yaml#/Tree'}}]
      responses: {200: {schema: {$ref: '#/definitions/Absent'}}}
    get:
      parameters:
        - {name: on, in: query, required: true, type: array, minItems: 2, collectionFormat: pipes,
           items: {enum: [no]}}
        - {name: day, in: query, required: true, type: string, enum: [2024-01-02], minLength: oops}
    put:
      parameters: [{$ref: '#/parameters/absent'}]
    patch:
      parameters: [{$ref: '../outside.yaml'}]
  /files/{undeclared}:
    post:
      parameters: [{name: upload, in: formData, type: file, required: true}]
"""
TREE = """\
Tree:
  required: [size, kids]
  properties: {size: {type: integer, minimum: 3, exclusiveMinimum: true}, kids: {items: {$ref: '#/Tree'}}}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_swagger_in_yaml_with_recursion_and_small_errors(tmp_path, encoding):
    (tmp_path / "api" / "parts").mkdir(parents=True)
    (tmp_path / "outside.yaml").write_text("{name: a, in: query}")
    (tmp_path / "api" / "parts" / "tree.yaml").write_text(TREE)
    (tmp_path / "api" / "api.yaml").write_text(SWAGGER, encoding, newline="\r\n")
    with plain_server() as target:
        result = run(tmp_path, tmp_path / "api" / "api.yaml", target.url)
    assert target.requests[0].path == "/v2/trees?on=no%7Cno&day=2024-01-02"
    tree = json.loads(next(request.body for request in target.requests if request.command == "POST"))
    assert min(tree["size"], tree["kids"][0]["size"]) > 3
    assert any(b'name="upload"; filename=' in request.body for request in target.requests)
    assert "skipped PUT /trees: $ref #/parameters/absent points at nothing" in result.stderr
    assert "skipped PATCH /trees: $ref ../outside.yaml: outside" in result.stderr
    assert "POST /trees: its 200 reply" in result.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a: [\nb: {", "spec:3: neither JSON nor YAML"),
        ("<html>", "no `openapi"),
        ("openapi: 3.1.0", "no usable"),
    ],
)
def test_what_is_no_description(tmp_path, text, said):
    (tmp_path / "spec").write_text(text + "\n")
    with pytest.raises(UsageError, match=said):
        selection.load(Scope(str(tmp_path / "spec")))


@pytest.mark.parametrize(
    "schema",
    [
        {"type": ["integer"], "exclusiveMinimum": 10, "multipleOf": 5},
        {"type": ["number"], "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": ["integer"], "maximum": -3},
        {"type": ["string"], "pattern": r"^[A-Z]{3}-\d{4}$"},
        {"type": ["string"], "maxLength": 2},
        {"type": ["string"], "minLength": 40},
        {"type": ["string"], "format": "uuid"},
    ],
)
def test_made_up_values_obey_their_schema(schema):
    scalars = Scalars(random.Random(0), Dictionary())
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    assert all(validator.is_valid(scalars.make("x", schema)) for _ in range(20))


@pytest.mark.parametrize(
    ("schema", "reply", "violations"),
    [
        ({"type": "string", "enum": ["a"], "nullable": True}, None, []),
        ({"allOf": [{"type": "object"}], "nullable": True}, None, []),
        ({"type": ["string", "null"]}, None, []),
        ({"type": "string"}, None, ["200 reply is null, not string"]),
        ({"required": ["p", "q"], "properties": {"p": {"writeOnly": True}}}, {}, ["200 reply lacks q"]),
        ({"items": {"type": "integer"}}, [1] * 50 + ["x", "y"], ["200 reply.* is string, not integer"]),
    ],
)
def test_replies_against_their_schema(tmp_path, schema, reply, violations):
    operation = only_operation(
        tmp_path, {"responses": {"2XX": {"content": {"application/json": {"schema": schema}}}}}
    )
    step = Step(operation, {}, reply=Reply(200, 0, json=reply))
    assert [symptom.what for symptom in checks.symptoms(step, Masker([]))] == violations


@pytest.mark.parametrize(
    "media_type", ["application/json", "application/xml", "multipart/form-data", "text/plain"]
)
def test_a_script_sends_the_same_bytes_and_runs_nothing_else(tmp_path, media_type):
    text = "-$(touch hit)`touch hit`" + "".join(AWKWARD["string"].values())
    node = {"parameters": [{"name": "h", "in": "header"}], "requestBody": {"content": {media_type: {}}}}
    operation = only_operation(tmp_path, node, "/a'$(touch hit)/{p}")
    body = text if media_type == "text/plain" else {"k": text}
    step = Step(
        operation, {"path": {"p": text}, "header": {"h": text}, "body": body, "media_type": media_type}
    )
    with plain_server() as target:
        (tmp_path / "s.sh").write_text(curl_script("x\ntouch hit", [step], target.url, [], 5))
        subprocess.run(["sh", "s.sh"], cwd=tmp_path, env={"PATH": os.environ["PATH"]}, capture_output=True)
    (seen,), meant = target.requests, encode(operation, step.values)
    assert (seen.path, seen.headers["h"], seen.body) == (meant.path, meant.headers["h"], meant.body)
    assert not (tmp_path / "hit").exists()
