"""Finding and opening files, with errors that a model can act on."""

from __future__ import annotations

import codecs
import contextlib
import io
import os
import stat
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from pillion import Failure

UNREADABLE = "\ufffd"
"""What a model sees for each byte that is not text."""

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # ahead of UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_SURROGATES = dict.fromkeys(range(0xD800, 0xE000), UNREADABLE)
_AS_TYPED = str.maketrans("\u2019\u00a0\u202f", "'  ")


def locate(path: str, cwd: Path) -> Path:
    if "\0" in path:
        raise Failure("invalid-path", "A path cannot hold a NUL character.")
    if path.startswith("file://"):
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        path = url2pathname(urlsplit(path).path)
    return Path(path).expanduser() if Path(path).parts[:1] == ("~",) else cwd / path


def existing(path: str, cwd: Path) -> Path:
    """Like `locate`, but it also finds a name that only looks the same, as on macOS screenshots."""
    file = locate(path, cwd)
    if os.path.lexists(file):
        return file
    wanted = _as_typed(file.name)
    return next((each for each in file.parent.iterdir() if _as_typed(each.name) == wanted), file)


def _as_typed(name: str) -> str:
    return unicodedata.normalize("NFC", name).translate(_AS_TYPED)


@contextlib.contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        recovery = "List its directory to check the name."
        raise Failure(
            "not-found", f"{path} does not exist.", recovery=recovery, category="not_found"
        ) from None
    except OSError as error:
        raise Failure("file-error", f"{path}: {error.strerror or error}.") from None


def open_regular(file: Path) -> io.BufferedReader:
    """A pipe or a device could keep its reader waiting for ever."""
    mode = file.stat().st_mode
    if stat.S_ISDIR(mode):
        raise Failure("not-a-file", f"{file} is a directory.", recovery="Name a file in it.")
    if not stat.S_ISREG(mode):
        message = f"{file} is a pipe, socket or device."
        raise Failure("not-a-file", message, recovery="Use bash, with a timeout.")
    return file.open("rb")


def sniff(start: bytes) -> tuple[bytes, str | None]:
    """A file's BOM and encoding, from its first bytes. A binary file has no encoding."""
    for bom, encoding in _BOMS.items():
        if start.startswith(bom):
            return bom, encoding
    return b"", None if b"\0" in start[:8192] else "utf-8"


def as_text(stream: io.BufferedReader) -> io.TextIOWrapper | None:
    """The stream's text after its BOM, with line ends as they are. None if it is binary."""
    bom, encoding = sniff(stream.peek())
    if encoding is None:
        return None
    stream.read(len(bom))
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    return io.TextIOWrapper(stream, encoding, errors, newline="\n")


def legible(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.translate(_SURROGATES)
    return text
