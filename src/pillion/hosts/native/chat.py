"""`Chat`: what a front end drives. It outlives the sessions that it opens."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from pillion import events
from pillion.abort import Signal
from pillion.errors import UsageError
from pillion.events import Event, Json
from pillion.extension import faults
from pillion.extension.runtime import Runtime
from pillion.home import allowed_tools
from pillion.hosts.environment import Environment
from pillion.hosts.flags import read_flags
from pillion.hosts.native import model_choice, session_choice
from pillion.hosts.native.front_end import FrontEnd, Listener, SessionEvent
from pillion.hosts.native.host import NativeHost
from pillion.hosts.native.loader import Loader
from pillion.hosts.native.options import Options
from pillion.hosts.native.project.project import Project
from pillion.hosts.native.project.settings import changed
from pillion.hosts.native.session.scheduler import (
    Behavior,
    Disposition,
    Scheduler,
    in_command,
    split_command,
)
from pillion.hosts.native.session.state import SessionState, patiently
from pillion.hosts.native.session.toolset import Toolset
from pillion.hosts.native.session.tree import move
from pillion.messages import ImageContent
from pillion.models.protocol import Model, ThinkingLevel
from pillion.sessions import Listing, Session, listings

Reason = Literal["new", "resume", "fork", "reload"]


class Chat:
    """Call `load`, `subscribe`, `start`, and at last `close`, all on one event loop.
    `state` and `scheduler` are those of the present session.

    What a user can mend raises `UsageError`, and leaves the chat as it was. The methods that
    change the session return False if an extension cancels that.
    """

    scheduler: Scheduler

    def __init__(self, options: Options, session: Session | None = None) -> None:
        self.options, self.front = options, FrontEnd()
        self.environment = Environment()
        self.log: Path | None = None
        """Where extensions' tracebacks and prints go."""
        self.prompts: list[str] = []
        """The command line's prompts, known after `load`."""
        self._first = session or session_choice.first_session(options)
        self._approved, self._overrides = self._first.cwd, list[Json]()
        self.project = self._project(self._first.cwd)
        self._loader, self._changing = Loader(), asyncio.Lock()
        self._listeners: dict[object, Listener] = {}
        self._flags: dict[str, bool | str | None] = {}
        self._warnings: list[str] = []

    # Life

    async def load(self, front: FrontEnd) -> None:
        """Import the extensions. It raises if one fails. No handler runs yet."""
        options, self.front = self.options, front
        model = model_choice.find_model(options.model, options.api_key) if options.model else None
        self._keyed_provider = model and model.provider
        self.scheduler = await self._prepare(self._first, self.project)
        self._flags, self.prompts = read_flags(options.words, self.runtime.extensions, "run")
        self._warnings += self.state.choose_model(model, options.thinking, None)
        del self._first

    async def start(self) -> None:
        """Open the lifespans and run the `session_start` handlers, which may show dialogs."""
        async with self._changing:
            if self.options.name:
                self.state.set_name(self.options.name)
            await self._start(events.SessionStartEvent())

    async def close(self) -> None:
        if hasattr(self, "scheduler"):  # else it never loaded
            await self._stop(events.SessionShutdownEvent())

    def subscribe(self, listener: Listener) -> Callable[[], object]:
        """Hear the loop's events and `SessionEvent`s, in Pi's order. Returns an unsubscriber."""
        key = object()
        self._listeners[key] = listener
        return lambda: self._listeners.pop(key, None)

    # State

    @property
    def state(self) -> SessionState:
        return self.scheduler.state

    @property
    def session(self) -> Session:
        return self.state.session

    @property
    def runtime(self) -> Runtime:
        """For tools' rows, message renderers, `complete` and the names of shortcuts."""
        return self.state.runtime

    @property
    def busy(self) -> bool:
        return self.scheduler.busy

    @property
    def model(self) -> Model | None:
        return self.state.model

    @property
    def thinking_level(self) -> ThinkingLevel:
        return self.state.thinking_level

    def sessions(self) -> list[Listing]:
        """This project's saved sessions, latest first."""
        cwd = self.project.cwd
        return list(listings(session_choice.folder(self.options, cwd), cwd))

    # Talking

    async def prompt(
        self,
        text: str,
        images: Sequence[ImageContent] = (),
        behavior: Behavior | None = None,
        *,
        start: bool = True,
    ) -> Disposition:
        """Start a run and return at once, or run an extension's `/command` to its end.

        While the agent is busy, `behavior` says when the text is to reach it. Without `start`,
        it is only queued.
        """
        async with self._changing:
            name, args = split_command(text)
        if name in self.runtime.commands:
            if not start:
                raise UsageError(f"/{name} is a command, which cannot be queued. Use prompt.")
            await _by_person(self.runtime.command(name, args))
            return "handled"
        source = "rpc" if self.options.mode == "rpc" else "interactive"
        return await self.scheduler.prompt(text, images, behavior, source=source, start=start)

    async def shortcut(self, key: str) -> None:
        await _by_person(self.runtime.shortcut(key))

    async def wait_for_idle(self) -> None:
        await self.scheduler.wait_for_idle()

    async def set_model(self, model: Model | str) -> None:
        """`pillion.models.available()` has the choices."""
        await self.state.set_model(self.find_model(model))

    def find_model(self, name: Model | str) -> Model:
        """`--api-key` holds for every model of the provider that it was given for."""
        ours = isinstance(name, str) and name.partition("/")[0] == self._keyed_provider
        return model_choice.find_model(name, self.options.api_key if ours else None)

    def override(self, changes: Json) -> None:
        """Change settings, as `settings.json` spells them, until the process ends."""
        self.project.settings = changed(self.project.settings, changes)
        self._overrides.append(changes)
        self.scheduler.queues.follow_settings()

    # Other sessions

    async def new(self, parent: Path | None = None) -> bool:
        def create() -> Session:
            cwd = self.project.cwd
            return Session.create(cwd, session_choice.saved_in(self.options, cwd), parent=parent)

        return await self._switch("new", events.SessionBeforeSwitchEvent("new"), create)

    async def resume(self, path: Path) -> bool:
        ask = events.SessionBeforeSwitchEvent("resume", str(path))
        return await self._switch(
            "resume", ask, lambda: session_choice.open_session(self.options, path)
        )

    async def fork(self, entry_id: str, *, keep: bool = False) -> bool:
        """Go on in a new session that ends just before this entry or, with `keep`, at it."""
        leaf_id = self.session.entry(entry_id).get("id" if keep else "parentId")

        def create() -> Session:
            cwd = self.project.cwd
            return self.session.fork(leaf_id, cwd, session_choice.saved_in(self.options, cwd))

        ask = events.SessionBeforeForkEvent(entry_id, "at" if keep else "before")
        return await self._switch("fork", ask, create)

    async def reload(self) -> None:
        """Read extensions, skills and settings anew. If one fails, the old ones all stay."""
        if self.busy:
            raise UsageError("Wait for the agent, or stop it, before reloading.")
        await self._switch("reload", None, lambda: self.session)

    async def move(self, entry_id: str | None, *, summarize: bool = False) -> bool:
        """Go on from another entry of this session, perhaps with a summary of what is left."""

        async def work(signal: Signal) -> bool:
            return await move(self.state, self.scheduler.recovery, entry_id, summarize, signal)

        return await self.scheduler.alone(work)

    async def _switch(self, reason: Reason, ask: Any, open: Callable[[], Session]) -> bool:
        token = in_command.set(False)
        try:
            async with self._changing:
                if ask:
                    await self.runtime.emit(ask)
                    if ask.cancel:
                        return False
                await self.scheduler.abort()
                await self._replace(reason, open())
                return True
        finally:
            in_command.reset(token)

    async def _replace(self, reason: Reason, session: Session) -> None:
        """All that can fail comes first, so the old guards are on duty until the new ones are."""
        old = self.state
        try:
            project = self._project(session.cwd)
            scheduler = await self._prepare(session, project)
        except UsageError as error:
            os.chdir(old.project.cwd)
            raise UsageError(f"{error} The session and its extensions stay as they were.") from None
        carried = reason != "resume"
        given, level = (old.model, old.thinking_level) if carried else (None, None)
        self._warnings += scheduler.state.choose_model(given, level, old.model)
        if reason == "reload":
            scheduler.state.toolset.chosen |= old.toolset.chosen
            scheduler.state.runtime.allowed |= old.runtime.allowed
        files = [None if reason == "reload" else s.path for s in (old.session, session)]
        previous, target = (str(path) if path else None for path in files)
        os.chdir(old.project.cwd if old.project.cwd.is_dir() else project.cwd)
        await self._stop(events.SessionShutdownEvent(reason, target))
        if reason == "reload":
            scheduler.queues.take_over(self.scheduler.queues)
        self.scheduler, self.project = scheduler, project
        await self._start(events.SessionStartEvent(reason, previous))

    def _project(self, cwd: Path) -> Project:
        """`--approve` is for the project that the user started in."""
        approve = self.options.approve
        project = Project(cwd, self.options, None if approve and cwd != self._approved else approve)
        project.settings = functools.reduce(changed, self._overrides, project.settings)
        return project

    async def _prepare(self, session: Session, project: Project) -> Scheduler:
        host = NativeHost(self)
        host.cwd, host.log = project.cwd, self.log
        host.session_id, host.session_file = session.id, session.path
        runtime = Runtime([], host, {*allowed_tools(), *self.options.allow})
        targets = self.environment.targets(project.extensions)
        os.chdir(project.cwd)
        toolset = Toolset(runtime, await self._loader.load(runtime, targets), self.options)
        runtime.mounts.recall()  # the session's old rows are drawn before it starts
        session.save()  # a fork gets its file only now that it will be used
        toolset.restore(session.branch(), project.settings.default_tools)
        state = SessionState(session, project, runtime, toolset, self.front, self._publish)
        host.scheduler = Scheduler(state)
        return host.scheduler

    async def _start(self, event: events.SessionStartEvent) -> None:
        state = self.state
        os.chdir(self.project.cwd)
        state.runtime.host.flags = self._flags
        self.front.opened(event.reason)
        if lines := ", ".join(map(str, state.session.damaged[:10])):
            name = state.session.path or "The session"
            state.warn(f"{name} is damaged at line {lines}. The rest was read.")
        warnings, self._warnings, state.session.damaged = self._warnings, [], []
        for warning in (*self.project.warnings, *warnings):
            state.warn(warning)
        await state.runtime.start(event)
        found = events.ResourcesDiscoverEvent("reload" if event.reason == "reload" else "startup")
        await state.runtime.emit(found)
        self.project.add_skills(found.skill_paths, state.warn)
        for warning in (*state.runtime.warnings, *state.toolset.warnings()):
            state.warn(warning)

    async def _stop(self, event: events.SessionShutdownEvent) -> None:
        if self.scheduler.closed:
            return
        self.scheduler.closed = True
        await self.scheduler.abort()
        try:
            await patiently(self.runtime.stop(event))
        except TimeoutError:
            self.state.warn("The extensions took too long to shut down, and were cancelled.")
        finally:
            assert isinstance(self.runtime.host, NativeHost)
            self.runtime.host.detach()

    def _publish(self, event: Event | SessionEvent) -> None:
        for listener in list(self._listeners.values()):
            try:
                listener(event)
            except Exception as error:  # a fault in drawing must not end the run
                faults.log_traceback("A listener failed", error)


async def _by_person(work: Any) -> None:
    token = in_command.set(True)
    try:
        await work
    finally:
        in_command.reset(token)
