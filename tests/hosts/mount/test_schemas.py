"""Schemas that others wrote."""

import json
import random
import runpy
from pathlib import Path

import pytest

from pillion import Extension
from pillion.extension.mounts.signature import ForeignSignature

pytestmark = pytest.mark.usefixtures("patient")

TEXT, COUNT = {"type": "string"}, {"type": "integer"}


def thing(required=(), **properties):
    schema = {"type": "object", "properties": properties}
    return schema | ({"required": list(required)} if required else {})


# The daemon's schema, what the model is told, good arguments, what is sent, and bad arguments.
CASES = {
    "union": (
        {
            "oneOf": [
                thing(["kind", "path"], kind={"const": "file"}, path=TEXT),
                thing(["kind", "line"], kind={"const": "line"}, line=COUNT),
            ]
        },
        thing(["kind"], kind=TEXT | {"enum": ["file", "line"]}, path=TEXT, line=COUNT)
        | {"description": "Give kind and path, or kind and line."},
        {"kind": "line", "line": "3"},
        {"kind": "line", "line": 3},
        ({"kind": "line", "path": "a"}, "line: Field required"),
    ),
    "either": (
        thing(id=COUNT, name=TEXT) | {"anyOf": [{"required": ["id"]}, {"required": ["name"]}]},
        thing(id=COUNT, name=TEXT) | {"description": "Give id, or name."},
        {"id": 1, "name": None},
        {"id": 1},
        ({}, "id: Field required"),
    ),
    "references": (
        {
            "$ref": "#/definitions/In",
            "definitions": {
                "In": {"allOf": [thing(["a"], a=TEXT), thing(b={"$ref": "#/definitions/a%20b"})]},
                "a b": thing(n=COUNT),
            },
        },
        thing(["a"], a=TEXT, b=thing(n=COUNT)),
        {"a": "x", "b": '{"n": 1}'},
        {"a": "x", "b": {"n": 1}},
        ({"a": "x", "b": {"n": "s3cret"}}, "b.n: The value is not of type"),
    ),
    "recursive": (
        thing(next={"$ref": "#"}, n=COUNT),
        thing(next={"type": "object"}, n=COUNT),
        {"next": {"next": {"n": 1}}},
        {"next": {"next": {"n": 1}}},
        ({"next": {"next": {"n": "s3cret"}}}, "next.next.n"),
    ),
    "array": (
        {"type": "array", "items": TEXT},
        thing(["input"], input={"type": "array", "items": TEXT}),
        {"input": ["a"]},
        ["a"],
        ({"input": [["s3cret"]]}, "input.0"),
    ),
    "old_drafts": (
        thing(
            pair={"type": "array", "items": [TEXT, COUNT]},
            size={"type": "number", "minimum": 0, "exclusiveMinimum": True},
            note={"type": ["string", "null"]},
            any={"type": "array"},
        ),
        thing(
            pair={"type": "array", "prefixItems": [TEXT, COUNT], "items": {}},
            size={"type": "number", "exclusiveMinimum": 0},
            note=TEXT,
            any={"type": "array", "items": {}},
        ),
        {"pair": ["a", 1], "note": None},
        {"pair": ["a", 1], "note": None},
        ({"size": 0}, "size"),
    ),
    "odd_names": (
        thing(["$top"], **{"$top": COUNT, "page[size]": COUNT, "__proto__": TEXT, "ok": TEXT}),
        thing(["top"], top=COUNT, page_size=COUNT, proto=TEXT, ok=TEXT),
        {"top": 1, "page_size": 2, "proto": "x"},
        {"$top": 1, "page[size]": 2, "__proto__": "x"},
        ({"ok": "s3cret"}, "top: Field required"),
    ),
    "pattern": (
        thing(id=TEXT | {"pattern": "^(a+)+$"}),
        thing(id=TEXT | {"description": "Must match: ^(a+)+$"}),
        {"id": "aa"},
        {"id": "aa"},
        ({"id": "a" * 80 + "s3cret"}, "id"),
    ),
}


@pytest.mark.parametrize("host_name", ["in-process", "pi-1.11.0"])
def test_each_form_is_told_plainly_and_sent_as_the_daemon_takes_it(start, foreign, extension):
    demo = foreign()
    for name, case in CASES.items():
        demo.add(name, case[0])
    host = start(extension(demo.mount()))
    tools = host.tools()
    for name, (_, told, good, sent, (bad, complaint)) in CASES.items():
        assert tools[name].parameters == told
        assert json.loads(host.call(name, **good).text) == {"echoed": sent}
        refusal = host.call(name, **bad).text
        assert refusal.startswith("invalid-input")
        assert complaint in refusal
        assert "s3cret" not in refusal
    assert len(demo.calls) == len(CASES)


def test_guards_see_an_arguments_own_name_and_secrets_hide_under_either(pillion_host, foreign):
    demo, ext, seen = foreign(), Extension("client"), []
    secret = {"$defs": {"s": TEXT | {"writeOnly": True}}}
    demo.add("odd", thing(**{"$pin": {"$ref": "#/$defs/s"}, "$top": COUNT}) | secret)
    demo.add("bare", {"$ref": "#/$defs/s"} | secret)
    ext.mount(demo.url, token="ordinary")

    @ext.guard("odd")
    def cap(call):
        seen.append(dict(call.input))
        call.input["$top"] = 5

    host = pillion_host(ext)
    assert "open-sesame" not in host.call("odd", pin="open-sesame", top=99).text
    assert "open-sesame" not in host.call("bare", input="open-sesame").text
    assert seen == [{"$pin": "open-sesame", "$top": 99}]
    assert demo.calls[0]["input"] == {"$pin": "open-sesame", "$top": 5}


def test_no_reference_is_fetched_or_multiplied(pillion_host, foreign):
    demo, ext = foreign(), Extension("client")
    demo.add("remote", thing(["n"], a={"$ref": f"{demo.url}/schema"}, n=COUNT))
    demo.add("dialect", thing(["n"], n=COUNT) | {"$schema": f"{demo.url}/schema"})
    for keyword in ("allOf", "anyOf"):
        levels = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 9} for n in range(30)}
        bomb = thing(["n"], a={"$ref": "#/$defs/d0"}, n=COUNT) | {"$defs": levels | {"d30": COUNT}}
        demo.add(keyword, bomb)
    ext.mount(demo.url, token="ordinary")
    host = pillion_host(ext)
    for name, tool in host.tools().items():
        assert list(tool.parameters["properties"])[-1] == "n"
        assert not host.call(name, n=1, a=1).is_error
        assert host.call(name).text.startswith("invalid-input")
    assert len(demo.calls) == 4
    assert not [path for path in demo.paths if "schema" in path]


def test_a_daemons_pattern_for_its_own_keys_cannot_hang_redaction(pillion_host, foreign):
    demo, ext = foreign(), Extension("client")
    demo.add("slow", outputSchema={"patternProperties": {"^(a|a)+$": {"writeOnly": True}}})
    demo.replies["slow"] = 200, {"output": {"a" * 80 + "!": "s3cret"}}
    ext.mount(demo.url, token="ordinary")
    assert "s3cret" not in pillion_host(ext).call("slow").text


class Given:
    def __init__(self, schema):
        self.input_schema = self.output_schema = schema


def test_any_schema_becomes_one_that_providers_accept():
    check = runpy.run_path(str(Path(__file__).parents[3] / "fuzz" / "schemas.py"))["check"]
    chance = random.Random(0)
    for _ in range(500):
        check(chance.randbytes(200))


@pytest.mark.parametrize("members", [[{"type": "null"}], [{"type": "null"}, {"const": None}]])
def test_a_union_of_nulls_is_still_an_argument(members):
    assert ForeignSignature(Given({"anyOf": members})).parse({}) is None


@pytest.mark.parametrize("keyword", ["items", "additionalProperties", "not"])
def test_a_deep_schema_is_cut_short(keyword):
    schema = TEXT
    for _ in range(180):
        schema = {"type": ["array", "object"], keyword: schema}
    signature = ForeignSignature(Given(thing(a=schema)))
    assert len(json.dumps(signature.parameters)) < 5000
    assert signature.parse({}) == {}
