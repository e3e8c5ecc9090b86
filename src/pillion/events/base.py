"""What all events share, and the one that guards judge."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar, dataclass_transform

from pydantic import ConfigDict, TypeAdapter

E = TypeVar("E", bound="Event")
Json = dict[str, Any]

EventName = Literal[
    "session_start",
    "session_shutdown",
    "resources_discover",
    "session_before_switch",
    "session_before_fork",
    "session_before_tree",
    "session_before_compact",
    "session_tree",
    "session_compact",
    "input",
    "before_agent_start",
    "context",
    "before_provider_request",
    "after_provider_response",
    "agent_start",
    "agent_end",
    "agent_before_settle",
    "agent_settled",
    "turn_start",
    "turn_end",
    "message_start",
    "message_update",
    "message_end",
    "tool_execution_start",
    "tool_execution_update",
    "tool_execution_end",
    "tool_call",
    "tool_result",
    "ui_prompt_start",
    "ui_prompt_end",
    "model_select",
    "thinking_level_select",
    "user_bash",
]


def _camel(name: str) -> str:
    head, *rest = name.split("_")
    return head + "".join(word.title() for word in rest)


_adapter: Callable[[Any], TypeAdapter[Event]] = functools.cache(TypeAdapter)


@dataclass_transform(field_specifiers=(field,))
def event(kind: type[E]) -> type[E]:
    # `Event` has these two methods. Compiling them for each class would slow every launch.
    return dataclass(kind, repr=False, eq=False)


class Event:
    """Something that happened, or is about to. A host reads the `editable` fields back."""

    __pydantic_config__ = ConfigDict(alias_generator=_camel, serialize_by_alias=True)

    type: ClassVar[EventName]
    returns: ClassVar[str] = ""
    """Names the class of a handler's result. Without one, what a handler returns is ignored."""
    editable: ClassVar[tuple[str, ...]] = ()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{self.__class__.__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return other.__class__ is self.__class__ and vars(other) == vars(self)

    @staticmethod
    def from_wire(data: Json) -> Event:
        """The event that Pi writes as this JSON."""
        from pillion.events.catalog import EVENTS

        return _adapter(EVENTS[data["type"]]).validate_python(data)

    def to_wire(self, only: tuple[str, ...] | None = None) -> Json:
        """The event as Pi writes it, or `only` some of its fields."""
        include = None if only is None else set(only)
        data = _adapter(self.__class__).dump_python(
            self, mode="json", exclude_none=True, include=include, warnings="error"
        )
        return {"type": self.type, **data}

    def take(self, returned: object) -> bool:
        """Chain in what one handler returned. True means that later handlers do not run."""
        if returned is None or not self.returns:
            return False
        from pillion.events import results

        return self._apply(getattr(results, self.returns).model_validate(returned))

    def take_fault(self) -> bool:
        """Like `take`, for a handler that raised. As a rule, it is only skipped."""
        return False

    def _apply(self, result: Any) -> bool:
        for name, value in result:
            if value is not None and name in self.editable:
                setattr(self, name, value)
        return False


@event
class ToolCall(Event):
    """A call that has not run yet. A guard may edit `input` in place."""

    type = "tool_call"
    tool_name: str
    input: Json
    tool_call_id: str = ""
    parent_tool_call_id: str | None = None
    """Set when another tool made this call."""


@dataclass(frozen=True, slots=True)
class Block:
    """A guard's refusal. The model reads `reason`; `terminate` asks to end the run as well."""

    reason: str = ""
    terminate: bool = False

    def __post_init__(self) -> None:
        # Whatever a guard gives, such as an exception or an odd file name, must reach every host.
        text = str(self.reason or "").encode(errors="replace").decode()
        # Codex ignores a denial that gives no reason.
        object.__setattr__(self, "reason", text if text.strip() else "A guard blocked this call.")
        object.__setattr__(self, "terminate", bool(self.terminate))
