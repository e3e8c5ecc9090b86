"""An author's function, plain or async, and the thread that it belongs on."""

from __future__ import annotations

import functools
import inspect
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


class Callback:
    """It may leave out trailing parameters: a handler that needs no `ctx` need not take one."""

    def __init__(self, function: Callable[..., Any], *parameters: str) -> None:
        if not callable(function):
            raise UsageError(f"Expected a function of ({', '.join(parameters)}).")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"{name_of(function)} has a `yield`, so its body would never run.")
        self.function, self.name = function, name_of(function)
        signature = inspect.signature(function)
        for self._arity in range(len(parameters), -1, -1):
            try:
                signature.bind(*parameters[: self._arity])
            except TypeError:
                continue
            break
        else:
            raise UsageError(f"{self.name} must take ({', '.join(parameters)}), or the first ones.")
        self._async = is_async(function)
        self._label = f"{self.name} ({where(function)})"

    def __str__(self) -> str:
        return self._label

    async def __call__(self, *arguments: Any, lane: Lane | None, kind: Kind = "handler") -> Any:
        """A plain function runs on `lane` or, with none, on a thread of its own."""
        call = functools.partial(self.function, *arguments[: self._arity])
        if self._async:
            return await call()
        if lane:
            result = await lane.run(lane.reserve(kind, self.name), call)
        else:
            result = await on_new_thread(self.name, call)
        # A plain wrapper may hand back the coroutine of the async function that it wraps.
        return await result if inspect.isawaitable(result) else result
