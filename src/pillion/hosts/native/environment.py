"""One process runs every extension, so it must run in an environment that suits them all."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from pillion.errors import LoadError, UsageError
from pillion.hosts.pi.launch import become
from pillion.packages import Entry, Plan, plan
from pillion.packages.planning import OWN
from pillion.packages.recipes import Recipe, recipe_for
from pillion.packages.sources import resolve

HANDED_OVER = "PILLION_RUN"


class Environment:
    """Knows which entries this process was started for, and what each one imports."""

    def __init__(self) -> None:
        handed = json.loads(os.environ.pop(HANDED_OVER, "[]"))  # or a nested run would take it
        self._known = {Entry(*entry): targets for entry, targets in handed}

    def enter(self, entries: Sequence[Entry], say: Callable[[str], object]) -> None:
        """If these need another environment, build it and start this command again there."""
        if self._known:
            return
        planned = _plan(entries, say)
        launchers = {group.launcher for group in planned.groups} - {OWN}
        if not launchers:
            return
        launcher = _shared(entries, planned, say)
        members = [member for group in planned.groups for member in group.members]
        known = [[e, [target for source, target in members if source == e.source]] for e in entries]
        become([*launcher, "pillion", *sys.argv[1:]], os.environ | {HANDED_OVER: json.dumps(known)})

    def targets(self, entries: Sequence[Entry]) -> list[str]:
        """What to import, in the entries' order."""
        planned = _plan([entry for entry in entries if entry not in self._known], lambda _: None)
        found: dict[str, list[str]] = {}
        for group in planned.groups:
            for source, target in group.members:
                if group.launcher != OWN:
                    raise LoadError(
                        f"{source} needs an environment that this process was not started in. "
                        "Start `pillion run` again."
                    )
                found.setdefault(source, []).append(target)
        each = (self._known.get(entry) or found.get(entry.source, ()) for entry in entries)
        return list(dict.fromkeys(target for targets in each for target in targets))


def _plan(entries: Sequence[Entry], say: Callable[[str], object]) -> Plan:
    planned = plan(entries, Path.cwd(), say=say)
    if planned.errors:
        raise LoadError("\n".join(planned.errors.values()))
    return planned


def _shared(entries: Sequence[Entry], planned: Plan, say: Callable[[str], object]) -> Sequence[str]:
    """The launcher of an environment with every entry's requirements."""
    from pillion.packages.cache import environment

    base = Path.cwd()
    recipes = {
        entry.source: recipe
        for entry in entries
        if (recipe := recipe_for(resolve(entry.source, base, foreign=True), entry.python, base))
    }
    distinct = list(dict.fromkeys(recipes.values()))
    if len(distinct) == 1:
        return next(group.launcher for group in planned.groups if group.launcher != OWN)
    names = " and ".join(recipes)
    advice = "`pillion run` has one process for all extensions; `pillion pi` has one for each."
    pythons = {recipe.python for recipe in distinct} - {""}
    if len(pythons) > 1:
        raise LoadError(f"{names} name different interpreters. {advice}")
    wanted = {each for r in distinct for each in (*r.requirements, r.distribution) if each}
    merged = Recipe(
        tuple(sorted(wanted)),
        ",".join(sorted({recipe.requires_python for recipe in distinct} - {""})),
        content="".join(recipe.content for recipe in distinct),
        options=tuple(dict.fromkeys(option for recipe in distinct for option in recipe.options)),
        python="".join(pythons),
    )
    try:
        return environment(merged, names, say, None).launcher or OWN
    except UsageError as error:
        raise LoadError(f"{error} {advice}") from None
