"""Replacing known secrets wherever they stand in a text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from heapq import nlargest
from urllib.parse import quote, quote_plus

from pillion.operations.credentials import url_passwords
from pillion.presentation.text import strip_ansi

MARKER = "[REDACTED]"

_SHORTEST = 4  # anything shorter is in too many innocent words
_FEW = 256  # up to here, a search for each spelling beats one pass in Python
_LONG = 1024  # past this, comparing one at each place where it may start costs too much
_NUMBER = re.compile(r"-?\d++(\.\d++)?(e[+-]\d++)?")


class Scrubber:
    def __init__(self, known: Iterable[str]) -> None:
        self._whole = set(known) - {""}
        long = (secret for secret in self._whole if len(secret) >= _SHORTEST)
        self._searched = every = {spelling for secret in long for spelling in spellings(secret)}
        self._index = None
        if len(every) > _FEW:
            self._searched = {each for each in nlargest(_FEW, every, len) if len(each) > _LONG}
            self._index = _Index(every - self._searched)
        self.numbers = set(filter(_NUMBER.fullmatch, self._whole))
        """The secrets that a JSON number could be, as `str` writes it."""

    def scrub(self, text: str) -> str:
        """The very same string, if it holds no secret."""
        if text in self._whole:  # however short it is
            return MARKER
        text = self._replace(text)
        # Highlighting can split a secret, which would be whole again once the escapes are gone.
        if (plain := strip_ansi(text)) is not text and (safe := self._replace(plain)) is not plain:
            return safe
        return text

    def is_number(self, value: object) -> bool:
        """Whether it is a number that is a secret."""
        return type(value) in (int, float) and str(value) in self.numbers

    def finds_any(self, texts: list[str]) -> bool:
        """False only if `scrub` would change none of these. No escape runs past a line's end."""
        joined = "\n".join(texts)
        return not self._whole.isdisjoint(texts) or self.scrub(joined) is not joined

    def _replace(self, text: str) -> str:
        return masked(text, spans) if (spans := self._find(text)) else text

    def _find(self, text: str) -> list[tuple[int, int]]:
        spans = self._index.find(text) if self._index else []
        for spelling in self._searched:
            if spelling in text:
                spans += _occurrences(spelling, text)
        return spans


class _Index:
    """Finds many strings in one pass, by their first 4, 8, 16 and more characters.

    A length is tried only where over half of some string of that length already matches, so the
    prefix that a service gives all of its keys costs little.
    """

    def __init__(self, parts: set[str]) -> None:
        self._parts, self._shortest = parts, min(map(len, parts))
        letters = re.escape("".join(set("".join(parts))))
        # Where one may stand. A run that is too short is read again from each of its characters.
        self._runs = re.compile(f"[{letters}]{{{min(self._shortest, 32)},}}")
        self._lengths: dict[str, tuple[int, ...]] = {}
        for part in parts:
            size = _SHORTEST
            while 2 * size <= len(part):
                self._lengths.setdefault(part[:size], ())
                size *= 2
            if len(part) not in (lengths := self._lengths.get(part[:size], ())):
                self._lengths[part[:size]] = (*lengths, len(part))

    def find(self, text: str) -> list[tuple[int, int]]:
        spans, lengths = [], self._lengths
        for run in self._runs.finditer(text):
            for start in range(run.start(), run.end() - self._shortest + 1):
                size = _SHORTEST
                while (head := text[start : start + size]) in lengths and len(head) == size:
                    for length in lengths[head]:
                        if text[start : start + length] in self._parts:
                            spans.append((start, start + length))
                    size *= 2
        return spans


def masked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Overlaps merge, so no part of a longer secret is left and no marker is broken up."""
    parts, done = [], 0
    for start, end in sorted([*spans, *_occurrences(MARKER, text)]):
        if start >= done:
            parts += [text[done:start], MARKER]
        done = max(done, end)
    scrubbed = "".join(parts) + text[done:]
    return text if scrubbed == text else scrubbed


def _occurrences(part: str, text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(part, end)) >= 0:
        end = start + len(part)
        yield start, end


def spellings(secret: str) -> set[str]:
    """How it may be written, and those of its parts that are a secret by themselves."""
    if secret.isascii() and secret.replace("-", "").replace("_", "").isalnum():
        return {secret} if len(secret) >= _SHORTEST else set()
    data = secret.encode(errors="replace")
    found = {
        secret,
        secret.strip(),
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        repr(secret + '"')[1:-2],  # as part of a string with both kinds of quote
        repr(data)[2:-1],
        secret.replace("'", "'\"'\"'"),  # in a shell's quotes
        quote(data),
        quote(data, safe=""),
        quote_plus(data),
    }
    found |= {password for password in url_passwords(secret) if len(password) >= 8}
    if "\n" in secret:  # a key's lines get numbered or indented
        found |= {line for line in secret.splitlines() if len(line) >= 40 and " " not in line}
    scheme, _, credential = secret.partition(" ")
    if scheme.lower() in ("bearer", "basic", "token") and " " not in credential:
        found |= spellings(credential)
    return {spelling for spelling in found if len(spelling) >= _SHORTEST}
