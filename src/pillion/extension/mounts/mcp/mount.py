"""What `ext.mount` declares when it is given a `command` or a `url`."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, cast

from pillion.errors import UsageError, how_to_install
from pillion.extension import faults
from pillion.extension.mounts.mount import Mount, MountOptions, matches
from pillion.extension.tool import check_options
from pillion.operations.credentials import is_secret_variable
from pillion.operations.receipts import fingerprint

if TYPE_CHECKING:
    from pydantic import SecretStr

    from pillion.extension.api import Extension
    from pillion.extension.mounts.connection import Connection
    from pillion.extension.mounts.mcp.client import McpClient

START_TIMEOUT, TIMEOUT = 30.0, 300.0


class Server(TypedDict, total=False):
    command: str | Path | Sequence[str | Path]
    args: Sequence[str | Path]
    env: Mapping[str, str | SecretStr]
    cwd: str | Path
    url: str
    headers: Mapping[str, str | SecretStr]
    approval: bool | Mapping[str, bool]
    timeout: float


class McpOptions(MountOptions, Server, total=False):
    """The options of `ext.mount` with those for a server, which docs/mcp-servers.md describes."""


_FOR_DAEMONS = {"approver_token", "start", "version", "permissions", "principal"}
_FOR_STDIO, _FOR_HTTP = {"command", "args", "env", "cwd"}, {"url", "token", "headers"}


class McpMount(Mount):
    def __init__(self, extension: Extension, name: str, options: McpOptions) -> None:
        _check(name, options)
        self.name, self._given = name, options
        self.url = options.get("url")
        self.argv = [] if self.url else _argv(options)
        self.cwd = Path(options["cwd"]).expanduser().resolve() if "cwd" in options else None
        self.env = _values("env", options.get("env", {}))
        self.headers = _headers(options)
        self.start_timeout = options.get("start_timeout", START_TIMEOUT)
        self.timeout = options.get("timeout", TIMEOUT)
        shared = {key: value for key, value in options.items() if key not in Server.__annotations__}
        super().__init__(extension, name, cast(MountOptions, shared))

    @property
    def key(self) -> str:
        """Two projects may each have a server called `files`."""
        where = self.url or [self.argv, str(self.cwd or Path.cwd()), sorted(self.env)]
        return f"mcp:{self.name}:{fingerprint(where)}"

    def connect(self) -> McpClient:
        from pillion.extension.mounts.mcp.client import McpClient

        return McpClient(self)

    def connection(self, changed: Callable[[], None]) -> Connection:
        from pillion.extension.mounts.mcp.connection import McpConnection

        return McpConnection(self, changed)

    def repeats(self, other: Mount) -> bool:
        same_kind = isinstance(other, McpMount) and self._given == other._given
        return same_kind and super().repeats(other)

    def gates(self, tool: str, *, read_only: bool) -> bool:
        """Whether a call needs approval. The owner's word goes before the server's."""
        rule = self._given.get("approval", {})
        if isinstance(rule, bool):
            return rule
        said = (gated for pattern, gated in rule.items() if matches(tool, [pattern]))
        return next(said, not read_only)


def _check(name: str, options: McpOptions) -> None:
    check_options("ext.mount", options, McpOptions)
    if ("command" in options) == ("url" in options):
        raise UsageError("An MCP server is mounted with either command= or url=.")
    if not isinstance(name, str) or not name.strip() or "://" in name:
        raise UsageError('Give the server a name of your own: ext.mount("docs", url=...).')
    way, others = ("url", _FOR_STDIO) if "url" in options else ("command", _FOR_HTTP)
    for option in sorted(options.keys() & (others | _FOR_DAEMONS)):
        raise UsageError(f"{option}= does not go with {way}=. Leave it out.")
    if way == "url" and not re.match(r"(?i)https?://[^/\s]", str(options["url"])):
        raise UsageError("url= must start with http:// or https://.")
    for option in ("timeout", "start_timeout"):
        if not (isinstance(seconds := options.get(option, 1), int | float) and seconds > 0):
            raise UsageError(f"{option} must be a positive number of seconds.")
    rule = options.get("approval", True)
    if not all(
        isinstance(v, bool) for v in (rule.values() if isinstance(rule, Mapping) else [rule])
    ):
        raise UsageError('approval= is True, False or a dict such as {"search_*": False}.')
    if not importlib.util.find_spec("mcp"):
        raise UsageError(f"Mounting an MCP server needs an extra. {how_to_install('mcp')}")


def _argv(options: McpOptions) -> list[str]:
    command, args = options["command"], options.get("args", ())
    try:
        if isinstance(command, str) and "args" not in options:
            command = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
        words = [command] if isinstance(command, str | Path) else command
        argv = [os.fspath(word) for word in (*words, *args)]
    except (TypeError, ValueError):
        argv = []
    if not argv or not argv[0] or isinstance(args, str):
        raise UsageError('Give the command as a list of strings: command=["npx", "a-server"].')
    return argv


def _headers(options: McpOptions) -> dict[str, str]:
    headers = _values("headers", options.get("headers", {}))
    if token := options.get("token"):
        if "authorization" in map(str.lower, headers):
            raise UsageError("Give token= or an Authorization header, not both.")
        headers["Authorization"] = f"Bearer {_values('token', {'TOKEN': token})['TOKEN'].strip()}"
    for name, value in headers.items():
        if not re.fullmatch(r"[!-9;-~]+", name) or not re.fullmatch(r"[ -~]*", value):
            raise UsageError(f"The header {name!r} must be one line of ASCII.")
    return headers


def _values(option: str, given: Mapping[str, Any]) -> dict[str, str]:
    """As plain strings. Those that are credentials are kept out of results and the log."""
    values = {}
    for name, value in given.items():
        marked = hasattr(value, "get_secret_value")
        text = values[name] = value.get_secret_value() if marked else value
        if not isinstance(text, str):
            raise UsageError(f"In {option}=, {name} must be a string, not {type(text).__name__}.")
        if name.lower() == "authorization":
            marked, text = True, text.rpartition(" ")[2]
        if len(text := text.strip()) >= 8 and (marked or is_secret_variable(name)):
            faults.concealed.add(text)
    return values
