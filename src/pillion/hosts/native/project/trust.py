"""Whether a project's own extensions, skills and settings may load."""

from __future__ import annotations

from pathlib import Path

from pillion.errors import UsageError
from pillion.home import home, read_json
from pillion.hosts.native.project.settings import read_settings
from pillion.hosts.native.project.skills import project_folders
from pillion.packages import files

_GUARDED = ("settings.json", "extensions/pillion", "SYSTEM.md", "APPEND_SYSTEM.md")


def guarded(cwd: Path) -> list[Path]:
    """What this project has that needs trust."""
    paths = [*(cwd / ".pi" / name for name in _GUARDED), *project_folders(cwd)]
    return [path for path in paths if path.exists()]


def decision(cwd: Path) -> bool | None:
    """The nearest saved answer, else the user's default. None if they want to be asked."""
    path = home() / "trust.json"
    saved, real = read_json(path), cwd.resolve()
    for directory in map(str, (real, *real.parents)):
        if isinstance(answer := saved.get(directory), bool):
            return answer
        if answer is not None:
            raise UsageError(f'{path}: "{directory}" must be true or false. Fix the file.')
    default = read_settings(home() / "settings.json").default_project_trust
    return None if default == "ask" else default == "always"


def save(cwd: Path, trusted: bool) -> None:
    path = home() / "trust.json"
    with files.locked(path):
        files.write_json(path, read_json(path) | {str(cwd.resolve()): trusted})
