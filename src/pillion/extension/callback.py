"""An author's function, plain or async, and the thread that it belongs on."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from pillion.errors import UsageError
from pillion.extension.lane import Kind, Lane, on_new_thread
from pillion.operations.signature import underlying, where


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def name_of(function: Callable[..., Any]) -> str:
    named = function if hasattr(function, "__name__") else underlying(function)
    return getattr(named, "__name__", type(named).__name__)


def require_bound(function: Callable[..., Any]) -> None:
    """A method that is decorated in its class would get an argument in place of `self`."""
    code = function.__code__ if inspect.isfunction(function) else None
    if code and code.co_argcount and code.co_varnames[0] == "self":
        name = function.__name__
        raise UsageError(f"{name} is a method. Register it from an instance: `instance.{name}`.")


def _takes_context(parameter: inspect.Parameter) -> bool:
    """As in a tool, but the annotation is not evaluated: it may name what is not imported."""
    if parameter.annotation is parameter.empty:
        return parameter.name == "ctx"
    return bool(re.search(r"\bContext\b", str(parameter.annotation)))


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


class Callback:
    """It may leave out trailing parameters, and take `ctx` in any place, or alone."""

    def __init__(self, function: Callable[..., Any], *parameters: str) -> None:
        if not callable(function):
            raise UsageError(f"Expected a function of ({', '.join(parameters)}).")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"{name_of(function)} has a `yield`, so its body would never run.")
        require_bound(function)
        self.function, self.name = function, name_of(function)
        signature = inspect.signature(function)
        self._order = list(range(len(parameters)))
        for place, parameter in enumerate(signature.parameters.values()):
            if parameters[-1:] == ("ctx",) and _takes_context(parameter):
                self._order.insert(place, self._order.pop())
                break
        while not _accepts(signature, len(self._order)):
            if not self._order:
                wanted = ", ".join(parameters)
                raise UsageError(f"{self.name} must take ({wanted}), or the first ones.")
            self._order.pop()
        self._async = is_async(function)
        self._label = f"{self.name} ({where(function)})"

    def __str__(self) -> str:
        return self._label

    async def __call__(self, *arguments: Any, lane: Lane | None, kind: Kind = "handler") -> Any:
        """A plain function runs on `lane` or, with none, on a thread of its own."""
        call = functools.partial(self.function, *[arguments[each] for each in self._order])
        if self._async:
            return await call()
        if lane:
            result = await lane.run(lane.reserve(kind, self.name), call)
        else:
            result = await on_new_thread(self.name, call)
        # A plain wrapper may hand back the coroutine of the async function that it wraps.
        return await result if inspect.isawaitable(result) else result
