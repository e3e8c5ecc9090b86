"""A shell command that the user runs, and the model then reads. No guard judges it."""

from __future__ import annotations

import asyncio
import codecs
from typing import Any

from pillion.abort import Signal
from pillion.bundled.coding.output import Output
from pillion.bundled.coding.shell import execute
from pillion.events import Json, UserBashEvent
from pillion.extension.bridge import unless_aborted
from pillion.hosts.native.session.scheduler import Scheduler
from pillion.hosts.native.session.state import SessionState
from pillion.messages import OtherMessage


async def run_shell(
    scheduler: Scheduler, command: str, unseen: bool, id: Any, signal: Signal
) -> Json:
    await scheduler.state.emit(event := UserBashEvent(command, unseen), signal)
    result = event.result or await _run(scheduler.state, command, id, signal)
    fields: Json = {"command": command, "excludeFromContext": unseen or None, **result}
    scheduler.add(OtherMessage(role="bashExecution", **fields))
    return result


async def _run(state: SessionState, command: str, id: Any, signal: Signal) -> Json:
    loop = asyncio.get_running_loop()
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    async def report(chunk: bytes) -> None:
        state.report("bash_execution_update", id=id, delta=decoder.decode(chunk))

    class Streamed(Output):
        def add(self, chunk: bytes) -> None:
            super().add(chunk)
            if running:  # it waits, so that a flood of output cannot pile up
                asyncio.run_coroutine_threadsafe(report(chunk), loop).result()

    output, running = Streamed(), True
    try:
        code = await unless_aborted(execute(command, state.project.cwd, output), signal, None)
    finally:
        running = False
    text, path = output.text(), output.fields().get("full_output_path")
    result = {"output": text, "cancelled": code is None, "truncated": path is not None}
    result |= {"fullOutputPath": path} if path else {}
    return result if code is None else result | {"exitCode": code}
