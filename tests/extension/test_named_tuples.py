import os
import shutil
from typing import Annotated, Any, NamedTuple, TypedDict

import jsonschema_rs
import pytest
from pydantic import SecretStr

from pillion import Extension, Omit
from pillion.testing import Host


class Point(NamedTuple):
    x: int
    y: int


class Line(NamedTuple):
    start: Point
    size: tuple[int, int]


class Chain(NamedTuple):
    rest: "Chain | None"


class Marked(TypedDict):
    at: Point


class Login(NamedTuple):
    password: str
    pin: SecretStr
    blob: Annotated[str, Omit]


POINT, NAMED = Point(1, 2), {"x": 1, "y": 2}


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (Any, POINT, NAMED),
        (Any, [{"at": [POINT, (3, 4)]}], [{"at": [NAMED, [3, 4]]}]),
        (Any, os.terminal_size((80, 24)), {"columns": 80, "lines": 24}),
        (dict[str, Any], {"at": POINT}, {"at": NAMED}),
        (Point, (1, 2), NAMED),
        (list[Point | str | None], [POINT, "ab", None], [NAMED, "ab", None]),
        (Annotated[dict[str, Point], "note"], {"at": POINT}, {"at": NAMED}),
        (Line, Line(POINT, (3, 4)), {"start": NAMED, "size": [3, 4]}),
        (tuple[int, int], POINT, [1, 2]),
        (Marked, {"at": POINT}, {"at": [1, 2]}),
        (Chain, Chain(Chain(None)), [[None]]),
    ],
)
async def test_a_named_tuple_keeps_its_names_and_fits_the_schema(hint, value, data):
    def give():
        return value

    give.__annotations__["return"] = hint
    (ext := Extension("demo")).tool(give)
    assert await ext.client().invoke("give", {}) == data
    jsonschema_rs.validate(give.tool.output_schema, data)


def test_the_model_reads_the_names_and_no_secret_behind_one():
    ext = Extension("demo")
    ext.tool(shutil.disk_usage)

    @ext.tool
    def login() -> Login:
        return Login("s3cret", SecretStr("s3cret-pin"), "bulky")

    with Host(ext) as host:
        assert list(host.call("disk_usage", path=".").value) == ["total", "used", "free"]
        result = host.call("login")
    assert "bulky" in result.text and "bulky" not in str(result.details)
    assert "s3cret" not in result.text + str(result.details)
