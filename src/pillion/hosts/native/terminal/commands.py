"""The chat's own slash commands. A method's docstring is its help."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

from rich.console import Group, RenderableType

from pillion import models
from pillion.errors import UsageError
from pillion.events import Json
from pillion.home import home
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.model_choice import levels_of, name_of
from pillion.hosts.native.terminal.pen import Hanging, prose
from pillion.hosts.native.terminal.view import View
from pillion.presentation.layout import fit, one_line
from pillion.sessions import find
from pillion.sessions.context import Item, message_of

KEYS = {
    "enter": "Send. While the agent works, steer it.",
    "alt+enter": "Send when the agent has finished.",
    "ctrl+j": "Start a new line. So does \\ and enter.",
    "alt+up": "Take back what is queued.",
    "tab": "Complete a command or its argument.",
    "up, down": "Go through earlier prompts.",
    "ctrl+o": "Print the latest shortened row in full.",
    "esc": "Stop the agent.",
    "ctrl+c": "Stop, or clear the prompt. Twice, quit.",
    "ctrl+d": "Quit, if the prompt is empty.",
}


def no_model() -> str:
    return (
        "No model is set up. Quit with ctrl+d, set a provider's key, and start again:\n\n"
        "  export ANTHROPIC_API_KEY=...   # or OPENAI_API_KEY\n"
        "  pillion run\n\n"
        f"For a local server or another provider, describe it in {home() / 'models.json'} "
        "and type /model. To look around without a key, run `pillion demo`."
    )


class Commands:
    def __init__(self, chat: Chat, view: View) -> None:
        self._chat, self._view = chat, view
        methods = [self.model, self.thinking, self.new, self.resume, self.name, self.fork]
        methods += [self.tree, self.compact, self.reload, self.help, self.quit]
        self.own: dict[str, Callable[[str], Awaitable[None]]] = {m.__name__: m for m in methods}

    def described(self) -> dict[str, str]:
        """Every command that can be typed. The chat's own win a clash."""
        own = {name: method.__doc__ or "" for name, method in self.own.items()}
        return own | {k: text for k, text in self._chat.state.commands().items() if k not in own}

    async def arguments(self, name: str, prefix: str) -> list[str]:
        if name not in self.own:
            return await self._chat.runtime.complete(name, prefix)
        offers: list[str] = list(levels_of(self._chat.model)) if name == "thinking" else []
        with contextlib.suppress(UsageError):  # the command itself will say what is wrong
            offers = _models() if name == "model" else offers
        return [offer for offer in offers if prefix.lower() in offer.lower()]

    async def model(self, name: str) -> None:
        """Choose the model."""
        chat = self._chat
        if not name and not _models():
            raise UsageError(no_model())
        current = name_of(chat.model) if chat.model else ""
        if name := name or await self._choose("Which model?", _models(), current):
            await chat.set_model(name)
            self._view.status.refresh()

    async def thinking(self, level: str) -> None:
        """Choose how hard the model thinks."""
        levels: list[str] = list(levels_of(self._chat.model))
        if level := level or await self._choose("How hard?", levels, self._chat.thinking_level):
            self._chat.state.set_thinking_level(level)

    async def _choose(self, title: str, options: list[str], current: str) -> str:
        focus = options.index(current) if current in options else 0
        index = await self._view.pick(title, options, focus)
        return "" if index is None else options[index]

    async def new(self, _: str) -> None:
        """Start a new session."""
        self._changed(await self._chat.new())

    async def resume(self, which: str) -> None:
        """Go on with an earlier session."""
        chat = self._chat
        if which:
            folder = chat.options.session_dir or (chat.session.path or home()).parent
            return self._changed(await chat.resume(find(which, folder)))
        sessions = [each for each in chat.sessions() if each.path != chat.session.path]
        if not sessions:
            raise UsageError("This project has no other saved session.")
        labels = [
            self._label(
                time.strftime("%b %d %H:%M  ", time.localtime(each.modified)),
                each.name or each.first_prompt,
            )
            for each in sessions
        ]
        if (index := await self._view.pick("Resume which session?", labels)) is not None:
            self._changed(await chat.resume(sessions[index].path))
        return None

    async def name(self, name: str) -> None:
        """Name this session."""
        if not name:
            raise UsageError("Give the name, as in /name Fix the cart.")
        self._chat.state.set_name(name)

    async def fork(self, _: str) -> None:
        """Start a new session from before one of your prompts."""
        prompts = [entry for entry in self._chat.session.branch() if _role(entry) == "user"]
        if not prompts:
            raise UsageError("There is no prompt to fork from yet.")
        labels = [self._label("", _text(entry)) for entry in prompts]
        index = await self._view.pick("Fork before which prompt?", labels, len(labels) - 1)
        if index is not None:
            self._changed(await self._chat.fork(prompts[index]["id"]))
            self._view.give_back(_text(prompts[index]))

    async def tree(self, _: str) -> None:
        """Go back, or to another branch of this session."""
        session = self._chat.session
        if not (points := list(_points(session.tree()))):
            raise UsageError("Nothing has been said yet.")
        here = {entry["id"] for entry in session.branch()}
        labels = [self._label(margin, _text(entry)) for margin, entry in points]
        focus = max((n for n, (_, entry) in enumerate(points) if entry["id"] in here), default=0)
        if (index := await self._view.pick("Go on from where?", labels, focus)) is None:
            return
        ways = ["Leave it", "Bring a summary of it"]
        if (way := await self._view.pick("And the branch you are on?", ways)) is None:
            return
        entry = points[index][1]
        again = _role(entry) == "user"
        target = entry.get("parentId") if again else entry["id"]
        self._changed(await self._chat.move(target, summarize=bool(way)))
        if again:
            self._view.give_back(_text(entry))

    async def compact(self, focus: str) -> None:
        """Replace older messages with a summary. Say what it should keep."""
        with contextlib.suppress(UsageError):  # `compaction_end` has told of it
            await self._chat.scheduler.compact(focus or None)

    async def reload(self, _: str) -> None:
        """Read extensions, skills and settings again."""
        await self._chat.reload()

    async def help(self, _: str) -> None:
        """List the commands and keys."""
        commands = {f"/{name}": text for name, text in self.described().items()}
        shortcuts = self._chat.runtime.named("shortcut")
        keys = KEYS | {key: handler.description for key, handler in shortcuts.items()}
        self._view.transcript.add(Group(*_listed(commands), "", *_listed(keys)))

    async def quit(self, _: str) -> None:
        """Leave."""
        self._view.shutdown()

    def _changed(self, done: bool) -> None:
        if not done:
            raise UsageError("An extension cancelled that.")

    def _label(self, margin: str, text: str) -> str:
        return fit(margin + one_line(text[:1000]), self._view.pen.width - 2)


def _models() -> list[str]:
    return [name_of(model) for model in models.available()]


def _listed(entries: dict[str, str]) -> Iterator[RenderableType]:
    for name, text in entries.items():
        yield Hanging(f"{name:<11} ", prose(one_line(text)), "accent")


def _role(entry: Json) -> object:
    return message_of(entry).get("role")


def _text(entry: Json) -> str:
    return Item(entry, message_of(entry)).message.text


def _points(roots: list[Json]) -> Iterator[tuple[str, Json]]:
    """The prompts and final replies, depth first. Each fork indents its branches."""
    stack = [(0, root) for root in reversed(roots)]
    while stack:
        depth, node = stack.pop()
        entry, indent = node["entry"], "  " * min(depth, 10)
        label = f"[{one_line(str(node['label']))}] " if "label" in node else ""
        if _role(entry) == "user":
            yield f"{indent}> {label}", entry
        elif _role(entry) == "assistant" and entry["message"].get("stopReason") == "stop":
            yield f"{indent}  {label}", entry
        depth += len(node["children"]) > 1
        stack += [(depth, child) for child in reversed(node["children"])]
