"""Which fields, variables and parts of a URL stand for a credential."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

NAME_KEYS = ("name", "Name", "key", "Key", "index")
VALUE_KEYS = ("value", "Value")
_FLAGS = ("true", "false", "True", "False", "0", "1")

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
# These do so only as the whole name: `signup_completion_token` is a credential.
_HARMLESS_ALONE = {
    *("scroll", "offset", "marker", "idempotency", "total", "prompt", "completion"),
    *("cls", "sep", "mask"),
}
_COUNTS = [[word, "token"] for word in ("input", "output", "cached", "reasoning", "num", "n")]
# Beside a credential's secret part, these say something about it.
_DESCRIPTIONS = {
    *("name", "username", "type", "kind", "title", "label", "description", "domain", "path"),
    *("region", "scope", "scopes", "status", "version", "createdat", "updatedat", "expiresat"),
    *("created", "updated", "expires", "expiry", "expiration", "tokentype", "samesite"),
}
_SCHEMA_KEYS = {"type", "title", "description", "format", "minLength", "maxLength", "writeOnly"}
_PACKAGES = ("cookie", "webtoken")  # as in a package.json
_VERSION = re.compile(r"[\^~]?\d{1,3}\.\d{1,3}\.\d{1,3}")
_SETTINGS = {
    *("file", "dir", "directory", "url", "uri", "id", "arn", "endpoint", "header", "issuer"),
    *("audience", "provider", "backend", "algorithm", "hasher"),
}
_VARIABLE_ENDINGS = ("key", "pass", "pwd", "pat", "token")
URL_PASSWORD = re.compile(
    r"""://(?:
        [^/\s:?,"'<>\[]*+:  # a user, and not a host with other text after it
        (?!\$?[{<]|[$%]\(|(?:\$[A-Z_]++|%s)@)  # a template's placeholder
        (?!\d{2,5}+[?\#,;|"'\\])  # a port
    |   # A long name alone is a token, but for ssh or Azure's storage it is only a name.
        (?<=(?:http|ttps|nats)://)(?=[\w-]{32,}+@)
    )([^/\s]+)@(?!sha256:)  # an image's tag""",
    re.VERBOSE,
)
_SCHEME = re.compile(r"[\w+.:-]{1,32}(?=://)")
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
    if isinstance(value, dict) and value.get("type") == "string" and value.keys() <= _SCHEMA_KEYS:
        return False  # the JSON Schema of such a field
    if isinstance(value, str) and name.endswith(_PACKAGES) and _VERSION.fullmatch(value):
        return False
    if isinstance(value, (int, float)):
        return ending == "singular" and _words(name[-64:])[-2:] not in _COUNTS
    return bool(value)


def is_header(name: str) -> bool:
    """Whether it is a credential's name as HTTP spells it, and so no column's or word's."""
    spelt = "-" in name[:64] or name in ("Authorization", "authorization", "Cookie")
    return spelt and is_credential(name) and " " not in name


def url_password(value: str) -> re.Match[str] | None:
    """Its first group is the password, if the whole value is a URL that has one."""
    if "@" not in value or not (scheme := _SCHEME.match(value)) or "\n" in value:
        return None
    return URL_PASSWORD.match(value, scheme.end())


def url_passwords(text: str) -> set[str]:
    """Those worth seeking in other text, which `postgres://postgres:postgres@db` has not."""
    found = set()
    for url in URL_PASSWORD.finditer(text):
        if url[1] not in ("password", url[0][3:].partition(":")[0]):
            found |= {url[1], unquote(url[1])}
    return found


def secret_parts(credential: Any) -> Iterator[str]:
    """The strings in a credential, but for those that describe another, as a cookie's domain."""
    pending = [credential]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            rest = [item for key, item in value.items() if not _describes(key, item)]
            pending += (
                rest if any(item and isinstance(item, str) for item in rest) else value.values()
            )
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str):
            yield value


def name_of(key: str, fields: dict[str, Any]) -> str:
    """A field's name. Headers and variables often come as `{"name": ..., "value": ...}`.

    So do charts and settings, where `Oat cookie` has a price and `USE_TOKEN` is `"true"`.
    """
    value = fields[key]
    if key not in VALUE_KEYS or not isinstance(value, str) or value in _FLAGS:
        return key
    names = (name for name in map(fields.get, NAME_KEYS) if isinstance(name, str))
    return next((name for name in names if " " not in name and is_credential(name)), key)


def header_in(pair: list[Any]) -> str:
    """The name in a credential's `(name, value)`, as HTTP libraries list headers. Else empty."""
    match pair:
        case [str(name), str(value)] if is_header(name) and len(value) >= 16:
            return name if any(digit in value for digit in "0123456789") else ""
    return ""


def may_become_credential(start: str) -> bool:
    """Whether more letters could make a credential's name of this."""
    letters = "".join(_words(start[-64:]))
    return bool(letters) and any(name.startswith(letters) for name in _SINGULARS)


def is_secret_variable(name: str) -> bool:
    """Variables are named more loosely than fields: `STRIPE_KEY`, `SECRET_KEY_BASE`."""
    words = _words(name)
    if words[-2:] in (["public", "key"], ["partition", "key"], ["cache", "key"]):
        return False
    if is_credential(name) or (len(words) > 1 and words[-1] in _VARIABLE_ENDINGS):
        return True
    if not words or words[-1] in _SETTINGS or words[-1] in _DESCRIPTIONS:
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
        if before in _HARMLESS_TOKENS or letters.removesuffix("token") in _HARMLESS_ALONE:
            return None
    return "singular"


def _describes(key: str, value: Any) -> bool:
    return isinstance(value, str) and _NOT_LETTERS.sub("", key[-64:]).lower() in _DESCRIPTIONS


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
