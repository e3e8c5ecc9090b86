"""Load extensions and report what they define, a JSON line for each source."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterator

from pillion.cli.inside import leave
from pillion.errors import UsageError
from pillion.events import Json
from pillion.extension.api import Extension
from pillion.extension.host import Host
from pillion.extension.loader import load
from pillion.extension.runtime import Runtime
from pillion.extension.tool import Tool
from pillion.home import log_path
from pillion.hosts.stdio import print_to, take_stdio


class _Listener(Host):
    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        self.warnings.append(message)


def main() -> None:
    stdin, stdout = take_stdio()
    request = json.load(stdin)
    print_to(log_path())
    for source, targets in request["sources"].items():
        try:
            found = describe(
                [each for target in targets for each in load(target)], request["start"]
            )
        except UsageError as error:
            found = {"error": str(error)}
        reply = json.dumps({"source": source, "findings": found | {"targets": targets}})
        stdout.write(f"\n{reply}\n".encode())  # the interpreter's start-up may have printed
        stdout.flush()
    leave(0)


def describe(extensions: list[Extension], start: bool) -> Json:
    runtime = Runtime(extensions, host := _Listener())
    found = asyncio.run(_started(runtime)) if start else _describe(runtime)
    found["warnings"] += host.warnings
    return found


async def _started(runtime: Runtime) -> Json:
    await runtime.start()
    try:
        await runtime.mounts.caught_up()
        return _describe(runtime)
    finally:
        await runtime.stop()


def _describe(runtime: Runtime) -> Json:
    return {
        "names": [extension.name for extension in runtime.extensions],
        "tools": [_tool(tool) for tool in runtime.tools.values()],
        "others": list(_others(runtime)),
        "warnings": runtime.warnings,
    }


def _tool(tool: Tool) -> Json:
    return {
        "name": tool.name,
        "operation": tool.descriptor.name,
        "version": tool.descriptor.version,
        "description": tool.description,
        "unavailable": tool.unavailable,
        "effect": tool.descriptor.effect,
        "exposure": tool.exposure,
        "parameters": tool.parameters,
        "outputSchema": tool.output_schema,
    }


def _others(runtime: Runtime) -> Iterator[tuple[str, str, str]]:
    for extension in runtime.extensions:
        for handler in extension.handlers:
            kind, _, name = handler.topic.partition(":")
            if kind == "tool_call":
                kind, name = "guard", ", ".join(handler.tools) or "every tool"
            elif not name:
                kind, name = "on", kind
            yield kind, f"/{name}" if kind == "command" else name, handler.description
        for mount in extension.mounts:
            yield "mount", mount.address, ""
        for name, flag in extension.flags.items():
            yield "flag", f"--{name}", flag.description


if __name__ == "__main__":
    main()
