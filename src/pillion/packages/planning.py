"""Sorting extensions into groups, each of which runs in one process."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from pillion.errors import UsageError
from pillion.packages.recipes import Recipe, interpreter, recipe_for
from pillion.packages.siblings import clash
from pillion.packages.sources import public, resolve

OWN = (sys.executable, "-P", "-m")


class Entry(NamedTuple):
    """An extension as the user named it, and the interpreter that they chose for it, if any."""

    source: str
    python: str | None = None


class Group(NamedTuple):
    members: list[tuple[str, str]]
    """(source, target) pairs. A target is an absolute real path or a dotted module name."""
    own: bool
    """Whether the group can run in this very interpreter."""
    launcher: tuple[str, ...]

    def command(self, module: str) -> list[str]:
        """The arguments that run a module of this Pillion in the group's environment."""
        return [*self.launcher, module]


class Plan(NamedTuple):
    groups: list[Group]
    errors: dict[str, str]
    """By source, what is wrong and what to do next."""


def plan(
    entries: Iterable[Entry],
    base: Path,
    *,
    say: Callable[[str], object] = lambda line: None,
    upgrade: Callable[[Group], object] | None = None,
) -> Plan:
    """Find each entry, building its environment if need be. A target named twice counts once.

    Args:
        base: What relative sources and interpreters are relative to.
        say: Takes lines of progress while an environment is built.
        upgrade: Build environments anew, with the latest versions and commits, and try each with
            this function. If it raises a `UsageError`, the old environment stays in use.
    """
    groups: list[Group] = []
    errors: dict[str, str] = {}
    placed: dict[str, tuple[str, ...]] = {}
    built: set[Recipe] = set()

    def locate(entry: Entry) -> tuple[tuple[str, ...], list[str]]:
        source = resolve(entry.source, base, foreign=bool(entry.python))
        recipe = recipe_for(source, entry.python, base)
        if recipe is None:
            return OWN, [source.value]
        from pillion.packages.cache import Environment, environment

        def attempt(new: Environment) -> None:
            members = [(entry.source, target) for target in new.modules or [source.value]]
            assert upgrade
            upgrade(Group(members, not new.launcher, tuple(new.launcher) or OWN))

        anew = upgrade and recipe not in built
        found = environment(recipe, entry.source, say, attempt if anew else None)
        built.add(recipe)
        launcher = tuple(found.launcher) or OWN
        for module in found.modules:
            if placed.get(module, launcher) != launcher:  # hosts tell extensions apart by target
                raise UsageError(
                    f"{entry.source} and an earlier extension both have a module called {module}. "
                    "Load only one of them."
                )
        return launcher, found.modules or [source.value]

    for entry in entries:
        try:
            launcher, targets = locate(entry)
        except UsageError as error:
            errors[entry.source] = public(str(error))
        except (OSError, RuntimeError, ValueError) as error:
            errors[entry.source] = public(
                f"Cannot prepare {entry.source}: {error}. Check the path and its permissions."
            )
        else:
            for target in targets:
                if target not in placed:
                    placed[target] = launcher
                    _group_for(target, launcher, groups).members.append((entry.source, target))
    return Plan(sorted(groups, key=lambda group: not group.own), errors)


def anchored(entry: Entry, base: Path) -> Entry:
    """The same entry, spelled so that it means the same in any directory."""
    source = resolve(entry.source, base, foreign=bool(entry.python))
    python = interpreter(entry.python, base) if entry.python else None
    return Entry(source.value if source.on_disk else entry.source, python)


def _group_for(target: str, launcher: tuple[str, ...], groups: list[Group]) -> Group:
    alike = [group for group in groups if group.launcher == launcher]
    for group in alike:
        if not any(clash(target, other) for _, other in group.members):
            return group
    groups.append(Group([], launcher == OWN and not alike, launcher))
    return groups[-1]
