"""What a caller may give as a prompt or an earlier transcript, as messages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, cast

from pydantic import ValidationError

from pillion.errors import UsageError
from pillion.messages import (
    BaseMessage,
    Content,
    ImageContent,
    Message,
    SystemMessage,
    TextContent,
    UserMessage,
    load_messages,
)
from pillion.operations.values import Image, image_blocks, well_formed

Prompt = str | Sequence[str | Image | Content] | Message | Sequence[Message]
Transcript = str | bytes | Iterable[Message | dict[str, Any]]


def read_prompt(prompt: Prompt) -> list[Message]:
    parts = list(prompt) if isinstance(prompt, list | tuple) else [prompt]
    if all(isinstance(part, str) and not part.strip() for part in parts):
        raise UsageError("The prompt is empty, which providers refuse. Give some text.")
    if all(isinstance(part, BaseMessage) for part in parts):
        return cast(list[Message], parts)
    return [UserMessage(content=[_block(part) for part in parts])]


def _block(part: object) -> Content:
    if isinstance(part, str):
        return TextContent(text=well_formed(part))
    if isinstance(part, TextContent | ImageContent):
        return part
    if isinstance(part, Image) and (blocks := image_blocks(part)):
        return ImageContent.model_validate(blocks["content"][0])
    raise UsageError(
        f"A prompt is text, a list of text and images, or messages; not {type(part).__name__}."
    )


def read_transcript(source: Transcript, system: str | None) -> list[Message]:
    if not isinstance(system, str | None):
        raise UsageError(f"system must be text, not {type(system).__name__}.")
    try:
        messages = load_messages(source) if source else []
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, ["messages", *problem["loc"]]))
        raise UsageError(
            f"{place}: {problem['msg']}. Give agent.messages, or what dump_messages made of them."
        ) from None
    except ValueError as error:
        raise UsageError(f"messages is not JSON ({error}). Give what dump_messages made.") from None
    if system:
        replaced = 1 if messages and messages[0].role == "system" else 0
        if not replaced or messages[0].text != system:
            messages[:replaced] = [SystemMessage(content=well_formed(system))]
    return messages
