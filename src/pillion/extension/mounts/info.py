"""What `ctx.mounts` shows an extension."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pillion.extension.bridge import submit
from pillion.operations.descriptor import Effect, Idempotency, Json

if TYPE_CHECKING:
    import asyncio

    from pillion.extension.api import Extension
    from pillion.extension.mounts.connection import Connection
    from pillion.extension.mounts.offers import Offer
    from pillion.extension.mounts.table import Mounts
    from pillion.extension.mounts.tool import MountedTool


@dataclass(frozen=True, eq=False)
class OperationInfo:
    """An operation of a daemon or an MCP server, as a model may be told of it."""

    name: str
    version: int
    label: str
    """Its name on one line, with `@version` if there are several."""
    effect: Effect | None
    idempotency: Idempotency
    permissions: tuple[str, ...]
    unavailable: str | None
    """Why it cannot be called just now."""
    tool: str | None
    """The name of the tool that it is, or that `activate` would make it."""
    permitted: bool
    """Whether it is mounted with the permissions that it needs."""
    core: bool
    """Whether its mount lists it in `core`."""
    _offer: Offer = field(repr=False)

    @property
    def description(self) -> str:
        return self._offer.description

    @property
    def parameters(self) -> Json:
        return self._offer.signature.parameters

    @staticmethod
    def all_in(manifest: Json) -> list[OperationInfo]:
        """Those of a daemon that is not mounted, such as one that `discover` has found."""
        from pillion.extension.mounts.offers import offers

        return [_describe(offer, None) for offer in offers(manifest)]


class MountInfo:
    """A daemon or an MCP server that is mounted in this session."""

    def __init__(
        self, connection: Connection, mounts: Mounts, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._connection, self._mounts, self._loop = connection, mounts, loop

    @property
    def name(self) -> str:
        """No two mounts of a session share one."""
        return self._connection.name

    @property
    def extension(self) -> Extension:
        """The one that mounted it."""
        return self._connection.mount.extension

    @property
    def reachable(self) -> bool:
        """Whether it answered when it was last asked for its operations."""
        return self._connection.reachable

    @property
    def operations(self) -> list[OperationInfo]:
        """As last heard, by name, without those that `only` leaves out or that are hidden."""
        tools = self._connection.tools
        return [_describe(tool.offer, tool) for tool in tools if tool.exposure != "hidden"]

    @property
    def manifest(self) -> Json | None:
        """The last that it gave, with every operation in it."""
        return self._connection.manifest

    def refresh(self, grace: float = 0) -> Awaitable[None]:
        """Ask for its operations again. It waits a second and `grace` at most, and never raises."""
        return submit(self._connection.refresh(grace), self._loop)

    def activate(self, *operations: OperationInfo) -> Awaitable[None]:
        """Add these to the active tools. `ctx.set_active_tools` takes them out again."""
        labels = [each.label for each in operations]
        return submit(self._mounts.activate(self._connection, labels), self._loop)

    def invoke(self, name: str, input: object = None, **options: Any) -> Awaitable[Any]:
        """A client's `invoke`, with the mount's token and principal. No guard here judges it."""
        options.setdefault("principal", self._connection.mount.options.get("principal"))
        return submit(self._connection.client.invoke(name, input, **options), self._loop)


def _describe(offer: Offer, tool: MountedTool | None) -> OperationInfo:
    about = offer.descriptor
    return OperationInfo(
        name=about.name,
        version=about.version,
        label=offer.label,
        effect=about.effect,
        idempotency=about.idempotency,
        permissions=about.permissions,
        unavailable=(tool or offer).unavailable,
        tool=tool.name if tool and not tool.left_out else None,
        permitted=tool is not None and about.needs.issubset(tool.permissions),
        core=tool is not None and tool.core,
        _offer=offer,
    )
