"""The rest of the command line: extensions' flags, and prompts with their files."""

from __future__ import annotations

import base64
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from pillion.errors import UsageError
from pillion.extension.api import Extension
from pillion.extension.tool import suggest
from pillion.hosts.native.skills import read_text
from pillion.messages import ImageContent

_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def read_flags(
    words: Sequence[str], extensions: Iterable[Extension]
) -> tuple[dict[str, bool | str | None], list[str]]:
    """The values of the extensions' flags, and the words that are left."""
    known = {f"--{name}": flag for each in extensions for name, flag in each.flags.items()}
    values: dict[str, bool | str | None] = {}
    rest: list[str] = []
    remaining = iter(words)
    for word in remaining:
        option, equals, value = word.partition("=")
        if word == "--":
            rest += remaining
        elif not is_option(word):
            rest.append(word)
        elif option not in known:
            raise UsageError(
                f"There is no option {option}.{suggest(option, known)} See `pillion run --help`."
            )
        elif isinstance(known[option].default, bool):
            if equals and value.lower() not in ("true", "false"):
                raise UsageError(f"{option} is a switch. Give it alone, or as {option}=false.")
            values[option[2:]] = value.lower() != "false"
        elif (given := value if equals else next(remaining, None)) is None:
            raise UsageError(f"{option} needs a value.")
        else:
            values[option[2:]] = given
    return values, rest


def is_option(word: str) -> bool:
    """A prompt may start with a dash too, but then its first word is no option's name."""
    name = word.partition("=")[0]
    return name.startswith("-") and name.lstrip("-")[:1].isalpha() and len(name.split()) == 1


def first_prompts(
    words: Sequence[str], piped: str, base: Path
) -> list[tuple[str, list[ImageContent]]]:
    """Piped text and each `@file` go ahead of the first prompt."""
    parts, images, prompts = [piped.strip()], [], []
    for word in words:
        if not word.startswith("@") or (" " in word and not os.path.isfile(base / word[1:])):  # noqa: PTH113
            prompts.append(word)
            continue
        path = base / Path(word[1:]).expanduser()
        if kind := _IMAGES.get(path.suffix.lower()):
            data = base64.b64encode(path.read_bytes()).decode()
            images.append(ImageContent(data=data, mime_type=f"image/{kind}"))
        parts.append(f'<file name="{path}">\n{"" if kind else read_text(path)}\n</file>')
    first = "\n\n".join(filter(None, [*parts, *prompts[:1]]))
    return ([(first, images)] if first else []) + [(text, []) for text in prompts[1:]]
