"""Names for mounted tools, and a limit on how many a model is told of.

A daemon chooses its operations' names, so it is never given one that something else has.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from pillion.extension.mounts.connection import Connection
from pillion.extension.mounts.schemas import size
from pillion.extension.mounts.tool import MountedTool
from pillion.extension.tool import tool_name
from pillion.operations.remote.link import UNSENT
from pillion.presentation.text import byte_size, clean, clip

MAX_TOOLS = 100
BYTES_PER_TOOL = 1000
"""On average. A mount's budget for its definitions is this times its `max_tools`."""
MAX_RETIRED = 256


class Layout:
    def __init__(self) -> None:
        self.tools: dict[str, MountedTool] = {}
        self.warnings: list[str] = []
        self._owners: dict[str, Connection | None] = {}
        """Whose each name is, for the whole session. None if several asked for it at once."""

    def arrange(
        self, connections: Sequence[Connection], taken: set[str], *, deferred: bool
    ) -> None:
        """With `deferred`, only core tools are active, and the rest wait to be asked for."""
        self.warnings, taken = [], {name.lower() for name in taken}
        _label(connections)
        stems = {tool: _stem(tool) for each in connections for tool in each.tools}
        claims = {(tool.connection, stem.lower()) for tool, stem in stems.items()}
        for stem, count in Counter(stem for _, stem in claims).items():
            if count > 1:
                self._owners.setdefault(stem, None)
        tools: dict[str, MountedTool] = {}
        for connection in connections:
            self._report(connection)
            renamed = [tool for tool in connection.tools if self._name(tool, stems[tool], taken)]
            self._drop_clashes(connection, taken)
            chosen = self._choose(connection, deferred)
            for tool in connection.tools:
                tool.registered = tool in chosen
            tools |= {tool.name: tool for tool in connection.tools if tool.registered}
            if renamed := [tool for tool in renamed if tool.registered and tool.active]:
                said = _some(f"{tool.offer.label} is {tool.name}" for tool in renamed)
                self._warn(
                    connection, f"has names that other tools have too, so {said}.", "prefix="
                )
        self.tools = tools | self._retire(tools, taken)

    def _name(self, tool: MountedTool, stem: str, taken: set[str]) -> bool:
        """True if it had to take its daemon's name as a prefix."""
        connection, operation = tool.connection, tool.descriptor.name
        if crowded := not self._claim(stem, connection, taken):
            stem = tool_name(f"{connection.name}_{stem}")
        several = tool.offer.label.endswith(f"@{tool.descriptor.version}")
        tool.name = tool_name(f"{stem}_v{tool.descriptor.version}") if several else stem
        # The owner's `--allow deploy` may be meant for another tool of that name.
        plain = (operation,) if stem == tool_name(operation) else ()
        tool.allowed_as = (f"{connection.name}:{operation}", *plain)
        return crowded

    def _claim(self, name: str, connection: Connection, taken: set[str]) -> bool:
        name = name.lower()
        return name not in taken and self._owners.setdefault(name, connection) is connection

    def _drop_clashes(self, connection: Connection, taken: set[str]) -> None:
        uses = Counter(tool.name.lower() for tool in connection.tools)
        for tool in connection.tools:
            free = uses[tool.name.lower()] == 1 and self._claim(tool.name, connection, taken)
            tool.left_out = None if free else f"The name {tool.name} is another tool's too."
        if lost := [tool.offer.label for tool in connection.tools if tool.left_out]:
            problem = f"has operations that are left out, as their names clash: {_some(lost)}."
            self._warn(connection, problem, 'tools={"operation": {"name": ...}}')

    def _choose(self, connection: Connection, deferred: bool) -> set[MountedTool]:
        most = connection.mount.options.get("max_tools", MAX_TOOLS)
        slots, room = most, max(most, MAX_TOOLS) * BYTES_PER_TOOL
        chosen, over, wanted = set(), 0, set(connection.wanted)
        for tool in sorted(connection.tools, key=lambda tool: not tool.core):
            if tool.left_out:
                continue
            direct = tool.exposure in ("direct", "model-only")
            tool.active = tool.starts_active and (tool.core or not deferred)
            if tool.active:
                # Pi repeats a description in its system prompt.
                room -= size(tool.parameters) + 2 * byte_size(tool.description) if room > 0 else 0
                slots -= 1
                tool.active = slots >= 0 and room > 0
                over += not tool.active
            asked = tool.offer.label in wanted or not (direct and tool.starts_active)
            if tool.active or asked:
                chosen.add(tool)
        if over:
            problem = f"has {over} more operations than a prompt has room for, which are left out."
            self._warn(connection, problem, "only= or max_tools=, or load the `shell` extension")
        return chosen

    def _retire(self, tools: dict[str, MountedTool], taken: set[str]) -> dict[str, MountedTool]:
        """A tool that has gone stays known, for its old rows and to say that it has gone."""
        gone = [
            tool
            for name, tool in self.tools.items()
            if name == tool.name and name not in tools and name.lower() not in taken
        ]
        for tool in gone:
            tool.left_out = tool.left_out or f"{tool.connection.name} no longer offers {tool.name}."
        return {tool.name: tool for tool in gone[:MAX_RETIRED]}

    def _report(self, connection: Connection) -> None:
        problem = connection.problem
        if problem and (problem.code != UNSENT or connection.manifest is None):
            why = clip(clean(problem.message[:1000]), 500)
            what = "is not mounted yet" if connection.manifest is None else "may be out of date"
            self.warnings.append(f"{connection.mount.address} {what}. {why}")

    def _warn(self, connection: Connection, problem: str, remedy: str) -> None:
        who = f"The {connection.kind} {connection.name}"
        self.warnings.append(f"{who} {problem} Mount it with {remedy}.")


def _label(connections: Sequence[Connection]) -> None:
    """A daemon at a URL names itself, so those that the owner named come first."""
    used: set[str] = set()
    for connection in sorted(connections, key=lambda each: each.mount.at_url):
        name, number = connection.own_name, 1
        while name in used:
            name = f"{connection.own_name}-{(number := number + 1)}"
        used.add(name)
        connection.name = name


def _stem(tool: MountedTool) -> str:
    connection, operation = tool.connection, tool.descriptor.name
    shared = connection.name if operation.startswith("metrics.") else None
    prefix = connection.mount.options.get("prefix") or shared
    name = tool_name(operation)
    return tool.overrides.get("name") or (tool_name(f"{prefix}_{name}") if prefix else name)


def _some(items: Iterable[str]) -> str:
    first, *rest = items
    return ", ".join([first, *rest[:4]]) + (f" and {len(rest) - 4} more" if len(rest) > 4 else "")
