"""Calling operations. A local one and a remote one differ only in the client."""

from __future__ import annotations

from typing import Any, Protocol

from pillion.errors import Failure
from pillion.operations.descriptor import Json
from pillion.operations.invocation import Invocation
from pillion.operations.registry import Registry


class Client(Protocol):
    async def manifest(self) -> Json: ...

    async def invoke(self, name: str, input: object = None, **options: Any) -> Any:
        """The true output, as JSON data. `options` are the fields of `Invocation`."""

    async def close(self) -> None: ...


class LocalClient:
    """The whole pipeline in this process, with no port, token or files."""

    def __init__(self, registry: Registry) -> None:
        self._registry: Registry | None = registry

    async def manifest(self) -> Json:
        return self._open().manifest()

    async def invoke(self, name: str, input: object = None, **options: Any) -> Any:
        return await self._open().invoke(
            Invocation(name, {} if input is None else input, **options)
        )

    async def close(self) -> None:
        self._registry = None

    def _open(self) -> Registry:
        if self._registry is None:
            raise Failure("client-closed", "This client is closed.", category="unavailable")
        return self._registry
