"""What `pillion demo` shows: Pillion's own agent with a Python extension, and then a room."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import click
from rich.console import Console

from pillion.cli.demo_rooms import demo_rooms
from pillion.errors import UsageError
from pillion.events import Event
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.front_end import FrontEnd, SessionEvent
from pillion.hosts.native.model_choice import find_model, name_of
from pillion.hosts.native.options import Options
from pillion.hosts.native.terminal.pen import Pen, prose
from pillion.hosts.native.terminal.transcript import Transcript
from pillion.models.protocol import Model
from pillion.packages import Entry
from pillion.testing import call, scripted
from pillion.testing.scratch import scratch_directory
from pillion.testing.script import Turn

EXTENSION = Path(__file__).with_name("demo_extension.py")
FILES = {"build.log": 480_000, "cart.py": 1_200, "orders.db": 260_000}
PROMPT = "Free some space: delete the two largest files. If that is refused, stop."
SCRIPT: list[Turn] = [
    call("list_files"),
    call("delete_file", name="build.log"),
    call("delete_file", name="orders.db"),
    "I deleted `build.log`. You declined `orders.db`, so I have left it.",
]


def show(model: str | None) -> None:
    # The model is found first: from then on, the user's own settings play no part.
    chosen = find_model(model) if model else scripted(*SCRIPT)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    pen = Pen(lambda: min(shutil.get_terminal_size().columns, 100), color=sys.stdout.isatty())

    def say(text: str, style: str = "dim") -> None:
        _print(pen.draw(prose(text, style)))

    say("Pillion's own agent, with two tools and a guard written in Python.", "bold")
    say(f"The model is {name_of(chosen)}." if model else "The model is scripted; all else is real.")
    with (
        scratch_directory() as scratch,
        mock.patch.dict(os.environ, PILLION_HOME=str(scratch / "home")),
    ):
        (project := scratch / "shop").mkdir()
        for name, size in FILES.items():
            (project / name).write_bytes(bytes(size))
        with contextlib.chdir(project):
            asyncio.run(_converse(chosen, pen))
        left = sorted(path.name for path in project.iterdir())
        say(f"\nStill on disk: {', '.join(left)}.", "success")
    say(f"The extension is {EXTENSION}\n")
    demo_rooms(Console(width=pen.width, highlight=False), model)
    say("\nTo write your own extension: pillion new NAME")


async def _converse(model: Model, pen: Pen) -> None:
    chat = Chat(
        Options(
            mode="tui",
            extensions=[Entry(str(EXTENSION))],
            model=model,
            tools=["list_files", "delete_file"],  # a real model gets no shell
            no_session=True,
            no_extensions=True,
            no_skills=True,
            no_context_files=True,
            approve=False,
        )
    )
    owner = _Owner(Transcript(chat, pen))
    await chat.load(owner)
    chat.subscribe(owner.hear)
    try:
        await chat.start()
        await chat.prompt(PROMPT)
        await chat.wait_for_idle()
    finally:
        await chat.close()
    if (reply := chat.scheduler.reply) and reply.stop_reason == "error":
        raise UsageError("The model failed, as shown above. Check its name and its key.")


class _Owner(FrontEnd):
    """Reads the conversation as it goes, and says no to every question."""

    has_ui = True

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    def hear(self, event: Event | SessionEvent) -> None:
        self._transcript.hear(event)
        _print(self._transcript.finished)
        self._transcript.finished.clear()

    async def confirm(self, title: str, message: str) -> bool:
        self._transcript.note(f"The guard asks: {title} The demo answers no.", "warning")
        return False


def _print(lines: list[str]) -> None:
    for line in lines:
        click.echo(line)
