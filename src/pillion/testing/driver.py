"""One synchronous way to drive extensions, whichever host runs them."""

from __future__ import annotations

import contextlib
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from pillion.errors import UsageError
from pillion.messages import ToolResult
from pillion.testing.script import Call

T = TypeVar("T")
Json = dict[str, Any]
Answer = bool | str | None


@dataclass(frozen=True, slots=True)
class Dialog:
    kind: str
    """`confirm`, `select`, `input` or `editor`. An approval is a `select`."""
    title: str
    message: str = ""
    """A confirmation's text, an input's placeholder or what an editor starts with."""
    options: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Declared:
    """A tool as the model is told of it."""

    description: str
    parameters: Json


class Run:
    """The calls of one assistant message, under way."""

    def __init__(self, driver: Driver, results: Callable[[], list[ToolResult] | None]) -> None:
        self._driver, self._results = driver, results

    @property
    def done(self) -> bool:
        return self._results() is not None

    def wait(self, timeout: float | None = None) -> list[ToolResult]:
        """The results, in call order."""
        return self._driver.wait_for(self._results, timeout, what="the calls to finish")


class Driver(ABC):
    """A test plays both the model and the person. Use it in a `with` block."""

    timeout: float = 60
    """Seconds until a wait fails the test."""
    cwd: Path

    def __init__(self) -> None:
        self.dialogs: list[Dialog] = []
        self.notices: list[str] = []
        self.errors: list[str] = []
        """The notices that are warnings or errors, which is how a host reports a fault."""
        self.statuses: dict[str, str] = {}
        self.widgets: dict[str, list[str]] = {}
        self.updates: list[ToolResult] = []
        """Tools' progress."""
        self._answers: deque[Answer] = deque()
        self._held: list[Callable[[Answer], None]] = []
        self._holding = False
        self._lock = threading.Lock()
        self._news = threading.Event()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        try:
            self._open()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the session and remove its scratch files."""
        self._cleanup.close()

    # The model

    def call(self, tool: str, /, **arguments: Any) -> ToolResult:
        """Call a tool as a model would, through its guards and its approval."""
        return self.start(Call(tool, arguments)).wait()[0]

    def start(self, *calls: Call) -> Run:
        """Make these calls in one assistant message, and do not wait for their results."""
        if not calls or not all(isinstance(each, Call) for each in calls):
            raise UsageError('start takes one or more calls: start(call("read", path="a.txt")).')
        return Run(self, self._start(calls))

    @abstractmethod
    def tools(self) -> dict[str, Declared]:
        """What is declared to the model now."""

    # The person

    @abstractmethod
    def abort(self) -> None:
        """Stop the run, as Esc does, and wait until it has settled."""

    def command(self, line: str) -> None:
        """Type `/name args`. Returns when the command has finished, or a dialog is held."""
        name, _, args = line.removeprefix("/").partition(" ")
        finished = self._command(name, args)
        self.wait_for(lambda: finished() or self._held, what=f"/{name} to finish")

    def answer(self, *answers: Answer) -> None:
        """Answer a held dialog and the coming ones. True picks a `select`'s first option."""
        for answer in answers:
            with self._lock:
                respond = self._held.pop() if self._held else self._answers.append
                respond(answer)

    def hold(self) -> None:
        """From now on, a dialog with no answer queued stays open. Otherwise it is declined."""
        self._holding = True

    # What happened

    def entries(self, custom_type: str | None = None) -> list[Json]:
        """The session's custom entries and messages as Pi stores them, or those of one type."""
        return [
            entry
            for entry in self._entries()
            if entry["type"] in ("custom", "custom_message", "message")
            and custom_type in (None, entry.get("customType"))
        ]

    @property
    @abstractmethod
    def log(self) -> str:
        """The extensions' log."""

    def wait_for(
        self,
        predicate: Callable[[], T | None],
        timeout: float | None = None,
        *,
        what: str = "the condition",
    ) -> T:
        """The first true value of `predicate`. Past the deadline, the test fails with the log."""
        timeout = self.timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        while True:
            self._news.clear()
            ended = self._ended()  # asked first, so that the host's last words count
            if value := predicate():
                return value
            if ended or time.monotonic() > deadline:
                problem = ended or f"{timeout:g} s passed"
                raise AssertionError(f"{problem} while waiting for {what}.{self._evidence()}")
            self._news.wait(0.02)  # the predicate may watch a file, which sends no news

    # What a host supplies

    @abstractmethod
    def _open(self) -> None:
        """Start the session, and put on `_cleanup` whatever must be ended."""

    @abstractmethod
    def _start(self, calls: tuple[Call, ...]) -> Callable[[], list[ToolResult] | None]:
        """Begin the calls. Returns a function that gives their results once there are any."""

    @abstractmethod
    def _command(self, name: str, args: str) -> Callable[[], bool]:
        """Begin a command. Returns a function that tells whether it has finished."""

    @abstractmethod
    def _entries(self) -> list[Json]: ...

    def _ended(self) -> str | None:
        """Why nothing more can happen, if that is so."""
        return None

    def _outputs(self) -> dict[str, str]:
        return {"errors": "\n".join(self.errors), "log": self.log}

    def _evidence(self) -> str:
        outputs = self._outputs() | {"held dialog": repr(self.dialogs[-1]) if self._held else ""}
        return "".join(
            f"\n--- {name} ---\n{text[-4000:]}" for name, text in outputs.items() if text
        )

    # What a host reports, from any thread

    def _ask(self, dialog: Dialog, send: Callable[[Answer], object]) -> Callable[[Answer], None]:
        """`send` gets the answer: a bool for a confirmation, else text or None."""

        def respond(answer: Answer) -> None:
            if dialog.kind == "confirm":
                send(answer is True)
            elif answer is True and dialog.options:
                send(dialog.options[0])
            else:
                send(answer if isinstance(answer, str) else None)

        with self._lock:
            self.dialogs.append(dialog)
            if self._holding and not self._answers:
                self._held.append(respond)
            else:
                respond(self._answers.popleft() if self._answers else None)
        self._news.set()
        return respond

    def _notify(self, message: str, level: str) -> None:
        self.notices.append(message)
        if level != "info":
            self.errors.append(message)

    def _show(self, shown: dict[str, T], key: str, value: T | None) -> None:
        if value is None:
            shown.pop(key, None)
        else:
            shown[key] = value
