"""The `/secrets` dialogs. A value goes only between a backend and the terminal."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import SecretStr

from pillion import Context
from pillion.bundled.secrets.backends import Backend, Record, explain, require_name

PATIENCE = 30
"""Seconds for a backend to list its secrets. A keyring may ask the person to unlock it."""

Entry = tuple[str, Callable[[], Awaitable[object]]]


@dataclass
class Menu:
    ctx: Context
    backends: Sequence[Backend]
    services: Mapping[str, Sequence[str]]
    actions: Mapping[str, Callable[[Context], Any]]

    async def open(self) -> None:
        if self.ctx.mode != "tui":  # any other dialog is a stream that some program reads
            rows = [_row(backend, record) for backend, record in await self._records()]
            await self.ctx.ui.notify("\n".join(rows) or "There are no secrets.")
        elif self.services:
            top = [("[services]", self._services), ("[secrets]", self._secrets)]
            while await self._choose("Secrets", top):
                pass
        else:
            await self._secrets()

    async def _services(self) -> None:
        records = [pair for pair in await self._records() if pair[1].configured]
        lines = []
        for service, names in self.services.items():
            lines.append(service)
            for name in dict.fromkeys(names):
                rows = (_row(backend, record) for backend, record in records if record.name == name)
                lines.append(f"  {next(rows, f'{name}: missing')}")
        await self.ctx.ui.select("\n".join(lines), ["Back"])

    async def _secrets(self) -> None:
        bind = functools.partial
        while True:
            entries: list[Entry] = [
                (_row(backend, record), bind(self._secret, backend, record))
                for backend, record in await self._records()
            ]
            entries += [
                (f"[add to {backend.source}]", bind(self._add, backend))
                for backend in self.backends
                if hasattr(backend, "store")
            ]
            entries += [(label, bind(_call, act, self.ctx)) for label, act in self.actions.items()]
            if not entries:
                await self.ctx.ui.notify("There are no secrets.")
            if not await self._choose("Secrets", entries):
                return

    async def _secret(self, backend: Backend, record: Record) -> None:
        offers = [
            ("Reveal", self._reveal, record.configured),
            ("Set the value", self._store, hasattr(backend, "store")),
            ("Rotate", self._rotate, hasattr(backend, "rotate")),
            ("Revoke", self._revoke, hasattr(backend, "revoke")),
        ]
        entries: list[Entry] = [
            (label, functools.partial(act, backend, record.name))
            for label, act, offered in offers
            if offered
        ]
        await self._choose(_row(backend, record), [*entries, ("Back", lambda: asyncio.sleep(0))])

    async def _reveal(self, backend: Backend, name: str) -> None:
        if (value := await _call(backend.reveal, name)) is None:
            await self.ctx.ui.notify(f"{name} is not configured.", "warning")
        else:
            await self.ctx.ui.custom(_Revealed(name, value))

    async def _add(self, backend: Backend) -> None:
        if not (name := (await self.ctx.ui.input("The secret's name") or "").strip()):
            return
        require_name(name)
        taken = any(record.name == name for record in await _call(backend.list))
        if not taken or await self.ctx.ui.confirm(f"Replace {name} ({backend.source})?"):
            await self._store(backend, name)

    async def _store(self, backend: Any, name: str) -> None:
        if value := (await self.ctx.ui.input(f"The value of {name}") or "").strip():
            await _call(backend.store, name, SecretStr(value))
            await self.ctx.ui.notify(f"Stored {name}.")

    async def _rotate(self, backend: Any, name: str) -> None:
        await _call(backend.rotate, name)
        await self.ctx.ui.notify(f"Rotated {name}.")

    async def _revoke(self, backend: Any, name: str) -> None:
        if await self.ctx.ui.confirm(f"Revoke {name} ({backend.source})?", "It cannot be undone."):
            await _call(backend.revoke, name)
            await self.ctx.ui.notify(f"Revoked {name}.")

    async def _records(self) -> list[tuple[Backend, Record]]:
        async def listed(backend: Backend) -> list[tuple[Backend, Record]]:
            async with self._noticing(backend.source), asyncio.timeout(PATIENCE):
                return [(backend, record) for record in await _call(backend.list)]
            return []

        return [pair for each in await asyncio.gather(*map(listed, self.backends)) for pair in each]

    async def _choose(self, title: str, entries: Iterable[Entry]) -> bool:
        """Whether the person picked an entry, which has then run."""
        options: dict[str, Callable[[], Awaitable[object]]] = {}
        for label, act in entries:
            while label in options:  # two backends of one kind may hold the same name
                label += "′"
            options[label] = act
        if not options or (picked := await self.ctx.ui.select(title, options)) is None:
            return False
        async with self._noticing(picked):
            await options[picked]()
        return True

    @contextlib.asynccontextmanager
    async def _noticing(self, what: str) -> AsyncIterator[None]:
        """An error becomes a notice. It is not logged, since its traceback may hold a value."""
        try:
            yield
        except Exception as error:
            await self.ctx.ui.notify(f"{what} failed: {explain(error)}", "error")


@dataclass
class _Revealed:
    """Unlike a notice or a dialog's title, a component is in no event and leaves no trace."""

    name: str
    value: SecretStr
    done: bool = False

    def render(self, width: int) -> str:
        return f"{self.name}\n\n{self.value.get_secret_value()}\n\nPress any key to hide it."

    def handle(self, key: str) -> None:
        self.done = True


async def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    result = await asyncio.to_thread(function, *arguments)
    return await result if inspect.isawaitable(result) else result


def _row(backend: Backend, record: Record) -> str:
    state = record.problem or "not configured"
    if record.configured:
        state = _expiry(record) + (f", scope {record.scope}" if record.scope else "")
    return f"{record.name} ({backend.source}): {state}"


def _expiry(record: Record) -> str:
    if record.expires_at is None:
        return "no expiry"
    if (seconds := record.expires_at.timestamp() - time.time()) <= 0:
        return "expired"
    if (minutes := round(seconds / 60)) < 60:
        return f"expires in {max(minutes, 1)}m"
    hours = round(minutes / 60)
    return f"expires in {hours}h" if hours < 48 else f"expires in {round(hours / 24)}d"
