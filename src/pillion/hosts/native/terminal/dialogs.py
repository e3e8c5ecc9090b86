"""Questions that take the keyboard until they are answered."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from pillion.extension.host import Component
from pillion.hosts.native.terminal import editor
from pillion.hosts.native.terminal.keys import Key
from pillion.hosts.native.terminal.pen import Pen, prose
from pillion.hosts.native.terminal.screen import Frame
from pillion.presentation.layout import Line, paragraph

_FOR_COMPONENTS = {"enter": "confirm", "escape": "cancel"}
_MOVES = {"up": -1, "down": 1, "shift+tab": -1, "tab": 1, "ctrl+p": -1, "ctrl+n": 1}


class Dialog:
    """As it stands, it asks for text. Its buffer is its own, so no history ever sees that."""

    def __init__(
        self, question: str, text: str = "", *, placeholder: str = "", multiline: bool = False
    ) -> None:
        self.title, _, self.detail = question.partition("\n")
        self.buffer = Buffer(document=Document(text))
        self.answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.shown_at: float | None = None
        self._placeholder, self._multiline = placeholder, multiline

    def press(self, key: Key) -> bool:
        """False leaves the key to edit `buffer`."""
        if key.name == "escape":
            self.answer.set_result(None)
        elif not editor.insert(self.buffer, key, multiline=self._multiline):
            if key.name != "enter":
                return False
            self._accept()
        return True

    def _accept(self) -> None:
        self.answer.set_result(self.buffer.text)

    def draw(self, pen: Pen, height: int) -> Frame:
        keys = f"enter to accept{' · ctrl+j for a new line' * self._multiline} · esc to cancel"
        field = editor.draw(self.buffer, pen, self._placeholder)
        return field.between([], pen.rows([(keys, "dim")]))


class Select(Dialog):
    """Its answer is an index. Letters only narrow the list, so a stray sentence picks nothing."""

    def __init__(self, question: str, options: Sequence[str], focus: int = 0) -> None:
        super().__init__(question)
        self._options, self._focus = options, focus
        self._matches = list(range(len(options)))
        self.buffer.on_text_changed += self._narrow

    def _narrow(self, _: Buffer) -> None:
        typed = self.buffer.text.split()
        words = [re.compile(rf"(?<![a-z0-9]){re.escape(word)}", re.IGNORECASE) for word in typed]
        options = enumerate(self._options)
        self._matches = [n for n, text in options if all(word.search(text) for word in words)]
        self._focus = 0

    def press(self, key: Key) -> bool:
        if key.name not in _MOVES:
            return super().press(key)
        self._focus = (self._focus + _MOVES[key.name]) % max(len(self._matches), 1)
        return True

    def _accept(self) -> None:
        if self._matches:
            self.answer.set_result(self._matches[self._focus])

    def draw(self, pen: Pen, height: int) -> Frame:
        height = max(min(height - 2, 12), 3)
        near = range(self._focus - height, self._focus + height)
        items: list[list[Line]] = [
            paragraph(self._options[index], "text", pen.width - 2) if number in near else [[]]
            for number, index in enumerate(self._matches)
        ]
        rows = editor.menu(items, self._focus, pen, height) if items else []
        rows = rows or pen.draw(prose("  Nothing matches.", "dim"))
        keys = pen.rows([("enter to choose · esc to cancel · type to filter", "dim")])
        field = editor.draw(self.buffer, pen) if self.buffer.text else Frame()
        return field.between(rows, keys)


class Custom(Dialog):
    """An extension's component. What it raises goes to the code that showed it."""

    def __init__(self, component: Component) -> None:
        super().__init__("")
        self._component = component

    def press(self, key: Key) -> bool:
        try:
            typed = ["space" if each.isspace() else each for each in key.pasted]
            for name in typed if key.name == "paste" else [_FOR_COMPONENTS.get(key.name, key.name)]:
                self._component.handle(name)
                if self._component.done:
                    self.answer.set_result(None)
                    break
        except Exception as error:
            self.answer.set_exception(error)
        return True

    def draw(self, pen: Pen, height: int) -> Frame:
        try:
            if not self._component.done:
                return Frame(pen.draw(self._component.render(pen.width)))
            self.answer.set_result(None)
        except Exception as error:
            self.answer.set_exception(error)
        return Frame()
