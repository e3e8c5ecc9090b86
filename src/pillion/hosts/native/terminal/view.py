"""All that is on the screen, and the extensions' access to it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from rich.cells import cell_len
from rich.console import Group, RenderableType

from pillion.extension import faults
from pillion.extension.host import Component, Level, Placement
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.front_end import FrontEnd
from pillion.hosts.native.terminal import editor
from pillion.hosts.native.terminal.dialogs import Custom, Dialog, Select
from pillion.hosts.native.terminal.keys import Key
from pillion.hosts.native.terminal.pen import Hanging, Pen, prose
from pillion.hosts.native.terminal.screen import Frame
from pillion.hosts.native.terminal.status import Status
from pillion.hosts.native.terminal.transcript import Transcript
from pillion.presentation.text import clean, strip_ansi

PAUSE = 0.4
"""A question is not shown until no key has been pressed for this many seconds."""
PAUSE_IN_DRAFT = 1.0
"""The same, while a prompt is half typed."""
NOTICING = 0.5
"""For this long after a question has covered such a prompt, a key is still meant for the prompt."""
MAX_WIDGET_LINES = 10

_LEVELS = {"info": "text", "warning": "warning", "error": "error"}


class View(FrontEnd):
    has_ui = True

    def __init__(
        self,
        chat: Chat,
        pen: Pen,
        draft: Buffer,
        redraw: Callable[[], None],
        entitle: Callable[[str], None],
    ) -> None:
        self.pen, self.draft, self.redraw, self._entitle = pen, draft, redraw, entitle
        self.transcript, self.status = Transcript(chat, pen), Status(chat)
        self.ended = asyncio.Event()
        self.hint = ""
        """It stands in place of the status line until the next key."""
        self._last_key = 0.0
        self._dialogs: list[Dialog] = []
        self._questions: dict[tuple[Dialog, int], list[str]] = {}
        self._printed: Dialog | None = None
        self._pictures: dict[str, tuple[str, RenderableType]] = {}
        """Statuses and widgets, with their places."""

    # Dialogs

    @property
    def dialog(self) -> Dialog | None:
        return next((each for each in self._dialogs if not each.answer.done()), None)

    def focus(self, key: Key) -> Dialog | None:
        """The dialog that a key is for. One that was typed ahead, or blind, goes to the draft."""
        before, self._last_key, dialog = self._last_key, time.monotonic(), self.dialog
        if dialog is None or dialog.shown_at is None:
            return None
        if key.name == "enter" and self._last_key - PAUSE < before < dialog.shown_at:
            return None  # the Enter that led to it, pressed twice
        unnoticed = self.draft.text and self._last_key < dialog.shown_at + NOTICING
        if unnoticed and key.name not in ("escape", "ctrl+c"):
            dialog.shown_at = None
            return None
        return dialog

    def _visible(self) -> Dialog | None:
        dialog, now = self.dialog, time.monotonic()
        if dialog and dialog.shown_at is None:
            if now < self._last_key + (PAUSE_IN_DRAFT if self.draft.text else PAUSE):
                return None
            dialog.shown_at = now
        return dialog

    async def _ask(self, dialog: Dialog) -> Any:
        if self.ended.is_set():
            return None
        self._dialogs.append(dialog)
        self.redraw()
        try:
            return await dialog.answer
        finally:
            self._dialogs.remove(dialog)
            self.redraw()

    async def pick(self, title: str, options: Sequence[str], focus: int = 0) -> int | None:
        """A list that the person has asked for, so it shows at once."""
        dialog = Select(title, options, focus)
        dialog.shown_at = 0
        index: int | None = await self._ask(dialog)
        return index

    async def select(self, title: str, options: list[str]) -> str | None:
        index: int | None = await self._ask(Select(title, options))
        return None if index is None else options[index]

    async def confirm(self, title: str, message: str) -> bool:
        return await self.select(f"{title}\n{message}", ["Yes", "No"]) == "Yes"

    async def input(self, title: str, placeholder: str) -> str | None:
        return await self._ask_for_text(Dialog(title, placeholder=placeholder))

    async def editor(self, title: str, text: str) -> str | None:
        return await self._ask_for_text(Dialog(title, text, multiline=True))

    async def _ask_for_text(self, dialog: Dialog) -> str | None:
        """Were it to wait for a pause, a password typed promptly would land in the draft."""
        if not self.draft.text:
            dialog.shown_at = time.monotonic()
        text: str | None = await self._ask(dialog)
        return text

    async def custom(self, component: Component) -> None:
        await self._ask(Custom(component))

    # Display

    def notify(self, message: str, level: Level) -> None:
        label = "" if level == "info" else f"{level.title()}: "
        self.transcript.note(label + message, _LEVELS.get(level, "text"))
        self.redraw()

    def set_status(self, key: str, text: RenderableType | None) -> None:
        self._place(f"status {key}", "status", text)

    def set_widget(self, key: str, content: RenderableType | None, placement: Placement) -> None:
        self._place(f"widget {key}", placement, content)

    def set_title(self, title: str) -> None:
        self._entitle(title)
        self.redraw()

    def _place(self, name: str, place: str, picture: RenderableType | None) -> None:
        if picture is None:
            self._pictures.pop(name, None)
        else:
            self._pictures[name] = place, picture
        self.redraw()

    def get_editor_text(self) -> str:
        return self.draft.text

    def set_editor_text(self, text: str) -> None:
        self.draft.save_to_undo_stack()
        self.draft.document = Document(clean(text))
        self.redraw()

    def give_back(self, *texts: str) -> None:
        """Put text in the editor, ahead of what is there."""
        self.set_editor_text("\n\n".join(filter(None, [*texts, self.draft.text])))

    def opened(self, reason: str) -> None:
        if reason != "tree":
            self._pictures.clear()
        if reason != "startup":
            said = {"new": "New session", "resume": "Resumed", "fork": "Forked", "tree": "Moved"}
            self.transcript.note(f"── {said.get(reason, 'Reloaded')} ──")
        if reason != "reload":
            self.transcript.replay()
        self.status.refresh()
        self.redraw()

    def shutdown(self) -> None:
        self.ended.set()
        while self.dialog:
            self.dialog.answer.set_result(None)

    # A frame

    def frame(self, height: int, busy: bool, offers: list[str]) -> Frame:
        pen, dialog = self.pen, self._visible()
        activity = self.status.activity(busy)
        above = self.transcript.live()
        if dialog:
            return self._asking(dialog, height - 1).between([*above, ""], [])
        self._questions.clear()
        above += ["", *pen.rows(*activity), *self._drawn("header"), *self._drawn("aboveEditor")]
        waiting = self.dialog and self.draft.text
        hint = "A question is waiting for you to stop typing." if waiting else self.hint
        footer = pen.draw(prose(hint, "warning")) if hint else self._footer()
        below = offers or [*self._drawn("belowEditor"), *footer]
        return editor.draw(self.draft, pen).between(above, below)

    def _asking(self, dialog: Dialog, height: int) -> Frame:
        pen = self.pen
        answers = dialog.draw(pen, height - 3)
        if not (dialog.title or dialog.detail):
            return answers
        detail = [Hanging("  ", prose(dialog.detail))] if dialog.detail else []
        question = Group(prose(dialog.title, "bold warning"), *detail)
        if (dialog, pen.width) not in self._questions:  # it may be megabytes long
            self._questions = {(dialog, pen.width): pen.draw(question)}
        lines = self._questions[dialog, pen.width]
        if self._printed is not dialog and len(lines) + len(answers.lines) >= height:
            self.transcript.add(question)
            self._printed = dialog
        if self._printed is dialog:
            lines = [lines[0], *pen.rows([(f"  All {len(lines)} lines are above.", "dim")])]
        return answers.between([*lines, ""], [])

    def _footer(self) -> list[str]:
        """Statuses share a line while they fit."""
        lines = self._drawn("footer") or self.pen.draw(prose(self.status.footer(), "dim"))
        for status in self._drawn("status"):
            joined = f"{lines[-1]}  {status}"
            fits = cell_len(strip_ansi(joined)) <= self.pen.width
            lines[-1:] = [joined] if fits else [lines[-1], status]
        return lines

    def _drawn(self, place: str) -> list[str]:
        lines = []
        for name, (where, picture) in list(self._pictures.items()):
            try:
                drawn = self.pen.draw(picture) if where == place else []
            except Exception as error:
                del self._pictures[name]
                faults.log_traceback(f"Drawing the {name} failed", error)
                self.warn(f"The {name} cannot be drawn: {faults.summarize(error)}")
                continue
            lines += [*drawn[:MAX_WIDGET_LINES], *["…"] * (len(drawn) > MAX_WIDGET_LINES)]
        return lines
