"""Built environments, under `$PILLION_HOME/environments/<key>/`.

Each build gets a folder of its own, and counts only once `current.json` names it. So a build that
was interrupted is never used, and an upgrade changes nothing under a running extension.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pillion.home import home
from pillion.packages.files import digest, locked, write_json
from pillion.packages.recipes import Recipe

FORMAT = 1
PACKAGE = Path(__file__).resolve().parents[1]


class Environment(NamedTuple):
    launcher: list[str]
    """What comes before a module's name on a command line. Empty for Pillion's own."""
    modules: list[str]
    """The extensions of the recipe's distribution."""
    stamps: dict[str, int]
    """Paths whose change makes this environment stale, with their modification times."""


def environment(
    recipe: Recipe,
    label: str,
    say: Callable[[str], object],
    upgrade: Callable[[Environment], object] | None,
) -> Environment:
    """The environment for a recipe, built now if it is missing or stale.

    With `upgrade` it is built anew, and takes the old one's place unless `upgrade` raises.
    """

    def build(folder: Path) -> Environment:
        from pillion.packages.building import Builder

        built = Builder(folder, label, say, refresh=bool(upgrade)).build(recipe)
        if upgrade:
            upgrade(built)
        return built

    archive = recipe.distribution.startswith("file:")  # known by its content, wherever it lies
    needs = tuple(recipe._replace(distribution="") if archive else recipe)
    key = digest((FORMAT, needs, sys.prefix, str(PACKAGE), libraries()))
    return _cached(home() / "environments" / key, build, anew=bool(upgrade))


def is_temporary(path: str | Path) -> bool:
    """Whether it lies in a cache, as what uvx and `uv run --with` make does."""
    # uv tags every virtual environment as a cache too, for the sake of back-ups.
    return any(
        (parent / "CACHEDIR.TAG").exists() and not (parent / "pyvenv.cfg").exists()
        for parent in Path(path).parents
    )


def lasting_python(say: Callable[[str], object]) -> str:
    """An interpreter with this Pillion that will still be there tomorrow."""
    if not is_temporary(sys.executable) and not is_temporary(PACKAGE):
        return sys.executable
    from pillion.packages.building import Builder

    def build(folder: Path) -> Environment:
        return Builder(folder, "a lasting copy of Pillion", say).copy_of_pillion()

    files = sorted(file for file in PACKAGE.rglob("*") if file.is_file() and file.suffix != ".pyc")
    key = digest((FORMAT, libraries(), [file.read_bytes() for file in files]))
    return _cached(home() / "installations" / key, build, anew=False).launcher[0]


def _cached(slot: Path, build: Callable[[Path], Environment], *, anew: bool) -> Environment:
    if not anew and (found := _current(slot)[1]):
        return found
    import shutil

    with locked(slot):
        previous, found = _current(slot)
        if found and not anew:  # another process built it while this one waited
            return found
        for old in slot.glob("*/"):
            if old.name != previous:  # which a running extension may still import from
                shutil.rmtree(old, ignore_errors=True)
        folder = slot / os.urandom(4).hex()
        folder.mkdir(parents=True)
        try:
            built = build(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        record = {"format": FORMAT, "folder": folder.name, "environment": built._asdict()}
        write_json(slot / "current.json", record)
        return built


def _current(slot: Path) -> tuple[str, Environment | None]:
    """The folder of the last good build, and its environment unless that is stale."""
    try:
        record = json.loads((slot / "current.json").read_bytes())
        folder, found = record["folder"], Environment(**record["environment"])
    except (OSError, ValueError, KeyError, TypeError):
        return "", None
    whole = (slot / folder).is_dir() and all(Path(each).exists() for each in found.launcher[:1])
    return folder, found if whole and stamp(*found.stamps) == found.stamps else None


def stamp(*paths: str) -> dict[str, int]:
    return {path: Path(path).stat().st_mtime_ns for path in paths if Path(path).exists()}


def metadata() -> Path:
    """This installation's dist-info. `importlib.metadata` would cost more than a warm plan."""
    for directory in (str(PACKAGE.parent), *sys.path):
        for found in Path(directory).glob("pillion-*.dist-info"):
            return found
    raise FileNotFoundError("Pillion is on the path but not installed")


def libraries() -> list[str]:
    """Pillion's own requirements, with those of its extras."""
    head = (metadata() / "METADATA").read_text("utf-8").partition("\n\n")[0]
    field = "Requires-Dist: "
    return [line.removeprefix(field) for line in head.splitlines() if line.startswith(field)]
