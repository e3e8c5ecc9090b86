"""Skills: directories that hold a `SKILL.md`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pillion.errors import UsageError
from pillion.home import home, read_text

# Not YAML, but other agents take it, so many skills have it.
_COLON = r"(?m)^(description: +)(\w.*: .*)$(?!\n[ \t]+\S)"


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    path: Path
    listed: bool
    """Whether the model is told of it. Either way, a person can call it."""

    def expand(self, args: str) -> str:
        """The prompt that `/skill:name args` stands for, in the form that Pi's terminal folds."""
        body = _split(read_text(self.path))[1].strip()
        start = f'<skill name="{self.name}" location="{self.path}">'
        block = f"{start}\nReferences are relative to {self.path.parent}.\n\n{body}\n</skill>"
        return f"{block}\n\n{args.strip()}".rstrip()


def user_folders() -> list[Path]:
    return [home() / "skills", Path.home() / ".agents" / "skills"]


def project_folders(cwd: Path) -> list[Path]:
    folders = [cwd / ".pi" / "skills"]
    for directory in (cwd, *cwd.parents):
        folders.append(directory / ".agents" / "skills")
        if (directory / ".git").exists():
            break
    users = user_folders()
    return [folder for folder in folders if folder not in users]


def discover(places: Iterable[Path], warn: Callable[[str], object]) -> dict[str, Skill]:
    """Of two skills with one name, the first wins."""
    skills: dict[str, Skill] = {}
    for path in (path for place in places for path in _files(place)):
        try:
            skill = _read(path)
        except UsageError as error:
            warn(f"{error} The skill was skipped.")
            continue
        first = skills.setdefault(skill.name, skill)
        if first.path.resolve() != path.resolve():
            warn(f"{path} was skipped: {first.path} is called {skill.name} too.")
    return skills


def _files(place: Path) -> Iterator[Path]:
    if place.is_file():
        yield place
    seen: set[str] = set()  # links may lead in a circle
    for directory, inner, names in os.walk(place, followlinks=True):
        real = os.path.realpath(directory)
        found = next((name for name in sorted(names) if name.lower() == "skill.md"), None)
        if found and real not in seen:
            yield Path(directory, found)
        wanted = (name for name in inner if not name.startswith(".") and name != "node_modules")
        inner[:] = [] if found or real in seen else sorted(wanted)
        seen.add(real)


def _split(text: str) -> tuple[str, str]:
    """The front matter, padded so that its line numbers are the file's, and the body."""
    found = re.match(r"(\s*)---[ \t]*(\n.*?)?\n---[ \t]*(?:\n|$)", text, re.DOTALL)
    return (found[1] + (found[2] or ""), text[found.end() :]) if found else ("", text)


def _quote(line: re.Match[str]) -> str:
    return line[1] + "'" + line[2].replace("'", "''") + "'"


def _read(path: Path) -> Skill:
    import yaml

    try:
        # Every value stays text, so a skill may be called "no" or "2048".
        fields = yaml.load(re.sub(_COLON, _quote, _split(read_text(path))[0]), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path}:{line}: The front matter is not YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{path}:1: The front matter is not YAML.") from None
    match fields:
        case {"description": str(description)} if description.strip():
            name = "-".join(str(fields.get("name") or path.parent.name).split())
            unlisted = str(fields.get("disable-model-invocation")).lower() == "true"
            return Skill(name, description.strip(), path, not unlisted)
    raise UsageError(f"{path}:1: There is no description in front matter between two --- lines.")
