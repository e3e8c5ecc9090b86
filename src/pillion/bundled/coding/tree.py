"""Walking a directory as git sees it."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pillion import Failure
from pillion.bundled.coding import files
from pillion.bundled.coding.patterns import Glob

_TRAILING = re.compile(r"(?<![\\ ]) +$|(?<=\\ ) +$")  # spaces, but not an escaped one


class Rule(NamedTuple):
    """Neighbouring lines of an ignore file."""

    directories: Glob
    others: Glob
    base: int
    """The length of the path of the directory that it applies in."""
    ignores: bool


def walk(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each entry that is not ignored, by name, with its path from `root`. No link is followed."""
    root = root.resolve()
    skip = len(_prefix(root))
    pending = _entries(root, _inherited(root))
    while pending:
        path, entry, rules = pending.pop()
        is_directory = entry.is_dir(follow_symlinks=False)
        if entry.name == ".git" or _ignored(path, is_directory, rules):
            continue
        yield path[skip:], entry
        if is_directory:
            with contextlib.suppress(OSError):
                pending += _entries(Path(entry), rules)


def _entries(directory: Path, rules: list[Rule]) -> list[tuple[str, os.DirEntry[str], list[Rule]]]:
    with os.scandir(directory) as scan:
        entries = {entry.name: entry for entry in scan}
    if ".git" in entries or ".gitignore" in entries:
        rules = _rules_in(directory, rules)
    prefix = _prefix(directory)
    return [(prefix + name, entries[name], rules) for name in sorted(entries, reverse=True)]


def _inherited(root: Path) -> list[Rule]:
    """The rules of the directories above, up to the repository's top."""
    above = list(root.parents)
    top = next((n for n, each in enumerate(above) if os.path.lexists(each / ".git")), -1)
    rules: list[Rule] = []
    for directory in reversed(above[: top + 1]):
        rules = _rules_in(directory, rules)
    # Whoever names an ignored directory wants to see into it, even if the rule is `dist/**`.
    return [] if _ignored(root.as_posix(), True, rules) else rules


def _rules_in(directory: Path, outer: list[Rule]) -> list[Rule]:
    base = len(_prefix(directory))
    if os.path.lexists(directory / ".git"):  # a repository takes no rules from outside
        outer = _read(directory / ".git" / "info" / "exclude", base)
    return outer + _read(directory / ".gitignore", base)


def _read(file: Path, base: int) -> list[Rule]:
    lines = []
    with contextlib.suppress(OSError, Failure), files.open_regular(file) as stream:
        lines = [_TRAILING.sub("", raw.rstrip("\r\n")) for raw in files.as_text(stream) or ()]
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    rules = []
    # Order matters only between a line that ignores and one that does not.
    for ignores, run in itertools.groupby(lines, lambda line: not line.startswith("!")):
        patterns = [line.removeprefix("!") for line in run]
        directories = Glob(*(each.removesuffix("/") for each in patterns), braces=False)
        others = Glob(*(each for each in patterns if not each.endswith("/")), braces=False)
        rules.append(Rule(directories, others, base, ignores))
    return rules


def _ignored(path: str, is_directory: bool, rules: list[Rule]) -> bool:
    for directories, others, base, ignores in reversed(rules):
        if (directories if is_directory else others).matches(path[base:]):
            return ignores
    return False


def _prefix(directory: Path) -> str:
    return directory.as_posix().rstrip("/") + "/"
