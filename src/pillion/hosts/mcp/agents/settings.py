"""Pillion's entries in Claude Code's and Codex's settings. All else in them stays as it is."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

from pillion.errors import UsageError
from pillion.home import home
from pillion.hosts.mcp.agents import tools
from pillion.hosts.mcp.agents.installed import HOOK, TIMEOUT, Installed
from pillion.hosts.mcp.agents.tools import SERVER, Agent, Json

Table = MutableMapping[str, Any]

_WEEK = 7 * 24 * 3600
_INTERRUPTIONS = {"claude": ("StopFailure", "Notification"), "codex": ("Interrupt",)}
_PASSED_ON = ["CODEX_HOME", "TANDRY_HOME", "TANDRY_HUB", "TANDRY_TOKEN", "TANDRY_WAKES"]


def paths(agent: Agent) -> tuple[Path, Path]:
    """The file that lists MCP servers, and the one that lists hooks."""
    if agent == "codex":
        folder = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
        return folder / "config.toml", folder / "hooks.json"
    if named := os.environ.get("CLAUDE_CONFIG_DIR"):
        return Path(named, ".claude.json"), Path(named, "settings.json")
    return Path.home() / ".claude.json", Path.home() / ".claude" / "settings.json"


def changes(installed: Installed, python: str) -> dict[Path, bytes]:
    """The new content of each file that does not match what is installed. Nothing is written."""
    agent, present = installed.agent, bool(installed.record.installed)
    server, hooks = (_server(agent, python), _hooks(installed, python)) if present else (None, {})
    servers_file, hooks_file = paths(agent)
    key = "mcpServers" if agent == "claude" else "mcp_servers"
    edited = {
        servers_file: _edit(servers_file, lambda data: _put_server(data, key, server)),
        hooks_file: _edit(hooks_file, lambda data: _put_hooks(data, hooks)),
    }
    return {path: content for path, content in edited.items() if content is not None}


def obstacle(installed: Installed) -> str | None:
    """A setting that keeps the host from running our hooks or server."""
    servers_file, hooks_file = paths(installed.agent)
    if installed.agent == "claude":
        off = _parse(hooks_file, _text(hooks_file)).get("disableAllHooks")
        return f"{hooks_file} has disableAllHooks, so no guard runs. Remove it." if off else None
    config = _parse(servers_file, _text(servers_file))
    features = config.get("features", {})
    if False in (features.get("hooks"), features.get("codex_hooks")):
        return f"{servers_file} turns hooks off, so no guard runs. Remove that from [features]."
    states = config.get("hooks", {}).get("state", {})
    for event, groups in _parse(hooks_file, _text(hooks_file)).get("hooks", {}).items():
        for number in (number for number, group in enumerate(groups) if _ours(group)):
            name = re.sub(r"(?<=.)([A-Z])", r"_\1", event).lower()
            state = states.get(f"{hooks_file}:{name}:{number}:0", {})
            if "trusted_hash" not in state or state.get("enabled") is False:
                return f"Codex skips Pillion's {event} hook until you trust it. Type /hooks there."
    return None


def _server(agent: Agent, python: str) -> Json:
    entry = {
        "command": python,
        "args": ["-P", "-m", "pillion", "mcp", "--agent", agent],
        "env": {"PILLION_HOME": str(home())},
    }
    if agent == "claude":
        return {"type": "stdio", **entry}
    # Codex may otherwise begin without it, or start it only when one of its tools is called.
    return entry | {"env_vars": _PASSED_ON, "required": True, "startup_timeout_sec": 120}


def _hooks(installed: Installed, python: str) -> dict[str, Json]:
    """Our group for each event."""

    def hook(verb: str, timeout: int, otherwise: str = "") -> Json:
        run = shlex.join([python, "-I", "-S", str(installed.record.folder / HOOK), verb])
        # Whichever shell the host uses becomes `sh`, whose parent is then the host.
        command = "exec /bin/sh -c " + shlex.quote(f'{run} "$PPID"{otherwise}')
        return {"type": "command", "command": command, "timeout": timeout}

    # If Python or the script is gone, a guard must still exit with 2, and no other hook may.
    groups: dict[str, Json] = {"SessionStart": {"hooks": [hook("start", 60, " || exit 1")]}}
    if matcher := tools.matcher(installed.agent, installed.hooked):
        groups["PreToolUse"] = {"matcher": matcher, "hooks": [hook("guard", TIMEOUT, " || exit 2")]}
    if not installed.follows:
        return groups
    for event in ("UserPromptSubmit", "PostToolUse", "Stop", *_INTERRUPTIONS[installed.agent]):
        groups[event] = {"hooks": [hook("event", 3 if event == "Interrupt" else 30, " || exit 1")]}
    if installed.agent == "claude":
        groups["Notification"]["matcher"] = "idle_prompt"
        for event in ("SessionStart", "Stop", *_INTERRUPTIONS["claude"]):
            waiting = hook("wait", _WEEK, "; [ $? = 3 ] && exit 2; exit 0")
            groups[event]["hooks"].append(waiting | {"asyncRewake": True})
    return groups


def _put_server(data: Table, key: str, server: Json | None) -> None:
    old = data.get(key, {}).get(SERVER)
    if old is not None and "--agent" not in old.get("args", []):
        if server:
            raise UsageError(f"You have an MCP server called {SERVER} already. Rename it.")
    elif server is None:
        if old is not None:
            del data[key][SERVER]
            if not data[key]:
                del data[key]
    elif old is None:
        if key in data:
            data[key][SERVER] = server
        else:
            data[key] = {SERVER: server}
    else:  # what the owner has added or tuned stays
        wanted = {name: server[name] for name in ("command", "args")}
        wanted["env"] = {**old.get("env", {}), **server["env"]}
        for name, value in wanted.items():
            if old.get(name) != value:
                old[name] = value


def _put_hooks(data: Table, wanted: dict[str, Json]) -> None:
    before = data.get("hooks", {})
    after = dict(before)
    for event in [*before, *wanted]:
        groups, new = [], [wanted[event]] if event in wanted else []
        for group in before.get(event, []):
            if not _ours(group):
                groups.append(group)
                continue
            # In the same place, since Codex remembers its trust in a hook by position.
            groups, new = groups + new, []
            if theirs := [hook for hook in group["hooks"] if not _ours({"hooks": [hook]})]:
                groups.append(group | {"hooks": theirs})
        if groups + new:
            after[event] = groups + new
        elif before[event]:
            after.pop(event, None)
    if after:
        data["hooks"] = after
    elif before:
        del data["hooks"]


def _ours(group: Json) -> bool:
    return any(HOOK in hook.get("command", "") for hook in group.get("hooks", []))


def _edit(path: Path, change: Callable[[Table], None]) -> bytes | None:
    """The file after `change`, in its own layout. None if that makes no difference."""
    text = _text(path)
    data = _parse(path, text)
    before = copy.deepcopy(data)
    try:
        change(data)
    except (AttributeError, KeyError, TypeError):
        raise UsageError(
            f"{path} has hooks or servers in a form that is not known. Fix it."
        ) from None
    if data == before:
        return None
    if path.suffix == ".toml":
        new = _toml(text.removeprefix("\ufeff"), data)
    else:
        indent = re.search(r"^([ \t]+)\"", text, re.MULTILINE)
        new = json.dumps(data, indent=indent[1] if indent else 2, ensure_ascii=False)
        new += "\n" * (text.endswith("\n") or not text)
    if "\r\n" in text:
        new = re.sub(r"\r?\n", "\r\n", new)
    mark = "\ufeff" * text.startswith("\ufeff")
    return (mark + new).encode(errors="backslashreplace")


def _toml(text: str, data: Table) -> str:
    """tomlkit takes a comment above a table for part of the one before it. So ours is added at the
    end and removed by its lines, unless that would not give `data`."""
    import tomlkit

    if server := data.get("mcp_servers", {}).get(SERVER):
        table = tomlkit.dumps({"mcp_servers": {SERVER: server.unwrap()}})
        new = f"{text}\n{table}" if text else table
    else:
        ours = rf"(?:\r?\n)?^\[mcp_servers\.{SERVER}(?:\.[^]]+)?\].*\n(?:[^#\[\r\n].*\n)*"
        new = re.sub(ours, "", text, flags=re.MULTILINE)
    with contextlib.suppress(ValueError):
        if tomllib.loads(new) == tomllib.loads(tomlkit.dumps(data)):
            return new
    return tomlkit.dumps(data)


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8, so it was left as it is. Fix it.") from None


def _parse(path: Path, text: str) -> Table:
    import tomlkit.exceptions

    text = text.removeprefix("\ufeff")
    try:
        data = tomlkit.parse(text) if path.suffix == ".toml" else json.loads(text.strip() or "{}")
        if not isinstance(data, dict):
            raise ValueError("it is no object")
    except (ValueError, RecursionError, tomlkit.exceptions.TOMLKitError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Nothing was changed; fix it.") from None
    return data
