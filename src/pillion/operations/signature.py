"""A typed function's schemas, and the checks on its way in and out."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, ValidationError, from_json, to_json

from pillion.errors import UsageError
from pillion.operations.adapters import adapt, impatient
from pillion.operations.arguments import Shape, invalid_input, issues_of
from pillion.operations.descriptor import Json
from pillion.operations.outputs import Output, output_of
from pillion.operations.values import NotJson, encode

T = TypeVar("T")

_SECTION = re.compile(r"^\s*(?:[:@]|---)|:[ \t]*$", re.MULTILINE)
"""What each style of docstring has, if it says something of a parameter."""

_WRAP = "Call it from a function with named, typed parameters, and make that the tool."


class Injected:
    """A parameter of this type is supplied by the host, and is no part of the schema."""

    __slots__ = ()


class Wrapped(Generic[T]):
    """A return type that stands for `T` in the schema."""


def underlying(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that was written, under any decorators and partial applications."""
    function = inspect.unwrap(function)
    return underlying(function.func) if isinstance(function, functools.partial) else function


def _bound_keywords(function: Callable[..., Any]) -> set[str]:
    """Python lets a caller override what `partial` has bound by name. A model must not."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return {*function.keywords, *_bound_keywords(function.func)}
    return set()


def where(function: Callable[..., Any]) -> str:
    """`file:line` of a function's definition."""
    code = getattr(underlying(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


class Signature:
    """Types are read on first use, so an annotation may name a class defined further down."""

    def __init__(
        self,
        function: Callable[..., Any],
        scope: Mapping[str, Any] | None = None,
        prepare: Callable[[Json], Json] | None = None,
    ) -> None:
        self._function, self._scope, self._prepare = function, dict(scope or {}), prepare
        try:
            signature, bound = inspect.signature(function), _bound_keywords(function)
        except ValueError:
            raise UsageError(f"{where(function)} does not say what it takes. {_WRAP}") from None
        free = [each for name, each in signature.parameters.items() if name not in bound]
        if any(each.name != "ctx" for each in free[:-1]) and free[-1].kind == free[-1].VAR_KEYWORD:
            free.pop()  # a library's further options, which a model is not offered
        for each in free:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise UsageError(
                    f"A tool's arguments have names, so `{each}` cannot be one. {_WRAP}"
                )
        self._signature = signature.replace(parameters=free)
        self._positional = [each.name for each in free if each.kind == each.POSITIONAL_ONLY]
        self.description, self._notes = _read_docstring(function)

    def call(self, arguments: Json) -> Any:
        """Call the function with what `parse` gave, and the injected parameters."""
        if not self._positional:
            return self._function(**arguments)
        named = {key: value for key, value in arguments.items() if key not in self._positional}
        return self._function(*(arguments[name] for name in self._positional), **named)

    @functools.cached_property
    def injected(self) -> list[str]:
        """The parameters that take the context."""
        return [name for name, hint in self._hints.items() if _is_injected(hint)]

    @functools.cached_property
    def input_schema(self) -> Json:
        schema = self._input[1]
        properties = schema.setdefault("properties", {})
        for name in self._notes.keys() & properties.keys():
            properties[name].setdefault("description", self._notes[name])
        return schema

    @property
    def output_schema(self) -> Json:
        return self._output.schema

    @property
    def worded(self) -> bool:
        """Whether the function says that it may return its own text beside the value."""
        hint = self._returns
        origin = typing.get_origin(hint) or hint
        return isinstance(origin, type) and issubclass(origin, Wrapped)

    def decode(self, data: Json) -> Json:
        """The same arguments, with a model's usual slips undone."""
        decoded: Json = self._shape.decode(self._prepare(data) if self._prepare else data)
        return decoded

    def parse(self, data: Json, text: bytes | None = None) -> Json:
        """The function's keyword arguments, from JSON data. `text` is that data, if at hand."""
        decoded = self.decode(data)
        if text is None or decoded is not data or self._prepare:
            text = to_json(decoded)
        # Each error holds a copy of its whole path, so one for every item of a large input could
        # take memory that grows with the square of its size.
        large = len(text) > 8192 and len(text) * text.count(b",") > 2**25
        validator = self._impatient if large else self._input[0].validator
        try:
            arguments: Json = validator.validate_json(text)
        except ValidationError as error:
            raise invalid_input(issues_of(error)) from None
        return arguments

    def normalize(self, data: Json) -> Json:
        """The arguments that the function would get, defaults included, as JSON data again."""
        arguments = self.parse(data)
        # A property's name differs from its parameter's where there is an alias.
        names = dict(zip(self._arguments, self.input_schema["properties"], strict=False))
        try:
            normal: Json = from_json(encode({names.get(k, k): v for k, v in arguments.items()}))
        except NotJson:  # a validator made something that JSON cannot hold
            normal = self.decode(data)
        return normal

    def dump(self, output: object, secrets: set[str]) -> bytes:
        """A returned value as JSON, checked against the return annotation."""
        return self._output.dump(output, secrets)

    @functools.cached_property
    def _shape(self) -> Shape:
        return Shape(self.input_schema)

    @functools.cached_property
    def _impatient(self) -> SchemaValidator:
        return impatient(self._input[0])

    @functools.cached_property
    def _hints(self) -> Json:
        parameters = self._signature.parameters
        try:
            return {name: self._evaluate(name, p.annotation) for name, p in parameters.items()}
        except UsageError:
            from pillion.operations.checker_names import checker_names

            more = checker_names(underlying(self._function))
            return {
                name: self._evaluate(name, p.annotation, more) for name, p in parameters.items()
            }

    @functools.cached_property
    def _arguments(self) -> Json:
        return {name: hint for name, hint in self._hints.items() if name not in self.injected}

    @functools.cached_property
    def _input(self) -> tuple[TypeAdapter[Json], Json]:
        with contextlib.suppress(Exception):
            return self._adapt(self._arguments)
        # pydantic does not say which parameter it could not handle.
        hints = {name: self._carried(name, hint) for name, hint in self._arguments.items()}
        try:
            return self._adapt(hints)
        except Exception as error:
            raise self._unsupported("The signature", self._signature, error) from None

    def _carried(self, name: str, hint: Any) -> Any:
        """`hint`, less any members of a union that JSON cannot carry."""
        is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
        kept, causes = [], []
        for member in typing.get_args(hint) if is_union else [hint]:
            try:
                self._adapt({name: member})
                kept.append(member)
            except Exception as cause:
                causes.append(cause)
        if causes and kept in ([], [types.NoneType]):
            raise self._unsupported(f"Parameter `{name}`", hint, causes[0])
        return typing.Union[*kept] if causes else hint

    def _adapt(self, hints: Json) -> tuple[TypeAdapter[Json], Json]:
        def collect(**arguments: Any) -> Json:
            return arguments

        given = self._signature.parameters
        parameters = [given[name].replace(kind=inspect.Parameter.KEYWORD_ONLY) for name in hints]
        collect.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        collect.__annotations__ = hints
        return adapt(collect, "validation", self._namespace)

    @functools.cached_property
    def _returns(self) -> Any:
        try:
            return self._evaluate("return", self._signature.return_annotation)
        except UsageError:  # imported for type checkers only, as pandas often is
            return Any

    @functools.cached_property
    def _output(self) -> Output:
        hint = self._returns
        if self.worded:
            hint = (*typing.get_args(hint), Any)[0]
            hint = str | None if hint is types.NoneType else hint  # its text is then the output
        try:
            return output_of(hint, self._namespace)
        except Exception as error:
            raise self._unsupported("The return value", hint, error) from None

    @property
    def _namespace(self) -> Json:
        function = underlying(self._function)
        generics = {each.__name__: each for each in getattr(function, "__type_params__", ())}
        names: Json = getattr(function, "__globals__", {})
        return names | self._scope | generics if self._scope or generics else names

    def _evaluate(self, name: str, annotation: Any, more: Json | None = None) -> Any:
        if annotation is inspect.Parameter.empty:
            return Injected if name == "ctx" else Any
        holder = lambda: None  # noqa: E731
        holder.__annotations__ = {name: annotation}
        names = more | self._namespace if more else self._namespace
        try:
            return typing.get_type_hints(holder, names, include_extras=True)[name]
        except Exception as error:
            if str(annotation).rpartition(".")[2] == "Context":
                return Injected
            raise UsageError(
                f"{where(self._function)}: The annotation of `{name}` cannot be read ({error}). "
                "Define or import that name at the top level of the file."
            ) from None

    def _unsupported(self, what: str, hint: object, cause: Exception) -> UsageError:
        reason = str(cause).strip().splitlines()[0].partition(". ")[0].rstrip(".")
        return UsageError(
            f"{where(self._function)}: {what} has a type that JSON cannot carry, "
            f"{inspect.formatannotation(hint)} ({reason}). "
            "Use plain types, a dataclass, a TypedDict or a pydantic model, or wrap the function."
        )


def _is_injected(hint: Any) -> bool:
    kinds = (hint, *typing.get_args(hint))
    return any(inspect.isclass(kind) and issubclass(kind, Injected) for kind in kinds)


def _read_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The description, and the notes on parameters that were taken out of it."""
    text = inspect.getdoc(underlying(function)) or ""
    if "\n" not in text or not _SECTION.search(text):
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {p.arg_name: " ".join(p.description.split()) for p in parsed.params if p.description}
    if not notes:
        return text, {}
    parsed.meta = [part for part in parsed.meta if part not in parsed.params]
    # An untyped "Returns" section is composed with a stray colon.
    return docstring_parser.compose(parsed).replace("\n    : ", "\n    ").strip(), notes
