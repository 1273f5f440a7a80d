"""The bytes of a request, by the rules of OpenAPI 3.0.4's Parameter, Encoding and XML objects."""

import email
import os
import subprocess
from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

import pytest

from fuzzer.rest.http.wire import encode
from tests.rest.support import only_operation, plain_server, run, write_spec

FORM, MULTIPART, XML = "application/x-www-form-urlencoded", "multipart/form-data", "application/xml"
VALUES = ("", "a b", ["x", "y,z"], {"w": 1, "h": True})
# For each of VALUES; None where the specification defines nothing.
IN_PATH = {
    ("simple", False): ("_", "a%20b", "x,y%2Cz", "w,1,h,true"),
    ("simple", True): ("_", "a%20b", "x,y%2Cz", "w=1,h=true"),
    ("label", False): ("_", ".a%20b", ".x,y%2Cz", ".w,1,h,true"),
    ("label", True): ("_", ".a%20b", ".x.y%2Cz", ".w=1.h=true"),
    ("matrix", False): (";p", ";p=a%20b", ";p=x,y%2Cz", ";p=w,1,h,true"),
    ("matrix", True): (";p", ";p=a%20b", ";p=x;p=y%2Cz", ";w=1;h=true"),
}
IN_QUERY = {
    ("form", False): ("p=", "p=a%20b", "p=x,y%2Cz", "p=w,1,h,true"),
    ("form", True): ("p=", "p=a%20b", "p=x&p=y%2Cz", "w=1&h=true"),
    ("spaceDelimited", False): (None, None, "p=x%20y%2Cz", "p=w%201%20h%20true"),
    ("pipeDelimited", False): (None, None, "p=x%7Cy%2Cz", "p=w%7C1%7Ch%7Ctrue"),
    ("deepObject", True): (None, None, None, "p%5Bw%5D=1&p%5Bh%5D=true"),
}


def sent(tmp_path, location, value, **declared):
    node = {"parameters": [{"name": "p", "in": location, **declared}]}
    operation = only_operation(tmp_path, node, "/{p}" if location == "path" else "/")
    return encode(operation, {location: {"p": value}})


def body(tmp_path, media_type, value, components=None, **media):
    node = {"requestBody": {"content": {media_type: media}}}
    operation = only_operation(tmp_path, node, components={"schemas": components})
    return encode(operation, {"body": value, "media_type": media_type})


@pytest.mark.parametrize(("style", "explode"), IN_PATH)
def test_styles_in_a_path(tmp_path, style, explode):
    paths = [sent(tmp_path, "path", value, style=style, explode=explode).path for value in VALUES]
    assert paths == [f"/{text}" for text in IN_PATH[style, explode]]


@pytest.mark.parametrize(("style", "explode"), IN_QUERY)
def test_styles_in_a_query_and_a_form(tmp_path, style, explode):
    declared = {"style": style, "explode": explode}
    for value, text in zip(VALUES, IN_QUERY[style, explode], strict=True):
        if text:
            assert sent(tmp_path, "query", value, **declared).path == f"/?{text}"
            assert body(tmp_path, FORM, {"p": value}, encoding={"p": declared}).body == text.encode()


@pytest.mark.parametrize(
    ("location", "declared", "texts"),
    [
        ("header", {}, ("", "a b", "x,y,z", "w,1,h,true")),
        ("header", {"explode": True}, ("", "a b", "x,y,z", "w=1,h=true")),
        ("cookie", {}, ("p=", "p=a%20b", "p=x; p=y%2Cz", "w=1; h=true")),
        ("cookie", {"explode": False}, IN_QUERY["form", False]),
    ],
)
def test_styles_in_headers_and_cookies(tmp_path, location, declared, texts):
    name = "Cookie" if location == "cookie" else "p"
    assert tuple(sent(tmp_path, location, value, **declared).headers[name] for value in VALUES) == texts


@pytest.mark.parametrize(
    ("declared", "value", "query"),
    [
        ({}, [1, True], "p=1&p=true"),
        ({"allowReserved": True}, "a/b:%41%&#", "p=a/b:%41%25%26%23"),
        ({"content": {"application/json": {}}}, ["x"], "p=%5B%22x%22%5D"),
        ({"content": {"text/plain": {}}}, "x", "p=x"),
        ({"type": "array"}, [1, 2], "p=1,2"),
        ({"type": "array", "collectionFormat": "tsv"}, [1, 2], "p=1%092"),
        ({"type": "array", "collectionFormat": "multi"}, [1, 2], "p=1&p=2"),
    ],
)
def test_other_ways_to_write_a_query(tmp_path, declared, value, query):
    assert sent(tmp_path, "query", value, **declared).path == f"/?{query}"


@pytest.mark.parametrize("value", [".", "", ["", ""], "./a", []])
def test_no_label_climbs_out_of_the_path(tmp_path, value):
    assert "." not in sent(tmp_path, "path", value, style="label", explode=True).path


def test_a_forms_fields(tmp_path):
    value = {"deep": {"a": {"b": 1}, "c": [2], "d": [{"e": 3}]}, "map": {"a": 1}, "list": [1, 2], "json": [1]}
    encoding = {"deep": {"style": "deepObject"}, "json": {"contentType": "application/json"}}
    assert parse_qsl(body(tmp_path, FORM, value, encoding=encoding).body.decode()) == [
        *[("deep[a][b]", "1"), ("deep[c][]", "2"), ("deep[d][0][e]", "3")],
        *[("map", '{"a": 1}'), ("list", "1"), ("list", "2"), ("json", "[1]")],
    ]


def test_swaggers_forms_and_xml(tmp_path):
    fields = [{"name": "a", "in": "formData", "type": "array"}]
    fields += [{"name": "b", "in": "formData", "type": "array", "collectionFormat": "multi"}]
    values = {"body": {"a": [1, 2], "b": [3, 4]}, "media_type": FORM}
    assert encode(only_operation(tmp_path, {"parameters": fields}), values).body == b"a=1,2&b=3&b=4"
    node = {"consumes": [XML, "application/json"], "parameters": [{"name": "a", "in": "body"}]}
    assert [one.media_type for one in only_operation(tmp_path, node).bodies] == ["application/json", XML]


def test_the_parts_of_a_multipart_body(tmp_path):
    file = {"type": "string", "format": "binary"}
    schema = {"properties": {"logo": file, "files": {"type": "array", "items": file}}}
    encoding = {
        "logo": {"contentType": "image/png, image/gif", "headers": {"X-Size": {"schema": {"default": 3}}}},
        "note": {"contentType": XML},
        "deep": {"style": "deepObject"},
    }
    value = {"logo": "l", "files": ["f", "g"], "map": {"a": 1}, "note": {"a": 1}, "deep": {"a": "&"}}
    request = body(tmp_path, MULTIPART, value, schema=schema, encoding=encoding)
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + request.body).get_payload()
    assert [
        (
            p.get_param("name", header="content-disposition"),
            p.get_content_type(),
            p.get_payload().split("?>")[-1],
        )
        for p in parts
    ] == [
        ("logo", "image/png", "l"),
        *[("files", "application/octet-stream", text) for text in "fg"],
        ("map", "application/json", '{"a": 1}'),
        ("note", XML, "<note><a>1</a></note>"),
        ("deep[a]", "text/plain", "&"),
    ]
    assert (parts[0]["X-Size"], [bool(part.get_filename()) for part in parts]) == (
        "3",
        [True] * 3 + [False] * 3,
    )


@pytest.mark.parametrize(
    ("own", "items", "value", "written"),
    [
        ({}, {}, "<&", "<Box><p>&lt;&amp;</p></Box>"),
        ({"name": "q"}, {}, True, "<Box><q>true</q></Box>"),
        ({"attribute": True}, {}, "<", '<Box p="&lt;"></Box>'),
        ({"prefix": "s", "namespace": "urn:s"}, {}, 1, '<Box><s:p xmlns:s="urn:s">1</s:p></Box>'),
        ({"namespace": "urn:s"}, {}, 1, '<Box><p xmlns="urn:s">1</p></Box>'),
        ({"x-text": True}, {}, 1, "<Box>1</Box>"),
        ({}, {}, [1, 2], "<Box><p>1</p><p>2</p></Box>"),
        ({"name": "ignored"}, {"name": "i"}, [1, 2], "<Box><i>1</i><i>2</i></Box>"),
        ({"wrapped": True}, {}, [1], "<Box><p><p>1</p></p></Box>"),
        ({"wrapped": True}, {"name": "i"}, [1], "<Box><p><i>1</i></p></Box>"),
        ({"wrapped": True, "name": "q"}, {"name": "i"}, [1], "<Box><q><i>1</i></q></Box>"),
        ({"wrapped": True, "name": "q"}, {}, [1], "<Box><q><q>1</q></q></Box>"),
        ({}, {}, {"1 a": 1}, "<Box><p><_1_a>1</_1_a></p></Box>"),
    ],
)
def test_xml_objects(tmp_path, own, items, value, written):
    box = {"properties": {"p": {"xml": own, "items": {"xml": items}}}}
    request = body(tmp_path, XML, {"p": value}, {"Box": box}, schema={"$ref": "#/components/schemas/Box"})
    assert request.body.decode().partition("?>")[2] == written
    assert ElementTree.fromstring(request.body).tag == "Box"


def test_the_items_of_an_xml_list_are_named_after_their_schema(tmp_path):
    schema = {"type": "array", "xml": {"name": "all"}, "items": {"$ref": "#/components/schemas/Box"}}
    request = body(tmp_path, XML, [{"p": 1}], {"Box": {"type": "object"}}, schema=schema)
    assert request.body.endswith(b"<all><Box><p>1</p></Box></all>")


def test_an_xml_example_is_sent_as_written(tmp_path):
    assert body(tmp_path, "text/xml", "<a/>", schema={"type": "object"}).body == b"<a/>"


def test_a_campaign_makes_objects_and_arrays_for_parameters(tmp_path):
    size = {"type": "object", "properties": {"w": {"enum": [3]}}}
    pair = {
        "type": "array",
        "minItems": "2",
        "items": {"type": "integer", "minimum": "50", "maximum": "50.0"},
    }
    parameters = [
        {"name": "size", "in": "path", "style": "matrix", "explode": True, "schema": size},
        {"name": "pair", "in": "path", "schema": pair},
        {"name": "free", "in": "query", "required": True, "schema": {"additionalProperties": {"enum": [7]}}},
        {"name": "h", "in": "header", "required": "true", "explode": True, "schema": size},
    ]
    with plain_server() as target:
        spec = write_spec(tmp_path, {"/a/{size}/{pair}": {"get": {"parameters": parameters}}})
        run(tmp_path, spec, target.url, requests=1)
    assert (target.requests[0].path, target.requests[0].headers["h"]) == ("/a/;w=3/50,50?key=7", "w=3")


def test_a_free_form_object_cannot_override_credentials_or_the_method(tmp_path):
    schemes = {"securitySchemes": {"k": {"type": "apiKey", "in": "query", "name": "token"}}}
    operation = only_operation(tmp_path, {"parameters": [{"name": "p", "in": "query"}]}, components=schemes)
    assert encode(operation, {"query": {"p": {"Token": 1, "_method": "DELETE", "a": 2}}}).path == "/a?a=2"


def test_bounds_written_as_strings(tmp_path):
    written = {
        "minimum": "1.5",
        "exclusiveMinimum": "true",
        "maximum": "9007199254740993",
        "multipleOf": "nan",
    }
    written |= {"minLength": "2", "maxLength": 4.0, "minItems": "-1", "maxItems": "many"}
    operation = only_operation(tmp_path, {"parameters": [{"name": "p", "in": "query", "schema": written}]})
    read = {"exclusiveMinimum": 1.5, "maximum": 2**53 + 1, "minLength": 2, "maxLength": 4}
    assert operation.parameters[0].schema == read


@pytest.mark.parametrize(
    ("given", "paths"),
    [
        ("", ["/v1/a", "/v1/files/b", "/v2/c", "/d"]),
        ("/proxy/v1", ["/proxy/v1/a", "/proxy/v1/files/b", "/proxy/v2/c", "/proxy/d"]),
        ("/other", ["/other/a", "/other/files/b", "/other/v2/c", "/other/d"]),
    ],
)
def test_an_operations_own_base_path(tmp_path, given, paths):
    second = [{"url": "https://b.invalid/{v}", "variables": {"v": {"default": "v2"}}}]
    described = {
        "/a": {"get": {}},
        "/b": {"servers": [{"url": "/v1/files"}], "get": {}},
        "/c": {"servers": [{"url": "/v1/files"}], "get": {"servers": second}},
        "/d": {"get": {"servers": [{"url": "https://d.invalid"}]}},
    }
    spec = write_spec(tmp_path, described, servers=[{"url": "https://a.invalid/v1"}])
    with plain_server(lambda _: (500, {})) as target:
        result = run(tmp_path, spec, target.url + given, requests=20)
        assert {urlsplit(request.path).path for request in target.requests} == set(paths)
        target.requests.clear()
        for finding in result.findings("server error"):
            subprocess.run(
                [result.folder / finding["script"]], env={"PATH": os.environ["PATH"]}, capture_output=True
            )
    assert [request.path for request in target.requests] == paths
