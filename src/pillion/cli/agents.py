"""`--host claude|codex`: the part of install, uninstall and doctor that is about those two."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from pillion import atomic
from pillion.cli.survey import Findings, survey
from pillion.errors import UsageError, how_to_install
from pillion.hosts.mcp.agents import installed, settings, tools
from pillion.hosts.mcp.agents.installed import HOOK, Installed
from pillion.hosts.mcp.agents.tools import EVERY, TITLES, Agent
from pillion.packages.record import FILE, Record

option = click.option(
    "--host", type=click.Choice(list(TITLES)), help="For Claude Code or Codex, in place of Pi."
)


def in_use() -> dict[Agent, Path]:
    """Each that has a record, and the record's folder."""
    folders = {agent: installed.folder(agent) for agent in TITLES}
    return {agent: folder for agent, folder in folders.items() if (folder / FILE).exists()}


def folder(agent: Agent, *, local: bool) -> Path:
    """Where its record is. It raises if this cannot be done here."""
    if local:
        raise UsageError("--host installs for the user, in every project. Leave out -l.")
    if os.name == "nt":
        raise UsageError(f"Pillion's hooks need a POSIX system. Add `pillion mcp` to {agent}.")
    require_extra()
    return installed.folder(agent)


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("mcp", "tomlkit", "uvicorn"))):
        raise UsageError(f"This needs the MCP extra. {how_to_install('mcp')}")


def write(agent: Agent, record: Record, loaded: dict[str, Findings]) -> list[str]:
    """Save the record, and make the host's settings match it. Returns what the user should know.

    Args:
        loaded: What was just found in some of its extensions, by `Record.locate` of their source.
            The others guard what they did before.
    """
    state = Installed(agent, record)
    _note_guards(state, loaded)
    changes = settings.changes(state, sys.executable)  # first, since it refuses a broken file
    if record.installed:
        atomic.write(record.folder / HOOK, installed.hook_source())
        (record.folder / "run").mkdir(mode=0o700, exist_ok=True)
        record.save(sys.executable)
    for path, content in changes.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)  # the host will keep its keys there
        atomic.write(path, content)
    if not record.installed:
        record.save(None)
        (record.folder / FILE).unlink()
        return []
    notes = [*_blind_spots(state), settings.obstacle(state)]
    if agent == "codex" and settings.paths(agent)[1] in changes and not notes[-1]:
        notes.append("Codex skips a hook that has changed until you trust it. Type /hooks there.")
    return [note for note in notes if note]


def relevant(agent: Agent, warnings: list[str]) -> list[str]:
    """Less those about a guard on a tool that this host has, though Pi has not."""
    named = [(warning, re.search(r" names '([^']+)', but", warning)) for warning in warnings]
    return [warning for warning, name in named if not (name and tools.has(agent, name[1]))]


def survey_all(record: Record) -> dict[str, Findings]:
    surveyed = survey(record.installed, record.folder)
    return {record.locate(source): found for source, found in surveyed.items()}


def _note_guards(state: Installed, loaded: dict[str, Findings]) -> None:
    record, guarded, served = state.record, {}, {}
    for source, _ in record.installed:
        guarded[source], served[source] = state.guarded_by(source), state.served_by(source)
        if (found := loaded.get(record.locate(source))) and not found.error:
            named = [names.split(", ") for kind, names, _ in found.others if kind == "guard"]
            names = {EVERY if name == "every tool" else name for each in named for name in each}
            guarded[source] = sorted(names)
            served[source] = sorted(found.tool_names | {tool["operation"] for tool in found.tools})
    record.data.update(guarded=guarded, served=served)


def _blind_spots(state: Installed) -> list[str]:
    hidden = [
        tools.blind(state.agent, f"in {state.record.locate(entry.source)}", name)
        for entry in state.record.installed
        for name in state.guarded_by(entry.source)
        if tools.hides(state.agent, name)
    ]
    return [*hidden, *filter(None, [settings.open_terminal(state)])]


def check(agent: Agent) -> Iterator[tuple[bool | None, str]]:
    """For `doctor`: whether each thing is right (None for a remark), and what it is."""
    require_extra()
    state, title = Installed.read(agent), TITLES[agent]
    record, again = state.record, "Run `pillion update`."
    surveyed = survey_all(record)
    for where, found in surveyed.items():
        if found.error:
            yield False, f"{found.error} Or run `pillion uninstall --host {agent} {where}`."
        else:
            yield True, f"{', '.join(found.names)} loads for {title}, from {where}"
    _note_guards(state, surveyed)
    hook = record.folder / HOOK
    if not (record.python and Path(record.python).exists()):
        yield False, f"{title} would run {record.python}, which is gone. {again}"
    elif not hook.is_file() or hook.read_bytes() != installed.hook_source():
        yield False, f"The hook {hook} is not this Pillion's. {again}"
    elif stale := settings.changes(state, record.python):
        yield False, f"{' and '.join(map(str, stale))} must match what is installed. {again}"
    else:
        yield (
            True,
            f"{title}'s server and hooks, in {' and '.join(map(str, settings.paths(agent)))}",
        )
    if obstacle := settings.obstacle(state):
        yield False, obstacle
    for spot in _blind_spots(state):
        yield None, spot
