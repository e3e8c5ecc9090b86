"""Which field and variable names stand for a credential."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

NAME_KEYS = ("name", "Name", "key", "Key")
VALUE_KEYS = ("value", "Value")

_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "credential", "authorization", "cookie"),
    *("apikey", "privatekey", "secretkey", "accesskey", "signingkey", "encryptionkey"),
    *("accesstoken", "refreshtoken", "apitoken", "authtoken"),
)
# A bare "tokens" is a count or a list of words.
_PLURALS = tuple(ending + "s" for ending in _ENDINGS)
_SINGULARS = (*_ENDINGS, "token")

# Before "token", these make it a place in a listing or a unit of text.
_HARMLESS_TOKENS = {
    *("next", "prev", "previous", "page", "nextpage", "paging", "pagination", "cursor"),
    *("continuation", "continue", "resume", "resumption", "starting", "skip", "sync", "delta"),
    *("forward", "backward", "after", "before", "start", "end", "scroll", "offset", "marker"),
    *("idempotency", "change", "max", "per", "first", "stop", "total", "prompt", "completion"),
    *("bos", "eos", "pad", "unk", "cls", "sep", "mask"),
}
# Within a credential, a field that ends in one of these says something about it, and is not it.
_DESCRIPTIONS = {
    *("name", "username", "type", "kind", "title", "label", "description", "ref"),
    *("domain", "path", "region", "scope", "scopes", "status", "version", "symbol", "mode"),
    *("at", "date", "time", "created", "updated", "expires", "expiry", "expiration", "format"),
    *("length", "count", "decimals", "required"),
}
_VERSION = re.compile(r"[\^~]?\d{1,3}\.\d{1,3}\.\d{1,3}")  # of a package, such as `cookie`
_NOT_LETTERS = re.compile(r"[^A-Za-z]+")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def is_credential(name: str) -> bool:
    """Whether a name ends like a credential's, in any case and with any separators."""
    return _ending(name[-64:]) is not None


def is_secret_field(name: str, value: Any) -> bool:
    """Whether the name is a credential's and the value could be one: not a flag, count or blank."""
    ending = _ending(name[-64:])
    if ending is None or isinstance(value, bool):
        return False
    if isinstance(value, (dict, list)):
        return any(part != "" for part in secret_parts(value))
    if isinstance(value, str):
        return bool(value) and not _VERSION.fullmatch(value)
    return ending == "singular" if isinstance(value, (int, float)) else bool(value)


def secret_parts(credential: Any) -> Iterator[Any]:
    """The scalars in a credential, but for flags and those that describe it, such as its name."""
    pending = [credential]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += (item for key, item in value.items() if not _describes(key, item))
        elif isinstance(value, list):
            pending += value
        elif value is not None and not isinstance(value, bool):
            yield value


def name_of(key: str, fields: dict[str, Any]) -> str:
    """A field's name. Headers and variables often come as `{"name": ..., "value": ...}`."""
    if key not in VALUE_KEYS:
        return key
    return next((name for name in map(fields.get, NAME_KEYS) if isinstance(name, str)), key)


def may_become_credential(start: str) -> bool:
    """Whether more letters could make a credential's name of this."""
    letters = "".join(_words(start[-64:]))
    return bool(letters) and any(name.startswith(letters) for name in _SINGULARS)


def is_secret_variable(name: str) -> bool:
    """Variables are named more loosely than fields: `STRIPE_KEY`, `SECRET_KEY_BASE`."""
    words = _words(name)
    if is_credential(name) or (len(words) > 1 and words[-1] in ("key", "pass", "pwd", "pat")):
        return True
    if not words or words[-1] in ("file", "path", "dir", "url", "uri", "name", "id", "endpoint"):
        return False
    return any(is_credential("_".join(words[:count])) for count in range(1, len(words)))


@lru_cache(maxsize=4096)
def _ending(name: str) -> str | None:
    letters = _NOT_LETTERS.sub("", name).lower()
    if not letters.endswith(_SINGULARS):
        return "plural" if letters.endswith(_PLURALS) else None
    if letters.endswith("token"):
        words = _words(name)
        before = words[-1].removesuffix("token") or "".join(words[-2:-1])
        if before in _HARMLESS_TOKENS:
            return None
    return "singular"


def _describes(key: str, value: Any) -> bool:
    return not isinstance(value, dict) and not _DESCRIPTIONS.isdisjoint(_words(key[-64:])[-1:])


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
