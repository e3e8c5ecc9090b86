"""Text that is safe to send, store or draw."""

from __future__ import annotations

import re

from pillion.operations.values import well_formed

ELLIPSIS = "…"

# No body can hold the start of another sequence, so a failed match is never scanned twice.
# A string sequence that is not terminated loses only its opening, and not the text after it.
# After a Latin-1 character, 9B and 9D are UTF-8 that was misread, as in a web page's curly quotes.
_ESCAPE = re.compile(
    r"(?:\x1b\[|\x9b(?<![\x80-\xf4].))[0-?]*+[ -/]*+[@-~]?"
    r"|(?:\x1b[\]PX^_]|\x9d(?<![\x80-\xf4].))[^\x07\x1b\x9c\x9d\n]*+(?:\x07|\x1b\\|\x9c)"
    r"|\x1b[ -/]*+[0-~]?"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def strip_ansi(text: str) -> str:
    """The text without terminal escape sequences, and otherwise as it is."""
    if "\x1b" in text or "\x9b" in text or "\x9d" in text:
        return _ESCAPE.sub("", text)
    return text


def clean(text: str) -> str:
    """Text to draw: no escapes, bidi overrides, lone surrogates or controls but LF and tab."""
    if text.isprintable():
        return text
    return well_formed(_CONTROL.sub("", strip_ansi(text)))


def clip(text: str, max_bytes: int) -> str:
    """At most `max_bytes` of UTF-8. A cut falls between characters and ends in an ellipsis."""
    if len(text) <= max_bytes and byte_size(text) <= max_bytes:
        return text
    room = max_bytes - byte_size(ELLIPSIS)
    return prefix(text, room) + ELLIPSIS if room >= 0 else ""


def prefix(text: str, max_bytes: int) -> str:
    """The longest start of the text that fits in `max_bytes` of UTF-8."""
    return text[:max_bytes].encode(errors="replace")[:max_bytes].decode(errors="ignore")


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
