"""Recognising text and image blocks in a tool's output."""

from __future__ import annotations

from typing import Any


def own_content(output: Any) -> list[dict[str, Any]] | None:
    """The output's `content`, if that is a list of blocks and not data that shares the name."""
    blocks = output.get("content") if isinstance(output, dict) else None
    if isinstance(blocks, list) and blocks and all(_is_text(b) or is_image(b) for b in blocks):
        return blocks
    return None


def is_image(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.get("type") == "image"
        and isinstance(value.get("data"), str)
        and isinstance(value.get("mimeType"), str)
    )


def without_image_data(value: Any) -> Any:
    return {**value, "data": "[image]"} if is_image(value) else value


def _is_text(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.get("type") == "text"
        and isinstance(value.get("text"), str)
    )
