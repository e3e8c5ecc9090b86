"""The command line's prompts, with the piped text and the files that go ahead of the first."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from pillion.errors import Failure, UsageError
from pillion.home import decode
from pillion.messages import ImageContent

MAX_BYTES = 64 * 1024 * 1024
"""Of piped text, and of each file."""

Prompt = tuple[str, list[ImageContent]]


def first_prompts(words: Sequence[str], piped: str, base: Path) -> list[Prompt]:
    parts, images, prompts = [piped.strip()], [], []
    for word in words:
        if not word.startswith("@") or (" " in word and not os.path.isfile(base / word[1:])):  # noqa: PTH113
            prompts.append(word)
            continue
        path = base / os.path.expanduser(word[1:])  # noqa: PTH111 (never raises)
        text, shown = _attach(path)
        parts.append(f'<file name="{path}">\n{text}\n</file>')
        images += shown
    first = "\n\n".join(filter(None, [*parts, *prompts[:1]]))
    return ([(first, images)] if first else []) + [(text, []) for text in prompts[1:]]


def piped_text(stdin: BinaryIO) -> str:
    text = "" if stdin.isatty() else decode(_bounded(stdin, "The piped text"))
    if "\0" in text[:8192]:
        raise UsageError("The piped input is not text. Attach an image as @FILE.")
    return text


def _attach(path: Path) -> Prompt:
    """What a provider would refuse is refused here, since once stored it fails every request."""
    from pillion.bundled.coding import files, reading

    try:
        with path.open("rb") as file:
            data = _bounded(file, str(path))
        if reading.IMAGE.match(data):
            from pillion.bundled.coding import images

            _, image = images.read(io.BytesIO(data), str(path), len(data))
            encoded = base64.b64encode(image.data).decode()
            return "", [ImageContent(data=encoded, mime_type=image.mime_type)]
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except Failure as failure:
        raise UsageError(f"{failure.message} Attach another, or leave it out.") from None
    if files.sniff(data)[1] is None:
        raise UsageError(f"{path} is neither text nor an image. Name it without the @.")
    return decode(data).replace("\r\n", "\n"), []


def _bounded(stream: BinaryIO, name: str) -> bytes:
    if len(data := stream.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise UsageError(f"{name} is over {MAX_BYTES >> 20} MiB. Give the model its path.")
    return data
