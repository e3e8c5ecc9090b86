"""Print and JSON modes: run the prompts, then leave."""

from __future__ import annotations

from pathlib import Path

from pillion.errors import UsageError
from pillion.extension.host import Level
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.front_end import FrontEnd
from pillion.hosts.native.modes import json_events
from pillion.hosts.native.modes.attachments import first_prompts
from pillion.hosts.native.streams import Streams
from pillion.operations.values import well_formed
from pillion.presentation.text import clean


class Headless(FrontEnd):
    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self.finished = False

    def notify(self, message: str, level: Level) -> None:
        self._streams.say(message)

    def shutdown(self) -> None:
        self.finished = True


async def run(chat: Chat, streams: Streams, piped: str) -> int:
    front, base = Headless(streams), Path.cwd()
    await chat.load(front)
    prompts = first_prompts(chat.prompts, piped, base)
    as_json = chat.options.mode == "json"
    if not prompts and not as_json:
        raise UsageError(
            'There is no prompt. Give one, as in `pillion run -p "hello"`, or pipe it.'
        )

    def gone() -> None:
        front.shutdown()
        chat.scheduler.interrupt()

    if as_json:
        write = json_events.writer(streams, gone)
        write(chat.session.header)
        chat.subscribe(lambda event: write(json_events.to_wire(event)))
    try:
        await chat.start()
        for text, images in prompts:
            await chat.wait_for_idle()
            if not front.finished:
                await chat.prompt(text, images, "followUp")
        await chat.wait_for_idle()
        reply = chat.scheduler.reply
        if chat.scheduler.broke or as_json or reply is None:  # a command gets no reply
            return int(chat.scheduler.broke)
        if reply.stop_reason in ("error", "aborted"):
            streams.say(reply.error_message or "The run was stopped.")
            return 1
        if text := clean(reply.text) if streams.stdout.isatty() else well_formed(reply.text):
            streams.write(f"{text}\n".encode())
        if reply.stop_reason == "length":
            streams.say("The reply was cut off at the model's token limit.")
        return int(reply.stop_reason == "length")
    finally:
        await chat.close()
