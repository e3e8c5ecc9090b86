"""Which field and variable names stand for a credential."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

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
    *("forward", "backward", "max", "per", "first", "stop", "bos", "eos", "pad", "unk"),
}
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
    return ending == "singular" if isinstance(value, (int, float)) else bool(value)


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


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
