"""What is installed: `pillion.json` in a folder, which its relative paths start from."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pillion import atomic
from pillion.errors import UsageError
from pillion.home import read_json
from pillion.packages import files
from pillion.packages.planning import Entry
from pillion.packages.sources import public

FORMAT = 1
FILE = "pillion.json"
ARCHIVES = "archives"


@dataclass
class Record:
    folder: Path
    data: dict[str, Any]
    """All of the file, so that fields unknown to this version survive."""

    @classmethod
    def read(cls, folder: Path) -> Record:
        """Empty if nothing is installed there."""
        path = folder / FILE
        data = read_json(path) or {"format": FORMAT, "python": None, "extensions": []}
        if isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise UsageError(f"{path} is from a newer Pillion. Upgrade Pillion.")
        match data:
            case {"format": 1, "python": str() | None, "extensions": list(listed)}:
                if all(map(_is_entry, listed)):
                    return cls(folder.resolve(), data)
        raise UsageError(f"{path} is not a list of extensions. Delete it, and install them again.")

    @property
    def python(self) -> str | None:
        """The interpreter that has Pillion. None in a project, where each person has their own."""
        python: str | None = self.data["python"]
        return python

    @property
    def installed(self) -> dict[Entry, list[str]]:
        """Each entry, with the names that its extensions had when it was installed."""
        return {_entry(each): each.get("names", []) for each in self.data["extensions"]}

    def put(self, entry: Entry, names: list[str], replacing: list[Entry]) -> None:
        """Add an entry, in the place of those that it replaces: guards run in this order."""
        listed = self.data["extensions"]
        gone = [i for i, each in enumerate(listed) if _entry(each) in [entry, *replacing]]
        self.remove([entry, *replacing])
        place = gone[0] if gone else len(listed)
        self.data["extensions"].insert(place, {**entry._asdict(), "names": names})

    def remove(self, entries: list[Entry]) -> None:
        self.data["extensions"] = [e for e in self.data["extensions"] if _entry(e) not in entries]

    def keep(self, archive: Path) -> str:
        """Copy a wheel in, since people clear out their downloads. Returns its new source."""
        atomic.write(self.folder / ARCHIVES / archive.name, archive.read_bytes())
        return f"./{ARCHIVES}/{archive.name}"

    def locate(self, source: str) -> str:
        """A source as it reads from any directory."""
        return os.path.normpath(self.folder / source) if source.startswith(".") else source

    def save(self, python: str | None) -> None:
        self.data["python"] = python
        files.write_json(self.folder / FILE, self.data)
        used = {self.locate(entry.source) for entry in self.installed}
        for archive in self.folder.glob(f"{ARCHIVES}/*"):
            if str(archive) not in used:
                archive.unlink()


def for_team(value: str, folder: Path, project: Path) -> str:
    """An absolute path, URL or name, spelled so that it works in any clone of the project."""
    if "file:" in value or public(value) != value:
        raise UsageError(
            f"{public(value)} has a local path or a password in it, which a team cannot share. "
            "Use a URL without one, or install without -l."
        )
    if not Path(value).is_absolute():
        return value
    root = next((path for path in (project, *project.parents) if (path / ".git").exists()), project)
    if not Path(value).is_relative_to(root):
        raise UsageError(
            f"{value} is outside this project, so a clone would not have it. "
            f"Move it into {root}, or install without -l."
        )
    return re.sub(r"^(?!\.\.?(/|$))", "./", Path(os.path.relpath(value, folder)).as_posix())


def _entry(listed: dict[str, Any]) -> Entry:
    return Entry(listed["source"], listed.get("python"))


def _is_entry(listed: object) -> bool:
    return (
        isinstance(listed, dict)
        and isinstance(listed.get("source"), str)
        and isinstance(listed.get("python"), str | None)
        and isinstance(names := listed.get("names", []), list)
        and all(isinstance(name, str) for name in names)
    )
