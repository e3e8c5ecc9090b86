"""RPC mode: Pi's protocol of JSON lines, with dialogs as requests to the client."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

from pillion.errors import UsageError
from pillion.events import Json
from pillion.extension import faults
from pillion.extension.host import Level, Placement
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.front_end import FrontEnd
from pillion.hosts.native.modes import json_events
from pillion.hosts.native.modes.rpc_commands import NOTHING, Commands
from pillion.hosts.native.session.state import PATIENCE
from pillion.hosts.native.streams import Streams
from pillion.sessions.lines import parse

if TYPE_CHECKING:
    from rich.console import RenderableType

MAX_LINE_BYTES = 64 * 1024 * 1024
GRACE = 1.0
"""Seconds that commands have to finish once the input has ended."""


class Client(FrontEnd):
    has_ui = True

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self.finished = asyncio.Event()
        self.write = json_events.writer(streams, self.shutdown)
        self.asking: dict[str, asyncio.Future[Json]] = {}

    def _tell(self, method: str, **fields: Any) -> str:
        id = os.urandom(16).hex()
        given = {name: value for name, value in fields.items() if value is not None}
        self.write({"type": "extension_ui_request", "id": id, "method": method, **given})
        return id

    async def _ask(self, method: str, **fields: Any) -> Json:
        if self.finished.is_set():
            return {}
        id = self._tell(method, **fields)
        self.asking[id] = asyncio.get_running_loop().create_future()
        try:
            answer = await self.asking[id]
        finally:
            del self.asking[id]
        return {} if answer.get("cancelled") else answer

    async def _ask_for_text(self, method: str, **fields: Any) -> str | None:
        value = (await self._ask(method, **fields)).get("value")
        return value if isinstance(value, str) else None

    def answer(self, id: object, response: Json) -> None:
        if (question := self.asking.get(str(id))) and not question.done():
            question.set_result(response)

    async def select(self, title: str, options: list[str]) -> str | None:
        return await self._ask_for_text("select", title=title, options=options)

    async def confirm(self, title: str, message: str) -> bool:
        return (await self._ask("confirm", title=title, message=message)).get("confirmed") is True

    async def input(self, title: str, placeholder: str) -> str | None:
        return await self._ask_for_text("input", title=title, placeholder=placeholder)

    async def editor(self, title: str, text: str) -> str | None:
        return await self._ask_for_text("editor", title=title, prefill=text)

    def notify(self, message: str, level: Level) -> None:
        self._tell("notify", message=message, notifyType=level)

    def warn(self, message: str) -> None:
        self.handler_failed(message, "pillion", "")

    def handler_failed(self, message: str, file: str, event: str) -> None:
        self._streams.say(message)
        self.write(
            {"type": "extension_error", "extensionPath": file, "event": event, "error": message}
        )

    def set_status(self, key: str, text: RenderableType | None) -> None:
        shown = None if text is None else " ".join(_lines(text))
        self._tell("setStatus", statusKey=key, statusText=shown)

    def set_widget(self, key: str, content: RenderableType | None, placement: Placement) -> None:
        if placement not in ("header", "footer"):
            lines = _lines(content) if content else None
            self._tell("setWidget", widgetKey=key, widgetLines=lines, widgetPlacement=placement)

    def set_title(self, title: str) -> None:
        self._tell("setTitle", title=title)

    def set_editor_text(self, text: str) -> None:
        self._tell("set_editor_text", text=text)

    def shutdown(self) -> None:
        self.finished.set()
        for id in self.asking:
            self.answer(id, {})


def _lines(content: RenderableType) -> list[str]:
    if isinstance(content, str):
        return content.split("\n")
    from pillion.presentation.drawing import paint

    return paint(content, None)


async def run(chat: Chat, streams: Streams) -> int:
    client, loop = Client(streams), asyncio.get_running_loop()
    await chat.load(client)
    if chat.prompts:
        raise UsageError("RPC mode takes its prompts as commands, not on the command line.")
    chat.subscribe(lambda event: client.write(json_events.to_wire(event)))
    commands = Commands(chat)
    tasks: set[asyncio.Future[None]] = set()

    async def start() -> None:
        try:
            await chat.start()
        except Exception:
            client.shutdown()
            raise

    starting = loop.create_task(start())  # beside the reader, since a handler may ask things

    async def respond(record: Json | str) -> None:
        await asyncio.wait([starting])
        await _respond(commands, record, client.write)

    def receive(record: Json | str) -> None:
        if isinstance(record, dict) and record.get("type") == "extension_ui_response":
            client.answer(record.get("id"), record)
        else:
            tasks.add(task := loop.create_task(respond(record)))
            task.add_done_callback(tasks.discard)

    def read() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            read_commands(streams.stdin, lambda record: loop.call_soon_threadsafe(receive, record))
            loop.call_soon_threadsafe(client.shutdown)

    threading.Thread(target=read, name="reader", daemon=True).start()
    try:
        await client.finished.wait()
        if (await asyncio.wait([starting], timeout=PATIENCE))[0]:
            starting.result()
        if tasks:
            await asyncio.wait(tasks, timeout=GRACE)
        return 0
    finally:
        client.shutdown()
        for task in (starting, *tasks):
            task.cancel()
        await chat.close()


def read_commands(stdin: BinaryIO, deliver: Callable[[Json | str], object]) -> None:
    """Give each command, or what is wrong with its line."""
    with contextlib.suppress(OSError):
        while line := stdin.readline(MAX_LINE_BYTES):
            if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                deliver(f"The line is over the limit of {MAX_LINE_BYTES >> 20} MiB.")
                while line and not line.endswith(b"\n"):
                    line = stdin.readline(2**20)
            elif not line.isspace():
                record = parse(line)
                deliver("The line is not a JSON object." if record is None else record)


async def _respond(commands: Commands, record: Json | str, write: Callable[[Json], None]) -> None:
    response: Json = {"type": "response", "command": "parse"}
    try:
        if isinstance(record, str):
            raise UsageError(f"Failed to parse command: {record}")
        response["command"] = str(record.get("type"))
        if isinstance(record.get("id"), str | int | float):
            response = {"id": record["id"], **response}
        data = await commands.run(record)
        write(response | {"success": True} | ({} if data is NOTHING else {"data": data}))
    except Exception as error:
        if not isinstance(error, UsageError | OSError):
            faults.log_traceback("An RPC command failed", error)
        write(response | {"success": False, "error": faults.summarize(error)})
