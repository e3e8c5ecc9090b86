"""What each operation accepts. Unknown fields are ignored."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from pillion.rooms.protocol import NAME, Address, MessageId, RoomId

ADDED_FIELDS = frozenset({"after", "joinedSeq", "maxBytes", "peek", "replay", "receipts", "until"})


def _text(least: int, most: int) -> AfterValidator:
    """Trimmed text, measured in UTF-16 units as other clients measure it."""

    def check(text: str) -> str:
        text = text.strip().replace("\0", "\ufffd")
        if not least <= len(text.encode("utf-16-le")) // 2 <= most:
            raise PydanticCustomError("length", f"Must have {least} to {most} characters")
        return text

    return AfterValidator(check)


Name = Annotated[str, Field(pattern=f"^{NAME}$")]
RoomName = Annotated[str, _text(1, 80)]
Description = Annotated[str, _text(0, 500)]
Handle = Annotated[str, _text(1, 64)]
Number = Annotated[int, Field(ge=0, le=2**53)]
Meta = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=256)]],
    Field(max_length=8),
]


class Input(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True, defer_build=True)


class LoginStatus(Input):
    device_code: str = Field(min_length=1, max_length=256)
    label: Annotated[str, _text(0, 100)] | None = None


class DeviceId(Input):
    id: Annotated[str, _text(1, 256)]


class ClaimHandle(Input):
    handle: Handle


class NewRoom(Input):
    id: RoomId
    name: RoomName
    description: Description


class DeleteRoom(Input):
    room: RoomId


class UpdateRoom(DeleteRoom):
    name: RoomName | None = None
    description: Description | None = None
    rotate_code: bool = False


class Workspace(Input):
    repo: Annotated[str, _text(0, 200)]
    branch: Annotated[str, _text(0, 200)]


class Join(Input):
    code: Annotated[str, _text(4, 32)]
    intro: Annotated[str, _text(1, 1000)]
    name: Name | None = None
    continues: Name | None = Field(None, alias="as")
    workspace: Workspace
    max_bytes: Number | None = None


class Leave(Input):
    member: Address | None = None


class Rename(Leave):
    name: Name


class Ban(Input):
    handle: Handle
    banned: bool = True


class Send(Input):
    id: MessageId
    to: Annotated[list[Address], Field(max_length=50)] | Literal["@room"]
    body: str = Field(min_length=1)
    dm: bool = False
    reply_to: MessageId | None = None
    meta: Meta | None = None


class Inbox(Input):
    after: Number = 0
    until: Number | None = None
    max_bytes: Number | None = None
    peek: bool = False
    replay: bool = False


class Read(Input):
    up_to: Number
    joined_seq: Number | None = None


class History(Input):
    before: Number | None = None
    after: Number = 0
    view: Literal["room", "correspondence"] | None = None
    max_bytes: Number | None = None
    receipts: bool = False


class Search(Input):
    query: Annotated[str, _text(1, 200)]
    before: Number | None = None


class OneMessage(Input):
    id: MessageId
