"""What the Hub asks of a database. Operations see only this, and never a driver."""

from __future__ import annotations

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

from pillion.errors import Failure, UsageError
from pillion.rooms.protocol import failure

T = TypeVar("T")

CHUNK = 500
QUIET_SECONDS = 60

Parameters = tuple[Any, ...]
Scope = str | Collection[str] | None
"""Names all that a job changes, such as some rooms. On every node, jobs that share a name run one
at a time. A job with no scope has the whole store to itself."""


class Row(Protocol):
    def __getitem__(self, column: str | int | slice, /) -> Any: ...


class Mail(NamedTuple):
    """These members' unread mail has changed."""

    members: Sequence[str]


class Expiry(NamedTuple):
    """Mail that a member sent has expired unread."""

    member: str


class Posted(NamedTuple):
    """A room has a new message. `readers` are the members and accounts in it, if it is a DM."""

    room: str
    readers: Sequence[str] | None


class Read(NamedTuple):
    """A member has read its mail with a seq in this range."""

    room: str
    member: str
    after: int
    up_to: int


class Linked(NamedTuple):
    """The presence of one of a room's members has changed."""

    room: str


class Changed(NamedTuple):
    """Something else about a room: its details, its members or a deleted message."""

    room: str


class Gone(NamedTuple):
    """A conversation no longer backs this member. Its link closes with `code`."""

    room: str
    member: str
    conversation: Sequence[str]
    """Its host and id. The next conversation may have linked before another node hears this."""
    code: int


class Replaced(NamedTuple):
    member: str
    link: str


class Deleted(NamedTuple):
    room: str


class Gained(NamedTuple):
    """An account has a new room or device."""

    account: str


class Revoked(NamedTuple):
    """Some token has stopped working."""


class Missed(NamedTuple):
    """This node was out of touch with the database, so any of the above may have happened."""


_OfRooms = Posted | Read | Linked | Changed | Gone | Deleted
Event = _OfRooms | Mail | Expiry | Replaced | Gained | Revoked | Missed
"""News for whichever process holds the sockets. It is plain data, so that it can travel."""


class Chunk(NamedTuple):
    """Some of a table's rows."""

    table: str
    columns: list[str]
    rows: list[tuple[Any, ...]]


class NeedsWrite(Exception):
    """A job that was given to `read` has something to write after all."""


class Tx(ABC):
    """One transaction. Parameters are `?1`, `?2` and so on."""

    def __init__(self, *, writable: bool) -> None:
        self.events: list[Event] = []
        self.writable, self.wrote = writable, False

    @abstractmethod
    async def all(self, sql: str, *parameters: Any) -> list[Row]: ...

    async def one(self, sql: str, *parameters: Any) -> Row | None:
        rows = await self.all(sql, *parameters)
        return rows[0] if rows else None

    async def write(self, sql: str, *parameters: Any) -> list[Row]:
        """Change something. The rows are those of a RETURNING clause."""
        self._begin_writing()
        return await self.all(sql, *parameters)

    @abstractmethod
    async def write_all(self, changes: Mapping[str, Sequence[Parameters]]) -> None:
        """Run each statement with each of its sets of parameters, all at once.

        Each is a plain UPDATE, or an INSERT with a parameter for each column in turn. No row may
        change twice, and none of the changes may depend on another.
        """

    @abstractmethod
    async def gather(self, readers: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Await these side by side, if that saves time. They only read, and raise nothing."""

    def emit(self, event: Event) -> None:
        """Publish this once the transaction is durable, and never if it is not."""
        self.events.append(event)

    def _begin_writing(self) -> None:
        if not self.writable:
            raise NeedsWrite
        self.wrote = True


Job = Callable[[Tx], Awaitable[T]]
"""The body of a transaction. It may be run again, and may wait for nothing but its `Tx`."""


class Store(Protocol):
    @property
    def node(self) -> int | None:
        """A number for this process, while it hears every event. After a lapse, it is new."""

    async def nodes(self, tx: Tx) -> set[int]:
        """The `node` of each process that hears events now."""

    def listening(self, publish: Callable[[Event], None]) -> AbstractAsyncContextManager[None]:
        """Be a node. `publish` must not raise."""

    async def read(self, job: Job[T], scope: Scope = None) -> T:
        """Run a job on a snapshot. If it tries to write, it is run again by `write`."""

    async def write(self, job: Job[T], scope: Scope = None) -> T:
        """Run a job whole or not at all, and return once it is durable."""

    def dump(self) -> AsyncIterator[Chunk]:
        """Every row of every table, from one snapshot."""

    async def load(self, chunks: AsyncIterator[Chunk]) -> None:
        """Replace all that is stored, whole or not at all. There must be no account yet."""


class Faults:
    """Turns a database's fault into `unavailable`. It is logged each minute, not each request."""

    def __init__(self) -> None:
        self._last, self._logged_at = "", 0.0

    def __call__(self, message: str, **data: str) -> Failure:
        if message != self._last or time.monotonic() > self._logged_at + QUIET_SECONDS:
            self._last, self._logged_at = message, time.monotonic()
            logging.getLogger(__package__).error("%s", message)
        return failure("unavailable", message, **data)


def refuse_occupied(accounts: int) -> None:
    if accounts:
        raise UsageError("That database already holds a Hub's accounts. Name an empty one.")


def marks(values: Collection[object], first: int = 1) -> str:
    """The parameters of an IN list."""
    return ", ".join(f"?{number}" for number in range(first, first + len(values))) or "NULL"


async def fact(tx: Tx, name: str) -> str | None:
    """One of the few values that describe the whole Hub, such as its `id`."""
    row = await tx.one("SELECT value FROM hub_facts WHERE name = ?1", name)
    return row[0] if row else None


async def set_fact(tx: Tx, name: str, value: str) -> None:
    await tx.write(
        "INSERT INTO hub_facts VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2",
        name,
        value,
    )
