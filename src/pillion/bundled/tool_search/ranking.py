"""Ranking tools for a query with BM25."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from pillion import ToolInfo

K1, B = 1.2, 0.75
NAME_WEIGHT = 3

_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# Chinese and Japanese have no spaces, so each character counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_ENDING = re.compile(r"(?<=...)(?:ies|ied|ing|ed|es|e|y|(?<!s)s)$")
_COMMON = frozenset(("a", "an", "and", "by", "for", "in", "is", "of", "on", "or", "the", "to"))


def rank(tools: Sequence[ToolInfo], query: str) -> list[ToolInfo]:
    """The tools that share a word with the query, best first. One named exactly leads."""
    documents = [Counter(_document(tool)) for tool in tools]
    lengths = [document.total() for document in documents]
    average = sum(lengths) / len(lengths) if any(lengths) else 1
    scores = [math.inf if tool.name.casefold() == query.casefold() else 0.0 for tool in tools]
    for word in dict.fromkeys(_words(query[:1000])):
        holders = [number for number, document in enumerate(documents) if word in document]
        rarity = math.log(1 + (len(tools) - len(holders) + 0.5) / (len(holders) + 0.5))
        for number in holders:
            count, damping = documents[number][word], K1 * (1 - B + B * lengths[number] / average)
            scores[number] += rarity * count * (K1 + 1) / (count + damping)
    scored = [(score, tool) for score, tool in zip(scores, tools, strict=True) if score]
    return [tool for _, tool in sorted(scored, key=lambda pair: (-pair[0], pair[1].name))]


def summary(tool: ToolInfo) -> str:
    line = tool.description.strip().partition("\n")[0]
    return line if len(line) <= 160 else line[:159] + "…"


def _document(tool: ToolInfo) -> list[str]:
    rest = [tool.namespace or "", tool.description, *_parameter_text(tool.parameters)]
    return _words(tool.name) * NAME_WEIGHT + _words(" ".join(rest))


def _parameter_text(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield str(schema.get("description", ""))
        yield from _parameter_text(schema.get("items"))
        for name, inner in (schema.get("properties") or {}).items():
            yield name
            yield from _parameter_text(inner)


def _words(text: str) -> list[str]:
    words: list[str] = []
    for word in _WORD.findall(text):
        parts = [word] if word.islower() else _HUMP.split(word)
        words += [*parts, *map("".join, pairwise(parts))]  # `getGitHubUser` matches `github`
    return [_ENDING.sub("", word) for word in map(str.casefold, words) if word not in _COMMON]
