"""Typed events that an extension announces: delivered at most once, with no replay."""

from __future__ import annotations

import asyncio
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic_core import ValidationError, from_json

from pillion.errors import Failure, UsageError
from pillion.operations.adapters import adapt
from pillion.operations.arguments import issues_of
from pillion.operations.descriptor import Json
from pillion.operations.race import keep
from pillion.operations.values import NotJson, encode

T = TypeVar("T")
Listener = Callable[[Any], object]

MAX_LISTENERS = 64
MANIFEST_CHANGED = "pillion.manifest.changed"
"""Sent, with no payload, when tools or their availability may have changed."""

log = logging.getLogger("pillion")


def topic(name: str, version: int = 1) -> str:
    return f"vehicle-event:{name}@{version}"


class Events:
    def __init__(self) -> None:
        self._declared: dict[str, Event[Any]] = {}
        self._listeners: dict[str, tuple[Listener, ...]] = {}
        self.relay: Callable[[str, bytes], None] | None = None
        """Takes every event's topic and payload, on the thread that emits it."""

    def __iter__(self) -> Iterator[Event[Any]]:
        return iter(self._declared.values())

    def declare(self, event: Event[Any]) -> None:
        if self._declared.setdefault(event.topic, event) is not event:
            raise UsageError(f"The event {event.name}@{event.version} is already declared.")

    def subscribe(self, topic: str, listener: Listener) -> Callable[[], None]:
        """`listener` gets each payload on the running loop. Returns an unsubscriber."""
        listeners = self._listeners.get(topic, ())
        if len(listeners) >= MAX_LISTENERS:
            message = f"An event takes at most {MAX_LISTENERS} listeners."
            raise Failure("capacity-exceeded", message, category="capacity")
        loop = asyncio.get_running_loop()

        def deliver(data: bytes) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(_tell, listener, data)

        def unsubscribe() -> None:
            rest = tuple(each for each in self._listeners.pop(topic, ()) if each is not deliver)
            if rest:
                self._listeners[topic] = rest

        self._listeners[topic] = (*listeners, deliver)
        return unsubscribe

    @property
    def topics(self) -> set[str]:
        """Those that have a listener."""
        return set(self._listeners)

    def publish(self, topic: str, data: bytes) -> None:
        for deliver in self._listeners.get(topic, ()):
            deliver(data)
        if self.relay:
            self.relay(topic, data)


def _tell(listener: Listener, data: bytes) -> None:
    try:
        if asyncio.iscoroutine(result := listener(from_json(data))):
            keep(asyncio.create_task(result))
    except Exception:
        log.exception("An event's listener failed")


class Event(Generic[T]):
    """What `ext.event` returns."""

    def __init__(
        self,
        events: Events,
        name: str,
        payload: type[T],
        version: int,
        description: str,
        max_bytes: int,
    ) -> None:
        if not name.strip() or version < 1 or max_bytes < 1:
            raise UsageError("An event needs a name, and a version and max_bytes of 1 or more.")
        self.name, self.version, self.topic = name, version, topic(name, version)
        self._events, self._payload = events, payload
        self._description, self._max_bytes = description or name, max_bytes
        events.declare(self)

    def emit(self, payload: T) -> None:
        """Check the payload and send it to whoever listens now. Any thread may call this."""
        adapter = self._adapted[0]
        try:
            secrets: set[str] = set()
            payload = adapter.validate_python(payload)
            data = encode(payload, adapter.serializer, secrets)
            if secrets:  # every token may subscribe, so they stay masked
                data = adapter.dump_json(payload, by_alias=True, fallback=str, warnings=False)
        except ValidationError as error:
            message = f"The payload of {self.name} does not match its declared type."
            raise Failure("invalid-payload", message, details=issues_of(error)) from None
        except NotJson as error:
            raise Failure("invalid-payload", f"The payload is not JSON ({error}).") from None
        if len(data) > self._max_bytes:
            message = f"The payload of {self.name} is over its limit of {self._max_bytes} bytes."
            raise Failure("invalid-payload", message, details={"actualBytes": len(data)})
        self._events.publish(self.topic, data)

    def to_wire(self) -> Json:
        return describe(
            self.name, self._description, self._adapted[1], self._max_bytes, self.version
        )

    @functools.cached_property
    def _adapted(self) -> tuple[TypeAdapter[T], Json]:
        return adapt(self._payload, "serialization")


def describe(name: str, description: str, schema: Json, max_bytes: int, version: int = 1) -> Json:
    return {
        "name": name,
        "version": version,
        "description": description,
        "payloadSchema": schema,
        "maxPayloadBytes": max_bytes,
    }
