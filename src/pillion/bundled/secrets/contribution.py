"""What each extension adds to `/secrets`, and how the contributors of a session meet."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

from pydantic import SecretStr

from pillion import Context, Extension, Failure
from pillion.bundled.secrets.backends import Backend, explain
from pillion.events import ToolResultEvent
from pillion.messages import TextContent
from pillion.presentation import redact, scrub

SHORTEST = 8
"""A shorter value, such as `test`, is likelier to be in a result by chance than as a leak."""

# By session id, while that session lasts. The event bus cannot do this: it carries only JSON,
# and everyone may listen.
_sessions: dict[str, list[Secrets]] = {}


class Secrets:
    """An extension's part of `/secrets`. The first to start in a session adds the command.

    Args:
        backends: Where its secrets are kept.
        services: The names of the secrets that each service needs.
        actions: More entries for the menu, by label: `(ctx)`.
    """

    def __init__(
        self,
        ext: Extension,
        *backends: Backend,
        services: Mapping[str, Sequence[str]] | None = None,
        actions: Mapping[str, Callable[[Context], Any]] | None = None,
    ) -> None:
        self.backends, self.services, self.actions = backends, services or {}, actions or {}
        self._ext = ext
        self._group = [self]
        self._leads = False
        self._given: set[str] = set()
        ext.lifespan(self._join)

    def get(self, name: str) -> SecretStr:
        """The value from the first backend that has it: its own, then other contributors'."""
        problems = []
        for backend in _backends([self, *self._group]):
            try:
                value = backend.reveal(name)
            except Exception as error:
                problems.append(f"{backend.source}: {explain(error)}")
                continue
            if value is not None:
                if len(value) >= SHORTEST:
                    self._ext.conceal(value)
                    self._given = self._given | {value.get_secret_value()}
                return value
        raise Failure(
            "secret-missing",
            f"The secret {name!r} is not configured.",
            recovery="Ask the user to set it with /secrets. Do not ask for its value.",
            category="unavailable",
            cause="; ".join(problems) or None,
        )

    async def _join(self, ctx: Context) -> AsyncIterator[None]:
        session = ctx.session_id
        self._group = group = _sessions.setdefault(session, [])
        if not group and not self._leads:
            self._leads = True
            self._ext.command("secrets")(self._command)
            self._ext.on("tool_result", self._withhold)
        group.append(self)
        try:
            yield
        finally:
            group.remove(self)
            if not group:
                del _sessions[session]

    async def _command(self, args: str, ctx: Context) -> None:
        """List, store, reveal and revoke credentials."""
        from pillion.bundled.secrets.menu import Menu

        services: dict[str, list[str]] = {}
        actions: dict[str, Callable[[Context], Any]] = {}
        for each in self._group:
            for service, names in each.services.items():
                services.setdefault(service, []).extend([names] if type(names) is str else names)
            for label, action in each.actions.items():
                actions[f"{label} ({each._ext.name})" if label in actions else label] = action
        await Menu(ctx, _backends(self._group), services, actions).open()

    async def _withhold(self, event: ToolResultEvent, ctx: Context) -> dict[str, Any] | None:
        """`conceal` covers Python tools. This covers the results of the host's own, too."""
        known = {value for each in self._group for value in each._given}
        if not known:
            return None
        texts = [block.text for block in event.content if block.type == "text"]
        whole = json.dumps([texts, event.details, event.structured_content], ensure_ascii=False)
        if scrub(whole, known) == whole:
            return None
        return {
            "content": [
                TextContent(text=scrub(block.text, known)) if block.type == "text" else block
                for block in event.content
            ],
            "details": redact(event.details, None, known),
            "structured_content": redact(event.structured_content, None, known),
        }


def _backends(contributors: Sequence[Secrets]) -> list[Backend]:
    backends = [backend for each in contributors for backend in each.backends]
    return [backend for number, backend in enumerate(backends) if backend not in backends[:number]]
