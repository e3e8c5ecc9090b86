"""One tool call, through the guards and approvals that it would meet in any host."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import TextIO

from pydantic_core import from_json

from pillion.abort import Signal
from pillion.cli import report_errors
from pillion.cli.inside import leave, take_stdout
from pillion.cli.inside.host import ShellHost
from pillion.cli.inside.output import JsonOutput, RowOutput
from pillion.errors import LoadError, UsageError
from pillion.events import Json, ToolCall
from pillion.extension import faults
from pillion.extension.api import Extension
from pillion.extension.loader import load
from pillion.extension.runtime import Runtime
from pillion.extension.tool import Tool, suggest
from pillion.home import allowed_tools, log_path


def main(
    targets: Sequence[str | Extension], tool: str, arguments: str, allow: Sequence[str], pdb: bool
) -> int:
    out = os.fdopen(take_stdout(), "w", encoding="utf-8", errors="replace")
    call = ToolCall(tool, _parse(arguments))
    host = ShellHost()
    _open_log(host)
    try:
        extensions = [e for t in targets for e in (load(t) if isinstance(t, str) else [t])]
    except LoadError as error:
        if pdb and error.__cause__:
            _post_mortem(error.__cause__)
        raise
    return asyncio.run(_run(Runtime(extensions, host, {*allow, *allowed_tools()}), call, out, pdb))


async def _run(runtime: Runtime, call: ToolCall, out: TextIO, pdb: bool) -> int:
    host = runtime.host
    assert isinstance(host, ShellHost)
    try:
        await runtime.start()
        await runtime.mounts.caught_up()
        for warning in runtime.warnings:
            host.warn(warning)
        tool = _find(runtime, call.tool_name)
        call.tool_name = tool.name
        output = (RowOutput if out.isatty() else JsonOutput)(out, tool)
        host.before_asking = output.clear
        host.errors.clear()
        output.begin(call.input)
        with _ctrl_c() as stop:
            try:
                result = await runtime.call(call, signal=stop, on_update=output.update)
            finally:
                output.clear()
        output.end(result)
        if pdb and host.errors:
            _post_mortem(host.errors[-1])  # while the lifespans' resources are still open
        return 130 if stop.aborted else int(result.is_error)
    finally:
        await runtime.stop()


def _parse(arguments: str) -> Json:
    data = sys.stdin.buffer.read() if arguments == "-" else os.fsencode(arguments)
    advice = """Give an object, such as '{"name": "value"}'."""
    try:
        text = data.decode(json.detect_encoding(data))
        input = from_json(text.strip() or "{}", allow_inf_nan=False)
    except ValueError as error:
        raise UsageError(f"The arguments are not JSON: {error}. {advice}") from None
    if not isinstance(input, dict):
        raise UsageError(f"The arguments are not a JSON object. {advice}")
    return input


def _find(runtime: Runtime, name: str) -> Tool:
    if name in runtime.tools:
        return runtime.tools[name]
    found = [
        tool
        for tool in runtime.tools.values()
        if name in (*tool.aliases, f"{tool.descriptor.name}@{tool.descriptor.version}")
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise UsageError(f"{name!r} could be {' or '.join(t.name for t in found)}. Name one.")
    advice = suggest(name, runtime.tools) or " List them with `pillion tools`."
    raise UsageError(f"There is no tool {name!r}.{advice}")


def _open_log(host: ShellHost) -> None:
    with contextlib.suppress(OSError):  # tracebacks then go to stderr
        log_path().parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        log_path().touch(0o600)
        faults.log.addHandler(logging.FileHandler(log_path(), encoding="utf-8", errors="replace"))
        faults.log.propagate, host.log = False, log_path()


@contextlib.contextmanager
def _ctrl_c() -> Iterator[Signal]:
    """The first press stops the call. A second interrupts whatever did not listen."""
    stop, loop = Signal(), asyncio.get_running_loop()

    def pressed(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loop.call_soon_threadsafe(stop.abort)

    before = signal.signal(signal.SIGINT, pressed)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, before)


def _post_mortem(error: BaseException) -> None:
    import pdb

    pdb.post_mortem(error.__traceback__)


if __name__ == "__main__":
    report_errors(lambda: leave(main(**json.loads(sys.argv[1]), arguments=sys.argv[2])))
