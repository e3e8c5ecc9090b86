"""Whatever a tool returns fits the schema that its annotation advertises, or is refused."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import jsonschema_rs
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, JsonValue, PlainSerializer, Secret, SecretStr, create_model
from typing_extensions import TypedDict

from pillion import Extension, Failure, Image, Omit
from pillion.operations import marks
from pillion.testing import Host

T = TypeVar("T")


class Point(NamedTuple):
    x: int
    y: int = 2


class Chain(NamedTuple):
    rest: "Chain | None"


class Boxed(NamedTuple, Generic[T]):
    item: T


class Colour(enum.Enum):
    RED = "red"


class Login(NamedTuple):
    password: str
    pin: SecretStr
    blob: Annotated[str, Omit]


class Account(BaseModel):
    login: Login


@dataclasses.dataclass
class Count:
    total: int


POINT, NAMED = Point(1, 2), {"x": 1, "y": 2}

# Each case is an annotation, a value of that type, and the JSON that it must become.
LEAVES = [
    (int, 3, 3),
    (float, np.float32(1.5), 1.5),
    (str, "[a]", "[a]"),
    (None, None, None),
    (Literal["a", 1], 1, 1),
    (Colour, Colour.RED, "red"),
    (Path, Path("a"), "a"),
    (datetime.date, datetime.date(2027, 1, 2), "2027-01-02"),
    (decimal.Decimal, decimal.Decimal("1.50"), "1.50"),
    (SecretStr, SecretStr("s3cret"), "s3cret"),
    (Point, POINT, NAMED),
    (Chain, Chain(Chain(None)), {"rest": {"rest": None}}),
    (tuple[int, int], (1, 2), [1, 2]),
    (set[SecretStr], {SecretStr("s3cret")}, ["s3cret"]),
    (frozenset[Point], frozenset([POINT]), [NAMED]),
    (dict[Colour, int], {Colour.RED: 1}, {"red": 1}),
    (dict[Point, Point], {POINT: POINT}, {"1,2": NAMED}),
    (Any, {"a": [1, (2, 3)]}, {"a": [1, [2, 3]]}),
]


def in_class(make):
    def wrap(hint, value, data):
        kind = make(hint)
        return kind, kind(item=value), {"item": data}

    return wrap


def aliased(hint, value, data):
    kind = create_model("Aliased", item=(hint, Field(alias="the item")))
    return kind, kind(**{"the item": value}), {"the item": data}


WRAPPERS = [
    lambda hint, value, data: (list[hint], [value], [data]),
    lambda hint, value, data: (Sequence[hint], (value,), [data]),
    lambda hint, value, data: (Sequence[hint], [value], [data]),
    lambda hint, value, data: (tuple[hint, ...], (value,), [data]),
    lambda hint, value, data: (tuple[str, hint], ("a", value), ["a", data]),
    lambda hint, value, data: (collections.deque[hint], collections.deque([value]), [data]),
    lambda hint, value, data: (dict[str, hint], {"a": value}, {"a": data}),
    lambda hint, value, data: (Mapping[int, hint], {1: value}, {"1": data}),
    lambda hint, value, data: (list[hint] | None, [value], [data]),
    lambda hint, value, data: (Point | bool | list[hint], [value] * 3, [data] * 3),
    lambda hint, value, data: (Annotated[hint, Field(description="A note.")], value, data),
    lambda hint, value, data: (Boxed[hint], Boxed(value), {"item": data}),
    in_class(lambda hint: NamedTuple("Named", [("item", hint)])),
    in_class(lambda hint: TypedDict("Typed", {"item": hint})),
    in_class(lambda hint: dataclasses.make_dataclass("Data", [("item", hint)])),
    in_class(lambda hint: create_model("Model", item=(hint, ...))),
    aliased,
]


async def returned(hint, value):
    async def give():
        return value

    give.__annotations__["return"] = hint
    (ext := Extension("demo")).tool(give)
    data = await ext.client().invoke("give", {})
    for schema in (give.tool.output_schema, give.tool.descriptor.to_wire()["outputSchema"]):
        jsonschema_rs.validate(schema, data)
    return data


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.sampled_from(LEAVES), st.lists(st.sampled_from(WRAPPERS), max_size=4))
async def test_an_output_fits_its_schema_whatever_the_annotation(case, wrappers):
    for wrap in wrappers:
        case = wrap(*case)
    assert await returned(*case[:2]) == case[2]


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (Any, POINT, NAMED),
        (Any, [{"at": [POINT, (3, 4)]}], [{"at": [NAMED, [3, 4]]}]),
        (Any, os.terminal_size((80, 24)), {"columns": 80, "lines": 24}),
        (Any, iter([POINT, SecretStr("s3cret")]), [NAMED, "s3cret"]),
        (dict, {POINT: POINT}, {"1,2": NAMED}),
        (collections.Counter[Point], collections.Counter([POINT]), {"1,2": 1}),
        (dict[Point | None, int], {POINT: 1}, {"1,2": 1}),
        (Point, (1, 2), NAMED),
        (Iterable[Point], {POINT: 1}, [NAMED]),
        (Iterable[Point], iter([POINT]), [NAMED]),
        (Iterable[SecretStr], iter([SecretStr("s3cret")]), ["s3cret"]),
        (Iterable[Count], [Count(np.int64(1))], [{"total": 1}]),
        (list[Point | str | None], [POINT, "ab", None], [NAMED, "ab", None]),
        (tuple[int, int], POINT, [1, 2]),
        (Sequence[int], POINT, [1, 2]),
        (list[Sequence[int]], [POINT], [[1, 2]]),
        (tuple[Sequence[int], Any], (POINT, POINT), [[1, 2], NAMED]),
        (Count, Count(np.int64(1)), {"total": 1}),
    ],
)
async def test_a_named_tuple_keeps_its_names_unless_an_array_is_promised(hint, value, data):
    assert await returned(hint, value) == data


@pytest.mark.parametrize("hint", [list[Count], Iterable[Count]])
async def test_an_instance_with_a_field_of_the_wrong_type_is_refused(hint):
    with pytest.raises(Failure, match="invalid-output") as raised:
        await returned(hint, [Count(1), Count("s3cret")])
    assert raised.value.details["issues"][0]["path"] == [1, "total"]
    assert "s3cret" not in str(raised.value.details)


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (bool, 1, True),
        (float | None, decimal.Decimal("1.5"), 1.5),
        (list[float], [decimal.Decimal(2)], [2.0]),
        (decimal.Decimal, 0, "0"),
        (Point, (1, 2), NAMED),
        (str, 7, "7"),
        (dict[str, str], {"a": 1.5}, {"a": "1.5"}),
        (list[str | None], [1, float("nan")], ["1", None]),
        (list[str | int], (1, "2"), [1, "2"]),
        (list[str], {"a": 1}.keys(), ["a"]),
    ],
)
async def test_an_instances_field_is_converted_where_nothing_is_lost(hint, value, data):
    fields = {"item": hint, "either": int | str}
    model = create_model("Row", **fields)
    row = dataclasses.make_dataclass("Row", fields.items())
    for kind, make in [(model, model.model_construct), (row, row)]:
        assert await returned(kind, make(item=value, either="1")) == {"item": data, "either": "1"}


@pytest.mark.parametrize(("hint", "value"), [(int, 2.5), (str, True), (Colour, "blue")])
async def test_nothing_is_converted_at_a_loss(hint, value):
    row = dataclasses.make_dataclass("Row", [("item", hint)])
    for case in [(hint, value), (row, row(value))]:
        with pytest.raises(Failure, match="invalid-output"):
            await returned(*case)


async def test_a_numpy_integer_is_never_rounded():
    exact = 2**62 + 1
    assert await returned(dict[str, int], {"id": np.int64(exact)}) == {"id": exact}
    assert await returned(list[int], np.array([exact])) == [exact]
    assert await returned(Count, Count(np.int64(exact))) == {"total": exact}
    assert str(await returned(list[int | float | bool], [True, 1.0, 1])) == "[True, 1.0, 1]"


async def test_a_path_of_another_system_is_a_string():
    assert await returned(Any, [PureWindowsPath("C:/a")]) == ["C:\\a"]


async def test_any_mapping_is_an_object_and_its_views_are_arrays():
    headers = MappingProxyType({"at": POINT, "pin": SecretStr("s3cret")})
    data = {"at": NAMED, "pin": "s3cret"}
    assert await returned(Any, [headers, headers.keys()]) == [data, ["at", "pin"]]


class Anything(BaseModel, extra="allow"):
    item: Any = Field(serialization_alias="the item")
    owner: Any = Field(None, exclude=True)


@dataclasses.dataclass(slots=True)
class Holding:
    item: Any


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    ("value", "data"),
    [
        (Anything(item=[POINT]), {"the item": [NAMED]}),
        (Anything(item=1, more=POINT, owner=iter([])), {"the item": 1, "more": NAMED}),
        (Holding(collections.deque([POINT])), {"item": [NAMED]}),
        (Holding(Anything(item=Holding(POINT))), {"item": {"the item": {"item": NAMED}}}),
        (
            Account(login=Login("a", SecretStr("b"), "c")),
            {"login": {"password": "a", "pin": "b", "blob": "c"}},
        ),
    ],
)
async def test_a_named_tuple_in_an_instance_keeps_its_names(value, data, declared):
    assert await returned(type(value) if declared else Any, value) == data


async def test_a_field_that_leads_back_is_searched_once():
    class Looped(BaseModel):
        items: list[Any]
        owner: Annotated[Any, PlainSerializer(lambda _: "up", return_type=str)] = None

    value = Looped(items=[POINT])
    value.owner = [value]
    assert await returned(Any, value) == {"items": [NAMED], "owner": "up"}


async def test_a_parent_that_many_rows_share_is_searched_once():
    searches = []

    class Rows(list):
        def __iter__(self):
            searches.append(1)
            return super().__iter__()

    class Row(BaseModel):
        items: list[Any] = []
        parent: Annotated[Any, PlainSerializer(lambda _: "up", return_type=str)]

    parent = Holding(Rows([1]))
    assert len(await returned(Any, [Row(parent=parent) for _ in range(50)])) == 50
    assert len(searches) == 1


async def test_a_serializer_with_no_return_type_is_not_held_to_its_fields():
    class Sloppy(BaseModel):
        day: Annotated[datetime.date, PlainSerializer(lambda day: day.year)]
        tags: list[str] = ()

    ext = Extension("demo")

    @ext.tool
    def give() -> Sloppy:
        return Sloppy(day="2027-01-02")

    assert await ext.client().invoke("give", {}) == {"day": 2027, "tags": []}


async def test_images_may_come_from_a_generator():
    data = await returned(Iterable[Image | str], iter(["a", Image(b"\x89PNG")]))
    assert [block["type"] for block in data["content"]] == ["text", "image"]


async def test_an_image_is_no_string():
    with pytest.raises(Failure, match="invalid-output"):
        await returned(str, Image(b"\x89PNG"))


class Loose(BaseModel, extra="allow"):
    pass


class Parent(BaseModel, polymorphic_serialization=True):
    pass


class Child(Parent):
    a: Any


@pytest.mark.parametrize(
    ("hint", "wrap"),
    [
        (list, list),
        (tuple, tuple),
        (dict, lambda value: {"a": value}),
        (Loose, lambda value: Loose(a=value)),
        (Parent, lambda value: Child(a=value)),
        (Boxed, Boxed),
        (JsonValue, list),
        (Annotated[int, PlainSerializer(lambda n: json.loads("[" * n + "]" * n))], lambda _: 191),
    ],
)
async def test_whatever_type_can_nest_too_deep_is_searched_for_that(hint, wrap):
    with pytest.raises(Failure, match="nested more than 190"):
        await returned(hint, wrap(json.loads("[" * 191 + "]" * 191)))


async def test_an_iterator_deep_inside_is_never_silently_emptied():
    assert await returned(Any, [iter([1]), POINT]) == [[1], [1, 2]]
    with pytest.raises(Failure, match="holds an iterator"):
        await returned(Any, [iter([1]), SecretStr("s3cret")])
    row = dataclasses.make_dataclass("Row", [("items", Any), ("flag", bool)])
    with pytest.raises(Failure, match="holds an iterator"):
        await returned(row, row([iter([1])], 1))


def test_the_model_reads_the_names_and_no_secret_behind_one():
    ext = Extension("demo")
    ext.tool(shutil.disk_usage)

    @ext.tool
    def login() -> Account:
        return Account(login=Login("s3cret", SecretStr("s3cret-pin"), "bulky"))

    with Host(ext) as host:
        assert list(host.call("disk_usage", path=".").value) == ["total", "used", "free"]
        result = host.call("login")
    assert "bulky" in result.text and "bulky" not in str(result.details)
    assert "s3cret" not in result.text + str(result.details)


@pytest.mark.parametrize("held", [731, 7.31, ["731"], {"a": {"b": "731"}}])
def test_a_secret_of_any_type_reaches_only_calling_code(held):
    ext = Extension("demo")

    @ext.tool
    def card():
        return {"code": Secret[Any](held), "month": 7}

    @ext.tool
    def pay():
        raise Failure("declined", "It was declined.", details={"code": Secret[Any](held)})

    with Host(ext) as host:
        result, failed = host.call("card"), host.call("pay")
    assert result.value == {"code": held, "month": 7}
    assert "31" not in result.text + str(result.details["presentation"]) + failed.text


@pytest.mark.parametrize("held", [73199, "73199", ["73199"], {"a": {"b": 73199}}])
def test_a_secret_argument_of_any_type_is_hidden(held):
    ext = Extension("demo")

    @ext.tool
    def pay(code: Secret[Any]):
        assert code.get_secret_value() == held
        raise ValueError(f"{code.get_secret_value()} was declined")

    with Host(ext) as host:
        text = host.call("pay", code=held).text
    assert "was declined" in text and "73199" not in text


async def test_secrets_as_keys_are_refused_rather_than_merged():
    with pytest.raises(Failure, match="secrets as keys"):
        await returned(Any, {SecretStr("one"): 1, SecretStr("two"): 2})


def test_a_reply_is_not_searched_once_for_each_secret():
    values = [*range(10**9, 10**9 + 100_000), *(f'a "{n}" b' for n in range(100_000))]
    call = SimpleNamespace(find_secrets=None, secrets={"absent", *map(str, values)})
    assert marks.secrets_in(json.dumps(values).encode(), call) == sorted(map(str, values))


async def test_a_repeated_column_does_not_take_the_name_of_a_later_one():
    frame = pd.DataFrame([[1, 2, 3]], columns=["id", "id", "id_2"])
    assert await returned(Any, frame) == [{"id": 1, "id_2_2": 2, "id_2": 3}]


async def test_an_arrow_table_keeps_columns_that_share_a_name():
    assert await returned(Any, pa.table([[1], [2]], names=["id", "id"])) == [{"id": 1, "id_2": 2}]


@dataclasses.dataclass
class Left:
    left: int
    rest: "Left | Right | None"


@dataclasses.dataclass
class Right:
    right: int
    rest: "Left | Right | None"


async def test_a_class_within_a_union_may_hold_none_too():
    data = {"right": 1, "rest": {"left": None, "rest": None}}
    ext = Extension("demo")

    @ext.tool
    def give() -> Left | Right:
        return Right("1", Left(None, None))

    assert await ext.client().invoke("give", {}) == data


async def test_a_fault_deep_within_unions_is_refused_without_every_members_reasons():
    value = Right(2.5, None)
    for _ in range(40):
        value = Right(1, value)
    with pytest.raises(Failure, match="invalid-output") as caught:
        await returned(Left | Right, value)
    assert "no member" in caught.value.details["issues"][0]["message"]


async def test_a_fault_within_an_optional_class_has_its_own_path():
    with pytest.raises(Failure) as caught:
        await returned(list[Count | None], [None, Count(2.5)])
    assert [issue["path"] for issue in caught.value.details["issues"]] == [[1, "total"]]


async def test_a_number_too_long_to_read_back_is_refused():
    ext = Extension("sums")

    @ext.tool(effect="local-write")
    def power(exponent: int) -> int:
        return 10**exponent

    assert await ext.client().invoke("power", {"exponent": 4299}) == 10**4299
    with pytest.raises(Failure, match=r"invalid-output.*4,300 digits") as refused:
        await ext.client().invoke("power", {"exponent": 4300})
    assert refused.value.details["outcome"] == "succeeded"
    with pytest.raises(Failure, match=r"invalid-input.*4,300 digits"):
        await ext.client().invoke("power", {"exponent": 10**4300})
