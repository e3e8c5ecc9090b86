"""Sorting extensions into groups, each of which runs in one process."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from pillion.errors import UsageError
from pillion.packages.recipes import interpreter, recipe_for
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
    upgrade: bool = False,
) -> Plan:
    """Find each entry, building its environment if need be. A target named twice counts once.

    Args:
        base: What relative sources and interpreters are relative to.
        say: Takes lines of progress while an environment is built.
        upgrade: Build environments anew, with the latest versions and commits.
    """
    groups: list[Group] = []
    errors: dict[str, str] = {}
    seen: set[str] = set()
    for entry in entries:
        try:
            launcher, targets = _locate(entry, base.absolute(), say, upgrade)
        except UsageError as error:
            errors[entry.source] = public(str(error))
            continue
        except OSError as error:
            errors[entry.source] = public(f"Cannot prepare {entry.source}: {error}. Check that.")
            continue
        for target in targets:
            # Two distributions may use one module name, each in its own environment.
            identity = target if Path(target).is_absolute() else f"{launcher}{target}"
            if identity not in seen:
                seen.add(identity)
                _group_for(target, launcher, groups).members.append((entry.source, target))
    return Plan(sorted(groups, key=lambda group: not group.own), errors)


def anchored(entry: Entry, base: Path) -> Entry:
    """The same entry, spelled so that it means the same in any directory."""
    source = resolve(entry.source, base, foreign=bool(entry.python))
    python = interpreter(entry.python, base) if entry.python else None
    return Entry(source.value if source.on_disk else entry.source, python)


def _locate(
    entry: Entry, base: Path, say: Callable[[str], object], upgrade: bool
) -> tuple[tuple[str, ...], list[str]]:
    source = resolve(entry.source, base, foreign=bool(entry.python))
    recipe = recipe_for(source, entry.python, base)
    if recipe is None:
        return OWN, [source.value]
    from pillion.packages.cache import environment

    found = environment(recipe, entry.source, say, upgrade=upgrade)
    return tuple(found.launcher) or OWN, found.modules or [source.value]


def _group_for(target: str, launcher: tuple[str, ...], groups: list[Group]) -> Group:
    alike = [group for group in groups if group.launcher == launcher]
    for group in alike:
        if not any(clash(target, other) for _, other in group.members):
            return group
    groups.append(Group([], launcher == OWN and not alike, launcher))
    return groups[-1]
