"""Functions that were not written to be tools."""

import math
import re
import textwrap
from collections.abc import Callable

import pytest

from pillion import Extension, Failure, UsageError


def client_of(function):
    ext = Extension("library")
    ext.tool(function, name="call")
    return ext.client()


async def test_further_keywords_are_neither_offered_nor_taken():
    client = client_of(textwrap.fill)
    assert await client.invoke("call", {"text": "a b", "width": 1}) == "a\nb"
    with pytest.raises(Failure, match="invalid"):
        await client.invoke("call", {"text": "a b", "max_lines": 1})


async def test_positional_parameters_are_given_by_name():
    def label(first, ctx, second="b", /, *, third="c"):
        return first + second + third

    assert await client_of(math.comb).invoke("call", {"k": 2, "n": 4}) == 6
    assert await client_of(label).invoke("call", {"first": "a", "third": "!"}) == "ab!"


@pytest.mark.parametrize("function", [lambda **all: 1, lambda ctx, **all: 1, lambda a, *b: 1, max])
def test_a_function_whose_arguments_have_no_names_is_refused_with_a_way_out(function):
    with pytest.raises(UsageError, match="Call it from a function with named"):
        client_of(function)


def test_a_union_offers_the_members_that_json_can_carry(pillion_host):
    def find(text: str | re.Match | None = None):
        return text

    def sort(key: Callable[[str], str] | None = None): ...

    ext = Extension("library")
    ext.tool(find)
    host = pillion_host(ext)
    assert host.tools()["find"].parameters["properties"]["text"] == {"type": "string"}
    assert host.call("find", text="a").text == "a"
    with pytest.raises(UsageError, match="Parameter `key` has a type that JSON cannot carry"):
        ext.tool(sort)


def test_annotations_may_name_what_only_a_type_checker_imports(pillion_host, write_extension):
    path = write_extension("""
        from __future__ import annotations
        import typing
        from pillion import Extension

        if typing.TYPE_CHECKING:
            from _typeshed import StrPath
            from datetime import date

            Days = list[date]

        ext = Extension("library")

        @ext.tool
        def years(days: Days) -> StrPath:
            return str([day.year for day in days])
    """)
    assert pillion_host(path).call("years", days=["2020-01-31"]).text == "[2020]"
