"""What each key does, and the chat's life from the first screen to the last."""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import re
import shlex
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.input import create_input
from prompt_toolkit.key_binding.defaults import load_key_bindings
from prompt_toolkit.layout import BufferControl, Layout, Window
from prompt_toolkit.output import create_output

from pillion.errors import UsageError
from pillion.events import AgentSettledEvent, Event
from pillion.extension import faults
from pillion.extension.tool import suggest
from pillion.home import home
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.front_end import SessionEvent
from pillion.hosts.native.modes.attachments import Prompt, first_prompts
from pillion.hosts.native.session.scheduler import Behavior, split_command
from pillion.hosts.native.streams import Streams
from pillion.hosts.native.terminal import editor
from pillion.hosts.native.terminal.commands import Commands, no_model
from pillion.hosts.native.terminal.completion import Completion
from pillion.hosts.native.terminal.dialogs import Custom
from pillion.hosts.native.terminal.history import PromptHistory
from pillion.hosts.native.terminal.keys import Key, Keyboard, same_key
from pillion.hosts.native.terminal.pen import Pen
from pillion.hosts.native.terminal.screen import Frame, Screen, restorer
from pillion.hosts.native.terminal.view import View
from pillion.messages import ImageContent

QUIT_HINT = "Press ctrl+c again to quit."


async def run(chat: Chat, streams: Streams) -> int:
    if os.environ.get("TERM") == "dumb":
        raise UsageError('This terminal cannot move its cursor. Use `pillion run -p "PROMPT"`.')
    base, terminal = Path.cwd(), Terminal(chat, streams)
    await chat.load(terminal.view)
    await terminal.run(first_prompts(chat.prompts, "", base))
    return 0


class Terminal:
    """prompt_toolkit reads the keys and edits the text. `Screen` does the drawing."""

    def __init__(self, chat: Chat, streams: Streams) -> None:
        self._chat = chat
        history = PromptHistory(home() / "history.jsonl", save=not chat.options.no_session)
        self._draft = Buffer(history=history)
        self._focus = BufferControl(self._draft)
        output = create_output(io.TextIOWrapper(streams.stdout, errors="replace"))
        self._app = app = Application[None](
            Layout(Window(self._focus)),
            input=create_input(io.TextIOWrapper(streams.stdin)),
            output=output,
            erase_when_done=True,
            min_redraw_interval=0.02,
            max_render_postpone_time=None,
        )
        pen = Pen(lambda: output.get_size().columns)
        self.view = View(chat, pen, self._draft, app.invalidate, output.set_title)
        app.renderer = Screen(output, self._frame, self.view.transcript.finished)
        streams.restorers.append(restorer(app.input, output))
        app.key_processor = Keyboard(load_key_bindings(), self._take)
        app.ttimeoutlen = 0.03  # how long Escape waits to see if it starts a longer key
        self._commands = Commands(chat, self.view)
        self._completion = Completion(self.view, self._commands)
        self._tasks: dict[asyncio.Task[None], bool] = {}
        """Work in hand, and whether Escape cancels it."""

    async def run(self, prompts: list[Prompt]) -> None:
        chat, view = self._chat, self.view
        chat.subscribe(self._hear)
        view.transcript.note(f"Pillion in {chat.project.cwd}\n/help lists the commands and keys.")

        def begin() -> None:
            self._spawn(self._start(prompts))
            self._app.create_background_task(self._animate())

        try:
            with contextlib.suppress(EOFError):
                await self._app.run_async(begin, set_exception_handler=False, handle_sigint=False)
        finally:
            # The terminal is as it was by now, so ctrl+c can end a handler that hangs.
            view.shutdown()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await chat.close()
            if (path := chat.session.path) and path.exists():
                which = shlex.quote(str(path)) if chat.options.session_dir else chat.session.id
                view.transcript.note(f"To go on: pillion run --session {which}")
            self._app.renderer.erase()

    async def _start(self, prompts: list[Prompt]) -> None:
        chat = self._chat
        await chat.start()
        if chat.options.resume:
            await self._reporting(self._commands.resume(""))
        if chat.model is None:
            self.view.transcript.note(no_model(), "text")
        for text, images in prompts:
            await chat.wait_for_idle()
            await self._send(text, "followUp", images)

    async def _animate(self) -> None:
        while not self.view.ended.is_set():
            if self._busy or self.view.dialog:
                self.view.redraw()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.05 if self.view.dialog else 0.1):
                    await self.view.ended.wait()
        self._app.exit()

    @property
    def _busy(self) -> bool:
        return self._chat.busy or any(self._tasks.values())

    def _frame(self) -> Frame:
        self._draft.load_history_if_not_yet_loaded()
        return self.view.frame(
            self._app.output.get_size().rows, self._busy, self._completion.draw()
        )

    def _hear(self, event: Event | SessionEvent) -> None:
        self.view.redraw()
        self.view.status.hear(event)
        self.view.transcript.hear(event)
        if isinstance(event, AgentSettledEvent) and event.aborted:
            self._take_back()

    # Keys

    def _take(self, key: Key) -> bool:
        """False leaves the key to edit the text that has the focus."""
        view, dialog = self.view, self.view.focus(key)
        warned, view.hint = view.hint == QUIT_HINT, ""
        view.redraw()
        self._focus.buffer = dialog.buffer if dialog else self._draft
        self._focus.buffer.exit_selection()  # none is drawn
        match key.name:
            case "ctrl+c" if warned:
                view.shutdown()
            case "ctrl+c" if self._draft.text and not (self._busy or dialog):
                view.set_editor_text("")
            case "ctrl+c":
                if dialog:
                    dialog.answer.set_result(None)
                self._stop()
                view.hint = QUIT_HINT
            case "ctrl+z":
                self._app.suspend_to_background()
            case "ctrl+o" if not isinstance(dialog, Custom):
                view.hint = "" if view.transcript.expand() else "No row is hiding anything."
            case _ if dialog:
                return dialog.press(key)
            case name:
                return self._completion.press(name) or self._press(key)
        return True

    def _press(self, key: Key) -> bool:
        if editor.insert(self._draft, key):
            return True
        shortcuts = self._chat.runtime.named("shortcut")
        match key.name:
            case "enter" | "alt+enter":
                self._submit("steer" if key.name == "enter" else "followUp")
            case "escape":
                self._stop()
            case "ctrl+d" if not self._draft.text:
                self.view.shutdown()
            case name if keys := [k for k in shortcuts if same_key(k, name)]:
                self._spawn(self._chat.shortcut(keys[0]), stoppable=True)
            case "alt+up":
                self._take_back()
            case "tab":
                self._completion.update(self._draft)
            case _:
                return False
        return True

    def _submit(self, behavior: Behavior) -> None:
        if text := self._draft.text.rstrip():
            self._draft.reset(append_to_history=True)
            self._completion.close()
            name = split_command(text)[0]
            theirs = name in self._chat.runtime.commands and name not in self._commands.own
            self._spawn(self._send(text, behavior, []), stoppable=theirs)

    async def _send(self, text: str, behavior: Behavior, images: list[ImageContent]) -> None:
        chat, known = self._chat, self._commands.described()
        name, arguments = split_command(text)
        if name in self._commands.own:
            return await self._commands.own[name](arguments.strip())
        try:
            # A path is no command, and an `input` handler may have commands of its own.
            mistyped = name not in known and re.fullmatch(r"[\w:-]+", name)
            if mistyped and not chat.runtime.handles("input"):
                advice = suggest(name, known) or " /help lists them."
                raise UsageError(
                    f"There is no command /{name}.{advice} To send it as text, start with a space."
                )
            await chat.prompt(text, images, behavior)
        except UsageError:
            self.view.give_back(text)
            raise

    def _stop(self) -> None:
        self._take_back()
        self._chat.scheduler.interrupt()
        for task, stoppable in self._tasks.items():
            if stoppable:
                task.cancel()

    def _take_back(self) -> None:
        if any((queues := self._chat.scheduler.queues).texts().values()):
            queued = queues.clear()
            self.view.give_back(*queued["steering"], *queued["followUp"])

    # Work

    def _spawn(self, work: Coroutine[Any, Any, None], *, stoppable: bool = False) -> None:
        task = asyncio.create_task(self._reporting(work))
        self._tasks[task] = stoppable
        task.add_done_callback(self._tasks.pop)

    async def _reporting(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except UsageError as error:
            self.view.notify(str(error), "error")
        except Exception as error:
            faults.log_traceback("The chat failed", error)
            self.view.notify(faults.summarize(error), "error")
        finally:
            self.view.redraw()
