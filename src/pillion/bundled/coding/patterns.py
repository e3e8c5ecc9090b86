"""A model's regular expressions and globs, none of which can run for long."""

from __future__ import annotations

import math
import os

import regex
from wcmatch import glob

from pillion import Failure

PATIENCE = 2.0
"""Seconds for one match."""
MAX_UNROLLED = 1_000_000
"""The compiler writes out each `x{n}`, at a cost that no timeout covers."""


class Expression:
    def __init__(self, pattern: str, *, literal: bool, ignore_case: bool) -> None:
        if not literal and _unrolled(pattern) > MAX_UNROLLED:
            raise _too_slow()
        source = regex.escape(pattern) if literal else pattern
        try:
            self._compiled = regex.compile(source, regex.M | (regex.I if ignore_case else 0))
        except (regex.error, RecursionError, ValueError, KeyError) as error:
            raise Failure(
                "invalid-pattern",
                f"The pattern is not a regular expression: {error}.",
                recovery="Correct it, or pass literal=true.",
            ) from None
        # These could match in a line, yet not at that place in a longer text.
        self._only_by_line = bool(regex.search(r"\\[AZzG]|\(\?(<?!|>|-)|[*+?}]\+", source))

    def could_match(self, lines: str) -> bool:
        """One pass over many lines, which spares most of them a look of their own."""
        try:
            return self._only_by_line or bool(self._compiled.search(lines, timeout=PATIENCE / 20))
        except TimeoutError:
            self._only_by_line = True
            return True

    def find(self, line: str) -> int | None:
        """Where the first match starts."""
        match = _search(self._compiled, line)
        return match.start() if match else None


def _unrolled(pattern: str) -> int:
    counts = regex.findall(r"(\)\s*)?\{\s*(\d{1,12})[\d\s,]*\}", pattern)
    groups = math.prod(max(int(count), 1) for group, count in counts if group)
    return groups * (len(pattern) + sum(int(count) for group, count in counts if not group))


class Glob:
    """Matches paths from a directory to any of its patterns. One with no `/` matches names."""

    def __init__(self, *patterns: str, braces: bool = True, ignore_case: bool = False) -> None:
        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
        flags |= (glob.BRACE if braces else 0) | (glob.IGNORECASE if ignore_case else 0)
        self._names = _compile([each for each in patterns if "/" not in each], flags)
        self._paths = _compile([each.removeprefix("/") for each in patterns if "/" in each], flags)

    def matches(self, path: str) -> bool:
        return bool(
            (self._names and _search(self._names, path.rpartition("/")[2]))
            or (self._paths and _search(self._paths, path))
        )


def _compile(patterns: list[str], flags: int) -> regex.Pattern[str] | None:
    try:
        sources = [source for each in patterns for source in glob.translate(each, flags=flags)[0]]
        either = "|".join(source.removeprefix("^") for source in sources)
        return regex.compile(f"^(?:{either})") if sources else None
    except Exception as error:  # wcmatch's own, for too many braces, is private
        raise Failure("invalid-pattern", f"The glob cannot be used: {error}.") from None


def typed_glob(pattern: str, root: os.PathLike[str], *, ignore_case: bool = False) -> Glob:
    """A glob as models write one: it may start with `./` or with the directory's own path."""
    prefix = os.fspath(root).replace(os.sep, "/").rstrip("/") + "/"
    pattern = regex.sub(rf"^(?:{regex.escape(prefix)}|(?:\./)+)", "/", pattern.replace(os.sep, "/"))
    return Glob(pattern, ignore_case=ignore_case)


def _search(compiled: regex.Pattern[str], text: str) -> regex.Match[str] | None:
    try:
        return compiled.search(text, timeout=PATIENCE)
    except (TimeoutError, MemoryError):
        raise _too_slow() from None


def _too_slow() -> Failure:
    return Failure(
        "pattern-too-slow",
        "The pattern takes too long to match.",
        recovery="Simplify it: avoid nested or very large repeats.",
        category="timeout",
    )
