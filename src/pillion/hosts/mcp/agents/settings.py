"""Pillion's entries in Claude Code's and Codex's settings. All else in them stays as it is."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from pillion.errors import UsageError
from pillion.home import home
from pillion.hosts.mcp.agents import tools
from pillion.hosts.mcp.agents.installed import HOOK, TIMEOUT, Installed
from pillion.hosts.mcp.agents.settings_file import TTY, Table, edit, parse, read
from pillion.hosts.mcp.agents.tools import SERVER, Agent, Json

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
    tty = not installed.guards_shell
    edited = {
        servers_file: edit(servers_file, lambda data: _put_server(data, key, server), tty=tty),
        hooks_file: edit(hooks_file, lambda data: _put_hooks(data, hooks)),
    }
    return {path: content for path, content in edited.items() if content is not None}


def obstacle(installed: Installed) -> str | None:
    """A setting that keeps the host from running our hooks or server."""
    servers_file, hooks_file = paths(installed.agent)
    if installed.agent == "claude":
        off = _load(hooks_file).get("disableAllHooks")
        return f"{hooks_file} has disableAllHooks, so no guard runs. Remove it." if off else None
    config = _load(servers_file)
    features = config.get("features", {})
    if False in (features.get("hooks"), features.get("codex_hooks")):
        return f"{servers_file} turns hooks off, so no guard runs. Remove that from [features]."
    states = config.get("hooks", {}).get("state", {})
    for event, groups in _load(hooks_file).get("hooks", {}).items():
        for number in (number for number, group in enumerate(groups) if _ours(group)):
            name = re.sub(r"(?<=.)([A-Z])", r"_\1", event).lower()
            state = states.get(f"{hooks_file}:{name}:{number}:0", {})
            if "trusted_hash" not in state or state.get("enabled") is False:
                return f"Codex skips Pillion's {event} hook until you trust it. Type /hooks there."
    return None


def open_terminal(installed: Installed) -> str | None:
    """A warning if the owner's own setting lets Codex type past a guard on its shell."""
    if installed.agent != "codex" or not installed.guards_shell:
        return None
    if _load(config := paths("codex")[0]).get("features", {}).get(TTY) is False:
        return None
    return (
        "Codex's model can start a shell and type into it, which no guard sees. "
        f"To prevent that, set {TTY} = false under [features] in {config}."
    )


def _load(path: Path) -> Table:
    return parse(path, read(path))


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
