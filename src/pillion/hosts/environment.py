"""One process runs every extension, so it must run in an environment that suits them all."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from pillion.errors import LoadError, UsageError
from pillion.hosts.pi.launch import become
from pillion.packages import Entry, plan
from pillion.packages.planning import OWN
from pillion.packages.recipes import Recipe, recipe_for
from pillion.packages.sources import Source, public, resolve

HANDED_OVER = "PILLION_RUN"

NOWHERE = Path(os.devnull)
"""Entries are anchored already. A module's name must not find a file in an untrusted project."""

Say = Callable[[str], object]


class Environment:
    """Knows which `anchored` entries this process was started for, and what each one imports."""

    def __init__(self) -> None:
        handed = json.loads(os.environ.pop(HANDED_OVER, "[]"))  # or a nested run would take it
        self._known: dict[Entry, list[str]] = {Entry(*entry): found for entry, found in handed}
        self._moved = bool(handed)

    def enter(self, entries: Sequence[Entry], say: Say, also: Sequence[str] = ()) -> None:
        """If these need another environment, build it and start this command again there.

        `also` are requirements of the host itself.
        """
        needs = {} if self._moved else {entry: _needs(entry) for entry in entries}
        recipes = {entry.source: recipe for entry, (_, recipe) in needs.items() if recipe}
        if not recipes:
            return
        launcher = _launcher(set(recipes.values()), also, " and ".join(recipes), say)
        for entry, (source, recipe) in needs.items():
            packaged = recipe and recipe.distribution  # only installing it tells its modules
            self._known[entry] = _planned(entry, say)[1] if packaged else [source.value]
        if launcher:
            handed = {HANDED_OVER: json.dumps(list(self._known.items()))}
            become([*launcher, "pillion.__main__", *sys.argv[1:]], os.environ | handed)

    def targets(self, entries: Sequence[Entry]) -> list[str]:
        """What to import, in the entries' order."""
        each = (self._known.get(entry) or self._late(entry) for entry in entries)
        return list(dict.fromkeys(target for targets in each for target in targets))

    def _late(self, entry: Entry) -> list[str]:
        source, recipe = _needs(entry)
        if recipe is None:
            return [source.value]
        if not self._moved and (found := _planned(entry, lambda _: None))[0] == OWN:
            return found[1]
        raise LoadError(
            f"{public(entry.source)} needs an environment that this process was not started in. "
            "Start it again."
        )


def _needs(entry: Entry) -> tuple[Source, Recipe | None]:
    source = resolve(entry.source, NOWHERE, foreign=bool(entry.python))
    return source, recipe_for(source, entry.python, NOWHERE)


def _planned(entry: Entry, say: Say) -> tuple[Sequence[str], list[str]]:
    """The launcher that it would have alone, and its targets."""
    groups, errors = plan([entry], NOWHERE, say=say)
    if errors:
        raise LoadError(errors[entry.source])
    return groups[0].launcher, [target for group in groups for _, target in group.members]


def _launcher(recipes: set[Recipe], also: Sequence[str], names: str, say: Say) -> Sequence[str]:
    """How to start Python with all that these require. It is empty if this Python will do."""
    from pillion.packages.cache import environment

    wanted = sorted(recipes) + ([Recipe(tuple(also))] if also else [])
    try:
        return environment(_merged(wanted, names), names, say, None).launcher
    except UsageError as error:
        why = " This host has one process for all extensions; `pillion pi` has one for each."
        raise LoadError(public(str(error)) + (why if len(recipes) > 1 else "")) from None


def _merged(recipes: Sequence[Recipe], names: str) -> Recipe:
    if len(recipes) == 1:
        return recipes[0]
    pythons = {recipe.python for recipe in recipes} - {""}
    if len(pythons) > 1:
        raise UsageError(f"{names} name different interpreters.")
    wanted = {each for r in recipes for each in (*r.requirements, r.distribution) if each}
    return Recipe(
        tuple(sorted(wanted)),
        ",".join(sorted({recipe.requires_python for recipe in recipes} - {""})),
        content="".join(recipe.content for recipe in recipes),
        options=tuple(dict.fromkeys(option for recipe in recipes for option in recipe.options)),
        python="".join(pythons),
    )
