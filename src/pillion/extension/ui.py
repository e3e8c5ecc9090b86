"""`ctx.ui`: dialogs, notices, the status line and widgets."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from pillion.abort import Signal
from pillion.extension.bridge import PendingAnswer, submit, unless_aborted
from pillion.extension.components import Loader, Stacking, ask_for_several, stack
from pillion.extension.host import Component, Host, Level, Placement
from pillion.operations.descriptor import require_one_of
from pillion.presentation.text import clean

if TYPE_CHECKING:
    from rich.console import RenderableType

    from pillion.presentation.choices import Choice

T = TypeVar("T")


class UI:
    """Dialogs, notices, the status line and widgets.

    Dialogs show one at a time. One gives None or False if nobody can be asked, if `timeout` seconds
    pass, or if the run is stopped.
    """

    def __init__(self, host: Host, signal: Signal, loop: asyncio.AbstractEventLoop) -> None:
        self._host, self._signal, self._loop = host, signal, loop
        self._open = 0
        self._closed_at = -math.inf
        self._cut_short = False
        self._answers: list[PendingAnswer[Any]] = []

    def confirm(
        self, title: str, message: str = "", *, timeout: float | None = None
    ) -> Awaitable[bool]:
        """Ask for a yes or a no. Only a yes is True."""
        return self._ask(lambda: self._host.confirm(clean(title), clean(message)), False, timeout)

    def select(
        self, title: str, options: Iterable[str], *, timeout: float | None = None
    ) -> Awaitable[str | None]:
        """Ask for one of `options`."""
        shown = {clean(str(option)): option for option in options}

        async def show() -> str | None:
            answer = await self._host.select(clean(title), list(shown))
            return None if answer is None else shown.get(answer)

        return self._ask(show, None, timeout)

    def input(
        self, title: str, placeholder: str = "", *, timeout: float | None = None
    ) -> Awaitable[str | None]:
        """Ask for one line of text."""
        return self._ask(lambda: self._host.input(clean(title), clean(placeholder)), None, timeout)

    def editor(
        self, title: str, text: str = "", *, timeout: float | None = None
    ) -> Awaitable[str | None]:
        """Ask for several lines, starting from `text`."""
        return self._ask(lambda: self._host.editor(clean(title), clean(text)), None, timeout)

    def multi_select(
        self, title: str, choices: Iterable[Choice | str], *, timeout: float | None = None
    ) -> Awaitable[list[str] | None]:
        """The values that were ticked. Outside the terminal, it is a series of `select`s."""
        choices = list(choices)
        return self._ask(lambda: ask_for_several(self._host, clean(title), choices), None, timeout)

    def custom(self, component: Component, *, timeout: float | None = None) -> Awaitable[bool]:
        """Give `component` the keyboard until it is done. False outside the terminal."""

        async def show() -> bool:
            if self._host.mode == "tui":
                await self._host.custom(Stacking(component))
            return component.done

        return self._ask(show, False, timeout)

    def wait_for(self, title: str, work: Awaitable[T]) -> Awaitable[T | None]:
        """The value of `work`, with a spinner meanwhile. Esc or a stop cancels it, and gives None.

        A guard or a `user_bash` handler can then no longer let its call through.
        """

        async def wait() -> T | None:
            stop = Signal()
            unsubscribe = self._signal.subscribe(stop.abort)
            shown = asyncio.create_task(Loader(self._host, clean(title), stop).show())
            try:
                return await unless_aborted(work, stop, None)
            finally:
                self._cut_short |= stop.aborted
                unsubscribe()
                shown.cancel()
                await asyncio.wait([shown])

        return submit(wait(), self._loop)

    def notify(self, message: str, level: Level = "info") -> Awaitable[None]:
        """Show a notice, which the model does not read."""
        require_one_of("level", level, Level)
        return submit(self._host.notify(clean(str(message)), level), self._loop)

    def set_status(self, key: str, text: RenderableType | None) -> Awaitable[None]:
        """Show a string or rich text in the footer. None clears it."""
        return submit(self._host.set_status(key, stack(text)), self._loop)

    def set_widget(
        self,
        key: str,
        content: RenderableType | list[Any] | None,
        *,
        placement: Placement = "aboveEditor",
    ) -> Awaitable[None]:
        """Show a picture beside the editor, or as the `header` or `footer`. None clears it."""
        require_one_of("placement", placement, Placement)
        return submit(self._host.set_widget(key, stack(content), placement), self._loop)

    def set_title(self, title: str) -> Awaitable[None]:
        """Set the title of the terminal's window."""
        return submit(self._host.set_title(" ".join(clean(title).split())), self._loop)

    def set_editor_text(self, text: str) -> Awaitable[None]:
        """Replace what the person has typed in the prompt's editor."""
        return submit(self._host.set_editor_text(clean(text)), self._loop)

    def get_editor_text(self) -> Awaitable[str]:
        """What the person has typed in the prompt's editor. It is empty outside the terminal."""
        return submit(self._host.get_editor_text(), self._loop)

    def _ask(
        self, show: Callable[[], Awaitable[T]], declined: T, timeout: float | None
    ) -> Awaitable[T]:
        answer = submit(ask(self, show, declined, timeout), self._loop, pending=PendingAnswer)
        if isinstance(answer, PendingAnswer):
            self._answers = [*(each for each in self._answers if not each.awaited), answer]
        return answer


async def ask(ui: UI, show: Callable[[], Awaitable[T]], declined: T, timeout: float | None) -> T:
    """Wait for this dialog's turn, then `show` it."""

    async def in_turn() -> T:
        try:
            async with ui._host.dialog_lock, asyncio.timeout(timeout):
                return await show()
        except TimeoutError:
            return declined

    if not ui._host.has_ui:
        return declined
    ui._open += 1
    ui._host.questions += 1
    try:
        return await unless_aborted(in_turn(), ui._signal, declined)
    finally:
        ui._open -= 1
        ui._host.questions -= 1
        ui._closed_at = time.monotonic()


def last_waited(ui: UI) -> float:
    """The latest moment at which a dialog was waiting for a person."""
    return time.monotonic() if ui._open else ui._closed_at


def require_awaited(ui: UI) -> None:
    """`ctx.ui.confirm(...) is False` never raises, yet it must not pass for an answer."""
    for answer in ui._answers:
        if not answer.awaited:
            bool(answer)  # which closes the dialog, and raises


def cut_short(ui: UI) -> bool:
    """Whether the person cancelled a `wait_for`, whose None must not pass for a verdict."""
    return ui._cut_short
