"""What the model reads of an output or a failure."""

from __future__ import annotations

from typing import Any

from pydantic_core import to_json

from pillion.errors import Failure
from pillion.messages import Content, ImageContent, TextContent
from pillion.presentation.blocks import own_content
from pillion.presentation.excerpt import measured
from pillion.presentation.redaction import redact
from pillion.presentation.text import byte_size, prefix, strip_ansi

MAX_CONTENT_BYTES = 16384

_TRAILER = "\n\n[Vehicle model content truncated: omitted {} UTF-8 bytes; complete=false]"
_SHORT_TRAILER = "[Vehicle model content truncated; complete=false]"

# With these, a model could settle its own request for approval.
_PRIVATE_DETAILS = ("requestId", "expiresAt")


def model_content(output: Any, max_bytes: int = MAX_CONTENT_BYTES) -> list[Content]:
    """A string as it is, an output's own blocks, or else JSON, with at most `max_bytes` of text."""
    if isinstance(output, str):
        text = strip_ansi(output)
        return [_bounded(text, byte_size(text), max_bytes)]
    if (blocks := own_content(output)) is None:
        return [_bounded(*measured(output, max_bytes, images=True), max_bytes)]
    texts = [strip_ansi(block["text"]) for block in blocks if block["type"] == "text"]
    if sum(map(byte_size, texts)) <= max_bytes:
        return [_block(block) for block in blocks]
    text = "\n\n".join(texts)
    images = [_block(block) for block in blocks if block["type"] == "image"]
    return [_bounded(text, byte_size(text), max_bytes), *images]


def failure_text(failure: Failure) -> str:
    """`code: message (cause; key=value, ...)`, then the recovery hint and each invalid field."""
    scalars = {
        str(key): value
        for key, value in failure.details.items()
        if isinstance(value, (str, int, float)) and key not in _PRIVATE_DETAILS
    }
    pairs = ", ".join(
        f"{key}={value if isinstance(value, str) else to_json(value).decode()}"
        for key, value in redact(scalars).items()
    )
    notes = "; ".join(note for note in (failure.cause, pairs) if note)
    lines = [f"{failure} ({notes})" if notes else str(failure)]
    if failure.recovery:
        lines.append(failure.recovery)
    if isinstance(issues := failure.details.get("issues"), list):
        lines += [_issue(each) for each in issues if isinstance(each, dict) and "message" in each]
    return "\n".join(lines)


def _block(block: dict[str, Any]) -> Content:
    if block["type"] == "image":
        return ImageContent(data=block["data"], mime_type=block["mimeType"])
    return TextContent(text=strip_ansi(block["text"]))


def _bounded(start: str, size: int, max_bytes: int) -> TextContent:
    """`start` is at least the first `max_bytes` of a text of `size` bytes."""
    if size <= max_bytes:
        return TextContent(text=start)
    # The count's own digits take room, which can raise the count.
    omitted = size - max_bytes
    while (room := max_bytes - len(_TRAILER.format(omitted))) >= 0:
        kept = prefix(start, room)
        if size - byte_size(kept) == omitted:
            return TextContent(text=kept + _TRAILER.format(omitted))
        omitted = size - byte_size(kept)
    return TextContent(text=_SHORT_TRAILER[: max(max_bytes, 0)])


def _issue(issue: dict[str, Any]) -> str:
    path = issue.get("path")
    place = ".".join(map(str, path)) if isinstance(path, list) else path
    return f"{place}: {issue['message']}" if place else str(issue["message"])
