"""Pi's messages and tool results: snake_case in Python, camelCase in JSON.

Fields and roles that Pillion does not know survive a round trip.
"""

# Annotations are not postponed here: pydantic would compile each one again at every launch.
import functools
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, TypeAdapter
from pydantic.alias_generators import to_camel


class Wire(BaseModel):
    # Each launch pays for this import. So validators are built on first use, and a default's
    # factory is a lambda, whose signature pydantic reads far sooner than a class's.
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="allow",
        defer_build=True,
    )

    def __eq__(self, other: object) -> bool:
        # Whole transcripts are compared at each request, and pydantic's way is twice as slow.
        if type(other) is not type(self):
            return NotImplemented
        extra, others = self.__pydantic_extra__ or None, other.__pydantic_extra__ or None
        return self.__dict__ == other.__dict__ and extra == others

    def to_wire(self) -> dict[str, Any]:
        """The JSON form, as Pi writes it."""
        return self.model_dump(mode="json", exclude_none=True)


class TextContent(Wire):
    type: Literal["text"] = "text"
    text: str
    text_signature: str | None = None


class ImageContent(Wire):
    type: Literal["image"] = "image"
    data: str
    """Base64."""
    mime_type: str


class ThinkingContent(Wire):
    type: Literal["thinking"] = "thinking"
    thinking: str
    thinking_signature: str | None = None
    redacted: bool | None = None


class ToolCallContent(Wire):
    type: Literal["toolCall"] = "toolCall"
    id: str
    name: str
    arguments: dict[str, Any]
    arguments_error: str | None = None
    """Why the model's arguments could not be read. Such a call must not run."""
    thought_signature: str | None = None


Content = TextContent | ImageContent


def text_of(content: str | Iterable[object]) -> str:
    """The text blocks of a message, joined by newlines."""
    if isinstance(content, str):
        return content
    return "\n".join(block.text for block in content if isinstance(block, TextContent))


class Cost(Wire):
    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0
    total: float = 0


class Usage(Wire):
    """Token counts. `input` leaves out cached tokens; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    total_tokens: int = 0
    cost: Cost = Field(default_factory=lambda: cast(Cost, {}), validate_default=True)


class BaseMessage(Wire):
    timestamp: int = Field(default_factory=lambda: time.time_ns() // 1_000_000)

    @property
    def text(self) -> str:
        return text_of(getattr(self, "content", ""))


class SystemMessage(BaseMessage):
    role: Literal["system"] = "system"
    content: str | list[TextContent]
    sections: dict[str, str | None] | None = None


class UserMessage(BaseMessage):
    role: Literal["user"] = "user"
    content: str | list[Content]


StopReason = Literal["pending", "stop", "length", "toolUse", "error", "aborted", "deferred"]


class AssistantMessage(BaseMessage):
    role: Literal["assistant"] = "assistant"
    content: list[TextContent | ThinkingContent | ToolCallContent] = Field(default=[])
    api: str = ""
    provider: str = ""
    model: str = ""
    response_id: str | None = None
    usage: Usage = Field(default_factory=lambda: cast(Usage, {}), validate_default=True)
    stop_reason: StopReason = "pending"
    error_message: str | None = None

    @property
    def tool_calls(self) -> list[ToolCallContent]:
        return [block for block in self.content if block.type == "toolCall"]


class ToolResultMessage(BaseMessage):
    role: Literal["toolResult"] = "toolResult"
    tool_call_id: str
    tool_name: str
    content: list[Content]
    details: Any = None
    usage: Usage | None = None
    is_error: bool = False


class CustomMessage(BaseMessage):
    """A message from an extension. The model sees `content` as user text."""

    role: Literal["custom"] = "custom"
    custom_type: str
    content: str | list[Content]
    display: bool = True
    details: Any = None


class OtherMessage(BaseMessage):
    """Any other role, such as `compactionSummary`, with its fields as attributes."""

    role: str


def _role(message: Any) -> str:
    role = message.get("role") if isinstance(message, dict) else getattr(message, "role", None)
    return role if role in ("system", "user", "assistant", "toolResult", "custom") else "other"


Message = Annotated[
    Annotated[SystemMessage, Tag("system")]
    | Annotated[UserMessage, Tag("user")]
    | Annotated[AssistantMessage, Tag("assistant")]
    | Annotated[ToolResultMessage, Tag("toolResult")]
    | Annotated[CustomMessage, Tag("custom")]
    | Annotated[OtherMessage, Tag("other")],
    Discriminator(_role),
]


@functools.cache
def _transcript() -> TypeAdapter[list[Message]]:
    return TypeAdapter(list[Message])


def dump_messages(messages: Iterable[Message]) -> str:
    """A transcript as a JSON array."""
    data = _transcript().dump_python(list(messages), mode="json", exclude_none=True)
    return json.dumps(data, separators=(",", ":"))


def load_messages(source: str | bytes | Iterable[Message | dict[str, Any]]) -> list[Message]:
    """A transcript from JSON text, or from messages that are already parsed."""
    if isinstance(source, str):
        source = source.encode(errors="surrogatepass")
    # pydantic's own parser refuses a BOM, and the lone surrogates that JavaScript can write.
    return _transcript().validate_python(
        json.loads(source) if isinstance(source, bytes) else [*source]
    )


DeltaType = Literal[
    "start",
    "text_start",
    "text_delta",
    "text_end",
    "thinking_start",
    "thinking_delta",
    "thinking_end",
    "toolcall_start",
    "toolcall_delta",
    "toolcall_end",
    "done",
]


@dataclass(slots=True)
class Delta:
    """One step of a streamed reply. `partial` is the reply so far, and grows in place."""

    type: DeltaType
    partial: AssistantMessage
    content_index: int = 0
    delta: str = ""


class ToolResult(Wire):
    """What a tool call gave: `content` for the model, `details` for its row, a value for code."""

    content: list[Content]
    details: Any = None
    structured_content: Any = None
    is_error: bool = False
    terminate: bool | None = None
    usage: Usage | None = None
    unredacted: Any = Field(default=None, exclude=True, repr=False)
    """The output with its secrets, if it has any. It is never stored, drawn or sent to a model."""

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def value(self) -> Any:
        """The true output as JSON data, or the text if the tool gives nothing structured."""
        if self.unredacted is not None:
            return self.unredacted
        return (
            self.structured_content if "structured_content" in self.model_fields_set else self.text
        )
