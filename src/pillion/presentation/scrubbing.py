"""Replacing known secrets wherever they stand in a text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from pillion.operations.credentials import url_passwords
from pillion.presentation.text import strip_ansi

MARKER = "[REDACTED]"

_SHORTEST = 4  # anything shorter is in too many innocent words
_FEW = 256  # up to here, a search for each spelling beats one pass in Python


class Scrubber:
    def __init__(self, known: Iterable[str]) -> None:
        self._whole = set(known) - {""}
        long = (secret for secret in self._whole if len(secret) >= _SHORTEST)
        self._spellings = {spelling for secret in long for spelling in spellings(secret)}
        self._lengths: dict[str, set[int]] = {}
        if len(self._spellings) > _FEW:
            self._shortest = min(map(len, self._spellings))
            letters = re.escape("".join(set("".join(self._spellings))))
            self._runs = re.compile(f"[{letters}]{{{self._shortest},}}")  # where one may stand
            for spelling in self._spellings:
                self._lengths.setdefault(spelling[:_SHORTEST], set()).add(len(spelling))

    def scrub(self, text: str) -> str:
        """The very same string, if it holds no secret."""
        if text in self._whole:  # however short it is
            return MARKER
        text = self._replace(text)
        # Highlighting can split a secret, which would be whole again once the escapes are gone.
        if (plain := strip_ansi(text)) is not text and (safe := self._replace(plain)) is not plain:
            return safe
        return text

    def finds_any(self, texts: list[str]) -> bool:
        """False only if `scrub` would change none of these. No escape runs past a line's end."""
        joined = "\n".join(texts)
        return not self._whole.isdisjoint(texts) or self.scrub(joined) is not joined

    def _replace(self, text: str) -> str:
        return masked(text, spans) if (spans := self._find(text)) else text

    def _find(self, text: str) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        if not self._lengths:
            for spelling in self._spellings:
                if spelling in text:
                    spans += _occurrences(spelling, text)
            return spans
        for run in self._runs.finditer(text):
            for start in range(run.start(), run.end() - self._shortest + 1):
                for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                    if text[start : start + length] in self._spellings:
                        spans.append((start, start + length))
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
