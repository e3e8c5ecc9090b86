"""Every operation that a model could look up: of the mounted daemons, and of the user's others."""

from __future__ import annotations

import asyncio
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pillion import Context

if TYPE_CHECKING:
    from pillion.extension.mounts.connection import Connection
    from pillion.extension.mounts.offers import Offer
    from pillion.extension.mounts.tool import MountedTool


@dataclass(frozen=True, eq=False)
class Daemon:
    name: str
    manifest: dict[str, Any] | None
    """The last that it gave."""
    reachable: bool
    connection: Connection | None = None
    """None unless it is mounted."""


@dataclass(frozen=True, eq=False)
class Entry:
    daemon: Daemon
    offer: Offer
    tool: MountedTool | None = None

    @functools.cached_property
    def name(self) -> str:
        return f"{self.daemon.name}:{self.offer.label}"

    @functools.cached_property
    def spellings(self) -> set[str]:
        about = self.offer.descriptor
        bare = [self.offer.label, about.name, f"{about.name}@{about.version}"]
        bare += [self.tool.name] if self.tool else []
        return {f"{lead}{each}".lower() for each in bare for lead in ("", f"{self.daemon.name}:")}

    @property
    def block(self) -> tuple[str, str] | None:
        """Why it cannot be activated: in a word, and in full."""
        daemon, tool = self.daemon.name, self.tool
        if not self.daemon.reachable:
            return "unreachable", f"{daemon} does not answer."
        if reason := tool.unavailable if tool else self.offer.unavailable:
            return "unavailable", reason
        if tool is None:
            return "not mounted", f'The owner can mount it with ext.mount("{daemon}").'
        if not tool.usable:
            return "not permitted", f"The mount of {daemon} does not permit it."
        return None


@dataclass(frozen=True)
class View:
    daemons: list[Daemon]
    entries: list[Entry]

    def find(self, name: str) -> list[Entry]:
        """By its full name, or else by any other. More than one means that it is ambiguous."""
        if exact := [entry for entry in self.entries if entry.name == name]:
            return exact
        return [entry for entry in self.entries if name.lower() in entry.spellings]

    def daemon_of(self, name: str) -> Daemon | None:
        return next((each for each in self.daemons if name.startswith(f"{each.name}:")), None)


class Catalog:
    def __init__(self) -> None:
        self._seen: dict[str, dict[str, Any]] = {}
        """The last manifest of each daemon that was found but is not mounted."""

    async def look(self, ctx: Context) -> View:
        from pillion.extension.mounts.offers import offers
        from pillion.operations.remote import discover

        mounts = ctx.mounts
        refreshed = asyncio.gather(*(each.refresh(grace=2) for each in mounts))
        found = await discover(skip={each.name for each in mounts})
        await refreshed
        self._seen |= found
        daemons = {
            name: Daemon(name, manifest, name in found) for name, manifest in self._seen.items()
        }
        daemons |= {c.name: Daemon(c.name, c.manifest, c.reachable, c) for c in mounts}
        ordered, entries = [daemons[name] for name in sorted(daemons)], []
        for daemon in sorted(ordered, key=lambda each: each.connection is None):
            if daemon.connection:
                tools = (tool for tool in daemon.connection.tools if tool.exposure != "hidden")
                entries += [Entry(daemon, tool.offer, tool) for tool in tools]
            elif daemon.manifest:
                entries += [Entry(daemon, offer) for offer in offers(daemon.manifest)]
        return View(ordered, entries)
