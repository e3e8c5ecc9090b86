"""One session's view of a mounted daemon, kept up to date while the daemon comes and goes."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable

from pillion.errors import Failure
from pillion.extension import faults
from pillion.extension.mounts import cache
from pillion.extension.mounts.mount import Mount
from pillion.extension.mounts.offers import offers
from pillion.extension.mounts.tool import MountedTool
from pillion.operations.descriptor import Json
from pillion.operations.events import MANIFEST_CHANGED
from pillion.operations.remote import daemon_name

PATIENCE = 1.0
"""Seconds that anything waits for a manifest. After that the last one serves until it comes."""
FIRST_PATIENCE = 3.0
"""The same, when there is no last one."""


class Connection:
    kind = "daemon"
    tool_type: type[MountedTool] = MountedTool

    def __init__(self, mount: Mount, changed: Callable[[], None]) -> None:
        self.mount, self._changed = mount, changed
        self.name = mount.address
        """What a model calls the daemon. No two mounts of a session share one."""
        self.client = mount.connect()
        self.manifest: Json | None = None
        self.tools: list[MountedTool] = []
        """One for each operation, whether or not the host has been given it."""
        self.problem: Failure | None = None
        """Why the last try for the manifest failed. `tools` is then as it was before."""
        self.wanted: list[str] = []
        """The operations that were asked for with `register`, in this session or lately."""
        self._watching: asyncio.Task[object] | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._stale = self._fetched = False
        self._deadline = 0.0

    @property
    def own_name(self) -> str:
        if self.mount.at_url and self.manifest:
            return daemon_name(self.manifest["name"])
        return self.mount.address

    @property
    def is_open(self) -> bool:
        return self._watching is not None

    @property
    def reachable(self) -> bool:
        return self.problem is None and self.manifest is not None

    @property
    def start_time(self) -> float:
        """Seconds for which it may be starting."""
        options = self.mount.options
        return options.get("start_timeout", 5) if "start" in options else 0

    def recall(self) -> None:
        if self.manifest is None and (cached := cache.read(self.mount.key)):
            with contextlib.suppress(Failure):
                self._adopt(cached[0])
                self.wanted = cached[1]

    def open(self) -> None:
        """Begin to fetch the manifest, and to listen for changes. Call it on the session's loop."""
        self.recall()
        self.client, self._fetched = self.mount.connect(), False
        listening = self.client.subscribe(MANIFEST_CHANGED, lambda _: self.invalidate())
        self._watching = asyncio.ensure_future(listening)
        self.invalidate()
        if self.manifest is None:
            self._deadline += FIRST_PATIENCE - PATIENCE + self.start_time

    async def close(self) -> None:
        tasks = [task for task in (self._watching, self._fetching) if task]
        self._watching = self._fetching = None
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.client.close()

    async def refresh(self, grace: float = 0) -> None:
        """Fetch the manifest again. It never raises, and waits `PATIENCE` and `grace` at most."""
        self.invalidate()
        await self.settled(grace)

    def invalidate(self) -> None:
        self._stale = True
        if self.is_open and (self._fetching is None or self._fetching.done()):
            self._deadline = time.monotonic() + PATIENCE
            self._fetching = asyncio.create_task(self._fetch_until_fresh())

    async def settled(self, grace: float = 0) -> None:
        """Wait for a fetch that is under way, until `grace` seconds after it is due."""
        if self._fetching and not self._fetching.done():
            left = self._deadline + grace - time.monotonic()
            await asyncio.wait([self._fetching], timeout=max(0, left))

    def register(self, *tools: MountedTool) -> None:
        """Give the host tools that were held back, so that they can be activated. The next session
        has them from the start, which a resumed one needs."""
        labels = dict.fromkeys(tool.offer.label for tool in tools if not tool.registered)
        if self.manifest and labels:
            self.wanted = [*(each for each in self.wanted if each not in labels), *labels]
            cache.write(self.mount.key, self.manifest, self.wanted)
            self._changed()

    async def _fetch_until_fresh(self) -> None:
        pause = 0.01
        while self._stale:
            self._stale = False
            before = self.manifest, str(self.problem)
            try:
                await self._fetch()
                self.problem = None
            except Failure as failure:
                self.problem = failure
            except Exception as error:
                faults.log_traceback(f"Mounting {self.name} failed", error)
                message = f"The manifest of {self.name} cannot be used ({type(error).__name__})."
                self.problem = Failure("invalid-response", message, category="internal")
            if self.manifest is not before[0] or str(self.problem) != before[1]:
                self._changed()
            if self._stale:  # a daemon that announces changes without end must not occupy us
                await asyncio.sleep(pause := min(pause * 2, 5))

    async def look(self) -> Json:
        # With a client of its own, a look at an absent daemon does not make calls fail fast.
        async with self.mount.connect() as client:
            return await client.manifest()

    async def _fetch(self) -> None:
        manifest = await self.look()
        first, self._fetched = not self._fetched, True
        if manifest != self.manifest:
            self._adopt(manifest)
            cache.write(self.mount.key, manifest, self.wanted)
            if not first:  # the retry rules go by what that client knows of each operation
                with contextlib.suppress(Failure):
                    await self.client.manifest()

    def _adopt(self, manifest: Json) -> None:
        found = [each for each in offers(manifest) if self.mount.includes(each.descriptor.name)]
        known = {tool.offer.label: tool for tool in self.tools}
        tools = []
        for offer in found:
            tool = known.get(offer.label)
            if tool and tool.descriptor == offer.descriptor:
                tool.offer.unavailable = offer.unavailable
            else:
                tool = self.tool_type(self, offer)
            tools.append(tool)
        self.manifest, self.tools = manifest, tools
