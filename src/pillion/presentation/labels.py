"""Credentials that an error's text gives away by what stands before them.

An exception quotes the URL, command or object that failed, with keys that nobody has declared. No
model writes an error back to a file, but it does need the error's words to correct itself.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from pillion.operations.credentials import URL_PASSWORD, is_credential, is_header

_ENDING = re.compile(
    rb"(?:pass(?:word|wd|phrase)|secret|credential|authorization|cookie|key|token|sig|signature)"
    rb"(?=[=:'\" ])"
)
_IN_NAME = string.ascii_letters + string.digits + "_-"
# A shorter value is likelier to be a flag, or a parser's token.
_QUOTED = r"""b?(?:'((?:[^'\\\n]|\\.){6,4096}+)|"((?:[^"\\\n]|\\.){6,4096}+))"""
_BARE = r"""([^\s'"&;,()\[\]{}]{6,}+)"""
_ASSIGNED = re.compile(rf"""=(?:{_QUOTED}|{_BARE})|['"]: ?{_QUOTED}""")
_OF_FLAG = re.compile(rf"""(?:', | )(?!'?-)(?:{_QUOTED}|{_BARE})""")
_OF_HEADER = re.compile(
    rf"""', (?=.{{0,64}}\d){_QUOTED}|: ?(?:(?i:bearer|basic|token) |(?=\S{{0,64}}\d)){_BARE}"""
)
_SIGNED = re.compile(r"=([\w%.~-]{16,}+)")
_PYDANTIC_INPUT = re.compile(r"input_value=(.{1,64}?), input_type=")  # cut, so no secret matches
_PROSE = {
    *("is", "not", "must", "cannot", "should", "too", "instead", "option", "argument", "parameter"),
    *("required", "requires", "expected", "missing", "invalid", "incorrect", "expired", "failed"),
    "authentication",
}
_PLACEHOLDER = re.compile(r"<[\w -]+>|\$[A-Z_]+")


def labelled(text: str) -> Iterator[tuple[int, int]]:
    """Where each one starts and ends."""
    for pattern in (URL_PASSWORD, _PYDANTIC_INPUT):
        for quoted in pattern.finditer(text):
            yield quoted.span(1)
    at, lowered = 0, text.encode("ascii", "replace").lower()  # far quicker than IGNORECASE
    while ending := _ENDING.search(lowered, at):
        at = ending.end()
        before = text[max(at - 64, 0) : at]
        name = before[len(before.rstrip(_IN_NAME)) :]
        for form in _forms(name, before.endswith((f"?{name}", f"&{name}"))):
            if found := form.match(text, at):
                start, at = found.span(found.lastindex or 0)
                if not _stands_in(text[start:at], name):
                    yield start, at
                break


def _stands_in(value: str, name: str) -> bool:
    """Whether it is a complaint, a usage line's `--token TOKEN` or source's `token=self.token`."""
    lowered = value.lower().rstrip(".")
    if lowered.rpartition(".")[2] == name.lower().lstrip("-").replace("-", "_"):
        return True
    return not _PROSE.isdisjoint(lowered.split()) or bool(_PLACEHOLDER.fullmatch(value))


def _forms(name: str, in_query: bool) -> list[re.Pattern[str]]:
    if not is_credential(name):
        signs = name.lower().removeprefix("x-amz-") in ("key", "sig", "signature")
        return [_SIGNED] if in_query and signs else []
    if name.startswith("--"):
        return [_ASSIGNED, _OF_FLAG]
    return [_ASSIGNED, _OF_HEADER] if is_header(name) else [_ASSIGNED]
