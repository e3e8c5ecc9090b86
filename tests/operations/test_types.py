from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import functools
import json
import socket
import typing
import uuid
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import numpy as np
import pandas as pd
import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, create_model, with_config

from pillion import Context, Extension, Failure, Image, UsageError


class Colour(enum.Enum):
    RED = "red"


class Point(TypedDict):
    x: int
    label: NotRequired[str]


@dataclasses.dataclass
class Node:
    title: str
    children: list[Node] = dataclasses.field(default_factory=list)


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    owner: Node | None


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


def echo_of(kind):
    def echo(value):
        seen.append(value)
        return value

    seen = []
    echo.__annotations__ = {"value": kind, "return": kind}
    ext = Extension("demo")
    ext.tool(echo)
    return ext, seen


@pytest.mark.parametrize(
    ("kind", "data", "value"),
    [
        (Colour, "red", Colour.RED),
        (Point, {"x": 1}, {"x": 1}),
        (Node, {"title": "a", "children": []}, Node("a")),
        (Pet, {"kind": "cat", "lives": 3}, Cat(kind="cat", lives=3)),
        (dt.date, "2027-01-02", dt.date(2027, 1, 2)),
        (dt.timedelta, "PT1M", dt.timedelta(minutes=1)),
        (Path, "a/b", Path("a/b")),
        (Decimal, "1.10", Decimal("1.10")),
        (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1)),
        (SecretStr, "s3cret", SecretStr("s3cret")),
        (list[SecretStr | None], ["s3cret", None], [SecretStr("s3cret"), None]),
        (int | str, "007", "007"),
        (str | Point, '{"x": 1}', '{"x": 1}'),
        (tuple[int, Colour], [1, "red"], (1, Colour.RED)),
        (dict[int, bool], {"1": True}, {1: True}),
        (set[int], [1], {1}),
        (str, "**********", "**********"),
    ],
)
async def test_ordinary_python_goes_in_and_comes_out(kind, data, value):
    ext, seen = echo_of(kind)
    assert await ext.client().invoke("echo", {"value": data}) == data
    assert seen == [value]
    assert "#/" not in json.dumps([ext.tools["echo"].parameters, ext.tools["echo"].output_schema])


async def test_slips_are_undone_at_any_depth():
    ext, seen = echo_of(list[Pet])
    pets = [
        '{"kind": "dog", "owner": "{\\"title\\": \\"a\\"}"}',
        {"kind": "dog"},
        {"kind": "cat", "lives": None},
    ]
    await ext.client().invoke("echo", {"value": json.dumps(pets)})
    assert seen == [
        [Dog(kind="dog", owner=Node("a")), Dog(kind="dog", owner=None), Cat(kind="cat")]
    ]


def refuse(value):
    raise ValueError(f"{value!r} is taken")


@pytest.mark.parametrize(
    ("kind", "data", "reason"),
    [
        (Annotated[str, Field(max_length=3)], "s3cret", "at most 3 characters"),
        (Annotated[str, AfterValidator(refuse)], "s3cret", "is taken"),
        (Pet, {"kind": "s3cret"}, "'kind' should be one of 'cat', 'dog'"),
        (Point, '{"x": "s3cret"', "should be an object"),
    ],
)
async def test_a_reason_never_quotes_the_value(kind, data, reason):
    with pytest.raises(Failure) as caught:
        await echo_of(kind)[0].client().invoke("echo", {"value": data})
    (issue,) = caught.value.details["issues"]
    assert reason in issue["message"]
    assert "s3cret" not in repr(issue)


def test_a_schema_whose_inlining_would_explode_stays_bounded():
    model = Cat
    for level in range(40):
        model = create_model(f"Level{level}", left=model, right=model)
    assert len(json.dumps(echo_of(model)[0].tools["echo"].parameters)) < 2_000_000


@pytest.mark.parametrize(
    "docstring",
    [
        "Find.\n\nArgs:\n    text: What to\n        look for.",
        "Find.\n\n:param text: What to look for.",
        "Find.\n\nParameters\n----------\ntext : str\n    What to look for.",
    ],
)
def test_a_docstring_describes_the_tool_and_its_parameters(docstring):
    def find(text: str, ctx: Context, title: int = Field(1, description="Own.")): ...

    find.__doc__ = docstring
    tool = Extension("demo").tool(find).tool
    assert tool.description == "Find."
    assert tool.parameters["properties"] == {
        "text": {"type": "string", "description": "What to look for."},
        "title": {"type": "integer", "description": "Own.", "default": 1},
    }


async def test_local_classes_methods_partials_and_wrappers_are_tools():
    ext = Extension("demo")

    class Local(BaseModel):
        n: int

    class Counter:
        def add(self, n: int) -> int:
            return n + 1

    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @ext.tool
    @logged
    async def wrapped(item: Local) -> int:
        return item.n

    def scale(by: int, colour: Colour) -> str:
        return colour.name * by

    ext.tool(Counter().add)
    ext.tool(functools.partial(scale, 2))
    client = ext.client()
    assert await client.invoke("wrapped", {"item": {"n": 1}}) == 1
    assert await client.invoke("add", {"n": 1}) == 2
    assert await client.invoke("scale", {"colour": "red"}) == "REDRED"
    assert ext.tools["scale"].description == "Scale"


@pytest.mark.parametrize("kind", [socket.socket, Callable[[], None], "Missing"])
def test_an_unsupported_annotation_names_its_place(kind):
    with pytest.raises(UsageError, match=r"test_types\.py:\d+: .*`value`"):
        echo_of(kind)[0].tools["echo"].check()


FRAME = pd.DataFrame({"k": ["a", "a"], "n": [1, 2], "at": pd.to_datetime(["2027-01-02", None])})


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (FRAME[["n", "at"]], [{"n": 1, "at": "2027-01-02T00:00:00"}, {"n": 2, "at": None}]),
        (FRAME[FRAME.n > 1][["n"]], [{"n": 2}]),
        (FRAME.groupby("k").n.sum(), [{"k": "a", "n": 3}]),
        (FRAME.groupby("k").agg({"n": ["min", "max"]}), [{"k": "a", "n min": 1, "n max": 2}]),
        (FRAME[["n", "n"]].head(1), [{"n": 1, "n_2": 1}]),
        (pd.Series([1, None], dtype="Int64"), [1, None]),
        ({"a": pd.NaT, "b": pd.NA, "c": float("inf")}, {"a": None, "b": None, "c": None}),
        (np.array([[1.5, np.nan]]), [[1.5, None]]),
        (np.array(["2027-01-02"], "M8[ns]"), ["2027-01-02T00:00:00"]),
        ({np.int64(1): np.bool_(True)}, {"1": True}),
        (np.array([(1, "2027")], "i4,M8[ns]"), [{"f0": 1, "f1": "2027-01-01T00:00:00"}]),
        (FRAME[["n"]].dtypes, [{"index": "n", "value": "int64"}]),
        ({"\ud83d": Path("\udc80")}, {"\ufffd": "\ufffd"}),
    ],
)
async def test_data_library_values_become_plain(value, data):
    ext = Extension("demo")
    ext.tool(lambda: value, name="get")
    assert await ext.client().invoke("get") == data


@pytest.mark.parametrize(
    ("value", "named"),
    [({"rows": [1, object()]}, "rows.1: object"), ({"blob": b"\xff"}, "blob: binary data")],
)
async def test_an_output_that_is_not_json_names_the_field(value, named):
    ext = Extension("demo")
    ext.tool(lambda: value, name="get")
    with pytest.raises(Failure, match=named):
        await ext.client().invoke("get")


def test_an_image_must_be_one_that_providers_read():
    with pytest.raises(UsageError, match="PNG, JPEG"):
        Image(b"<svg/>")


async def test_a_keyword_that_partial_has_bound_is_no_argument():
    def who(greeting: str, user: str):
        return f"{greeting} {user}"

    ext = Extension("demo")
    ext.tool(functools.partial(who, user="ada"))
    assert list(ext.tools["who"].parameters["properties"]) == ["greeting"]
    assert await ext.client().invoke("who", {"greeting": "hi"}) == "hi ada"
    with pytest.raises(Failure, match="invalid-input"):
        await ext.client().invoke("who", {"greeting": "hi", "user": "eve"})


async def test_a_typed_dict_may_inherit_or_be_made_by_a_call():
    class Base(typing.TypedDict):
        a: int

    class Derived(Base):
        b: typing.TypedDict("Inner", {"from": str})

    def echo(value: Derived) -> Derived:
        return value

    ext, value = Extension("demo"), {"a": 1, "b": {"from": "x"}}
    ext.tool(echo)
    assert await ext.client().invoke("echo", {"value": value}) == value


async def test_a_postponed_annotation_may_name_the_functions_type_parameter():
    def same(x: T) -> T:  # noqa: F821
        return x

    same.__type_params__ = (typing.TypeVar("T", int, str),)  # as `def same[T: (int, str)]` sets it
    ext = Extension("demo")
    ext.tool(same)
    assert await ext.client().invoke("same", {"x": 1}) == 1
    with pytest.raises(Failure, match="invalid-input"):
        await ext.client().invoke("same", {"x": []})


Item = typing.TypeVar("Item")


class Box(TypedDict, typing.Generic[Item]):
    item: Item


@with_config({"extra": "forbid"})
class Branch(TypedDict, total=False):
    """Part of a tree."""

    below: list[Branch]
    box: typing.Required[Box[int]]


class Pair(typing.NamedTuple):
    left: Branch


@dataclasses.dataclass
class Forest:
    pair: Pair | None


async def test_a_standard_typed_dict_may_be_generic_recursive_configured_and_deep_inside():
    def echo(value: Forest) -> Forest:
        return value

    ext, tree = Extension("demo"), {"box": {"item": 1}, "below": [{"box": {"item": 2}}]}
    ext.tool(echo)
    call = functools.partial(ext.client().invoke, "echo")
    assert await call({"value": {"pair": [tree]}}) == {"pair": {"left": tree}}
    assert "Part of a tree." in str(echo.tool.parameters)
    for wrong in ({}, {"box": {"item": "one"}}, tree | {"more": 1}):
        with pytest.raises(Failure, match="invalid-input"):
            await call({"value": {"pair": [wrong]}})
    assert typing.is_typeddict(Branch)


def test_a_default_that_only_resembles_a_secret_is_advertised(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")

    @Extension("demo").tool
    def fetch(db: str = "postgresql://db", credentials: Literal["omit", "include"] = "omit"): ...

    advertised = fetch.tool.parameters["properties"].values()
    assert [each["default"] for each in advertised] == ["postgresql://db", "omit"]


def test_no_default_that_is_a_secret_is_advertised(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "s3cret-of-the-shop")

    class Account(BaseModel):
        region: str = "eu-west-1"
        password: str = "s3cret"

    @Extension("demo").tool
    def sync(
        api_key: str = "s3cret",
        auth: str = "Bearer s3cret-of-the-shop",
        dsn: str | None = "pg://ada:s3cret@db",
        pin: SecretStr | None = "s3cret",
        account: Account = Account(),  # noqa: B008
        max_tokens: int = 4096,
    ) -> Account: ...

    wire = sync.tool.descriptor.to_wire()
    assert "s3cret" not in str([wire, sync.tool.parameters, sync.tool.output_schema])
    assert "eu-west-1" in str(wire) and "required" not in wire["inputSchema"]
    assert wire["inputSchema"]["properties"]["max_tokens"]["default"] == 4096
