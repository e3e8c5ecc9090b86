"""Which tools are declared to the model, and which other tools may call."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from pillion.errors import UsageError
from pillion.events import Json
from pillion.extension.api import Extension
from pillion.extension.host import ToolInfo
from pillion.extension.runtime import Runtime
from pillion.extension.tool import Tool, suggest
from pillion.hosts.native.options import Options
from pillion.sessions.context import is_system, tools_in


class Toolset:
    def __init__(self, runtime: Runtime, built_in: set[Extension], options: Options) -> None:
        self._runtime, self._options = runtime, options
        self._built_in = {name: tool for each in built_in for name, tool in each.tools.items()}
        plain, self._changes = _read(options.tools or [])
        if plain and self._changes:
            raise UsageError("--tools takes either plain names, or only +name and -name.")
        self._only = None if options.tools is None or self._changes else plain
        if options.no_tools and self._only is None:
            self._only = [name for name, on in self._changes.items() if on]
        self._named_in_settings: list[str] = []
        self.chosen: dict[str, bool] = {}
        """A tool that is not here is active if its author says so."""
        self._order: dict[str, None] = {}
        """As first declared, since any other order would miss the provider's cache."""

    def restore(self, branch: Iterable[Json], defaults: Sequence[str] | None) -> None:
        """Lay the settings, then what the branch recorded, then the flags over one another."""
        plain, changes = _read(defaults or [])
        self._named_in_settings = [*plain, *changes]
        if defaults is not None and (plain or not changes):
            changes = dict.fromkeys(self._built_in, False) | dict.fromkeys(plain, True) | changes
        if recorded := list(filter(is_system, branch)):
            changes |= dict.fromkeys(self._built_in, False)
        self._order = {}
        for entry in recorded:
            for tool in tools_in(entry["message"], "toolsRemoved"):
                if not tool.get("unavailable"):
                    changes[tool["name"]] = False
            added = [tool["name"] for tool in tools_in(entry["message"], "toolsAdded")]
            changes |= dict.fromkeys(added, True)
            self._order |= dict.fromkeys(added)
        if self._options.no_builtin_tools:
            changes |= dict.fromkeys(self._built_in, False)
        self.chosen = {} if self._only is not None else changes | self._changes

    def choose(self, names: Sequence[str]) -> None:
        tools = self._runtime.tools.items()
        self.chosen |= {name: name in names for name, tool in tools if tool.usable}

    def permitted(self) -> list[Tool]:
        """The tools that `--tools` and `--exclude-tools` leave. No extension can reach the rest."""
        return [tool for name, tool in self._runtime.tools.items() if self._permits(name)]

    def infos(self) -> list[ToolInfo]:
        """Pi's built-in tools have no hints, and a guard must judge ours as it does those."""
        return [
            dataclasses.replace(tool.info, annotations={})
            if tool is self._built_in.get(tool.name)
            else tool.info
            for tool in self.permitted()
        ]

    def active(self) -> list[Tool]:
        active = {tool.name: tool for tool in self.permitted() if self._is_active(tool)}
        self._order |= dict.fromkeys(active)
        return [active[name] for name in self._order if name in active]

    def callable(self, name: str) -> Tool | None:
        """The tool, if another tool may call it."""
        tool = self._runtime.tools.get(name) if self._permits(name) else None
        return tool if tool and tool.open_to_tools(self._is_active(tool)) else None

    def warnings(self) -> list[str]:
        known, flagged = self._runtime.tools, self._only or self._changes
        return [
            f"There is no tool {name!r} to turn on or off.{suggest(name, known)}"
            for name in [*flagged, *self._options.exclude_tools, *self._named_in_settings]
            if not any(fnmatchcase(tool, name) for tool in known)
        ]

    def _permits(self, name: str) -> bool:
        only, excluded = self._only, self._options.exclude_tools
        return (only is None or _matches(name, only)) and not (
            excluded and _matches(name, excluded)
        )

    def _is_active(self, tool: Tool) -> bool:
        named = self._only is not None and tool.exposure in ("direct", "model-only")
        return tool.usable and self.chosen.get(tool.name, tool.active or named)


def _read(names: Sequence[str]) -> tuple[list[str], dict[str, bool]]:
    """The plain names, and the changes that `+name` and `-name` ask for."""
    changes = {name[1:]: name[0] == "+" for name in names if name.startswith(("+", "-"))}
    return [name for name in names if not name.startswith(("+", "-"))], changes


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
