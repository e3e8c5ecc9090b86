"""One script, in a sandbox process of its own. Its only way out is `ctx.execute_tool`."""

from __future__ import annotations

import asyncio
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from typing import Any

import pydantic_monty as monty

from pillion import Context, Failure
from pillion.bundled.codemode.catalog import Catalog

SECONDS = 30.0
"""Of the script's own computing. The clock stands while it waits for a tool or a person."""
SLEEP_SECONDS = 300.0
MEMORY = 128 << 20
CALLS = 1000
CONCURRENT_CALLS = 16
CHARACTERS = 32 << 20
"""For all that leaves the sandbox: printed text, arguments and the last value."""
SHOWN = 20_000
"""Bytes of the output's start, and of its end, that the model reads."""

_ITEM = 128
"""The characters that a value is charged besides its text, which bounds the time to convert it."""


class Script:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._printed: list[str] = []
        self._room = CHARACTERS
        self._asked = 0
        self._made: Counter[str] = Counter()
        self._calls: set[asyncio.Task[Any]] = set()
        self._slots = asyncio.Semaphore(CONCURRENT_CALLS)
        self._passed: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Names the first limit that the script passes. It cannot catch that and go on."""

    async def run(self, code: str) -> str:
        running = asyncio.create_task(self._execute(_unfenced(code)))
        endings: list[asyncio.Future[Any]] = [running, self._passed]
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        finally:
            running.cancel()  # which kills the process
        error = self._passed.result() if self._passed.done() else running.result()
        if error:
            self._ctx.signal.abort()  # which stops the calls that are under way
        await asyncio.wait([running, *self._calls])
        output = _shortened("".join(self._printed), SHOWN)
        if not error:
            return output or "(no output)"
        made = f"Calls already made are not undone: {self._tally()}." if self._made else None
        printed = f"\nIts output until then:\n{output}" if output else ""
        raise Failure("script-failed", error + printed, recovery=made)

    async def _execute(self, code: str) -> str | None:
        """What went wrong, if anything did."""
        catalog = await Catalog.of(self._ctx)

        async def tools() -> monty.ExternalModule:
            callers = {name: self._caller(tool.name) for name, tool in catalog.tools.items()}
            return monty.ExternalModule(callers)

        async def api(*queries: str) -> str:
            self._count(queries)
            answers = [await asyncio.to_thread(catalog.look_up, str(each)) for each in queries[:20]]
            return "\n\n".join(answers) or catalog.overview()

        limits: monty.ResourceLimits = {
            "max_feed_duration_secs": SECONDS,
            "max_total_sleep_secs": SLEEP_SECONDS,
            "max_memory": MEMORY,
            "max_suspensions": 10 * CALLS,
        }
        try:
            async with (
                monty.AsyncMonty(min_processes=0, max_processes=1) as pool,
                pool.checkout(
                    limits=limits,
                    external_modules={"tools": tools},
                    os_policy={"sleep_system_max": SLEEP_SECONDS},
                ) as session,
            ):
                await session.feed_run("import asyncio, json, math, re, tools")
                value = await session.feed_run(
                    code, external_lookup={"api": api}, print_callback=self._print
                )
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            return _explained(_shortened(error.display(), 2000))
        except monty.MontyError as error:
            timed_out = isinstance(error, monty.MontyCrashedError) and error.timed_out
            return f"TimeoutError: time limit exceeded: {SECONDS:g}s" if timed_out else str(error)
        try:
            if value is not None and self._spend(value):
                self._printed.append(value if isinstance(value, str) else _written(value))
        except (ValueError, RecursionError) as error:
            return f"The last value cannot be written out: {error}"
        return None

    def _caller(self, name: str) -> Callable[..., Awaitable[Any]]:
        async def call(*positional: Any, **named: Any) -> Any:
            self._count([positional, named])
            if len(positional) > 1 or not all(isinstance(each, dict) for each in positional):
                raise TypeError(f"{name} takes its arguments by name.")
            if task := asyncio.current_task():
                self._calls.add(task)  # so that one which is not awaited still ends tidily
                task.add_done_callback(self._calls.discard)
            async with self._slots:
                if self._ctx.cancelled or self._passed.done():
                    raise RuntimeError("The script was stopped.")
                self._made[name] += 1
                self._ctx.progress(message=self._tally())
                result = await self._ctx.execute_tool(name, dict(*positional, **named))
            # Never `result.value`: that has the secrets, and a script's output reaches the model.
            if result.structured_content is not None:
                return result.structured_content
            if result.is_error:
                raise RuntimeError(f"{name} failed: {result.text}")
            return None if "structured_content" in result.model_fields_set else result.text

        return call

    def _count(self, arguments: Any) -> None:
        self._asked += 1
        if self._asked > CALLS:
            self._end(f"The script passed its limit of {CALLS} calls.")
        if self._passed.done() or not self._spend(arguments):
            raise RuntimeError("The script was stopped.")

    def _print(self, stream: str, text: str) -> None:
        if self._spend(text):
            self._printed.append(text)

    def _spend(self, value: Any) -> bool:
        """Charge for a value as it would be written out: shared parts count each time."""
        pending = [value]
        while pending and self._room >= 0:
            item = pending.pop()
            if isinstance(item, monty.MontyClassProxy):
                item = item.attributes
            if isinstance(item, str | bytes):
                self._room -= len(item)
            elif isinstance(item, int):
                self._room -= item.bit_length() // 3
            elif isinstance(item, Collection):
                self._room -= _ITEM * len(item)
                if self._room >= 0:
                    pending += [*item, *item.values()] if isinstance(item, dict) else item
        if self._room < 0:
            self._end("The script passed its limit on output and arguments. Give out less.")
        return self._room >= 0

    def _end(self, reason: str) -> None:
        if not self._passed.done():
            self._passed.set_result(reason)

    def _tally(self) -> str:
        return ", ".join(f"{name} ×{count}" for name, count in self._made.items())


def _unfenced(code: str) -> str:
    fenced = re.fullmatch(r"```\w*\r?\n(.*)```", code.strip(), re.DOTALL)
    return fenced[1] if fenced else code


def _explained(traceback: str) -> str:
    hints = {
        "'coroutine' object": "Put `await` before each call.",
        "module 'tools' has no attribute": "`await api()` lists what a script can call.",
    }
    lines = [traceback, *(hint for sign, hint in hints.items() if sign in traceback)]
    return re.sub(r'File "<python-input-\d+>", ', "", "\n".join(lines))


def _written(value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, monty.MontyClassProxy):
            return item.attributes
        return list(item) if isinstance(item, set | frozenset) else str(item)

    try:
        return json.dumps(value, ensure_ascii=False, default=plain)
    except TypeError:  # such as a tuple for a key
        return repr(value)


def _shortened(text: str, each_end: int) -> str:
    if len(text) <= 2 * each_end and len(text.encode()) <= 2 * each_end:
        return text
    start = text[:each_end].encode()[:each_end].decode(errors="ignore")
    end = text[-each_end:].encode()[-each_end:].decode(errors="ignore")
    return f"{start}\n[{len(text) - len(start) - len(end)} characters left out]\n{end}"
