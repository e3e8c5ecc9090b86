"""The remote connector: rooms for hosted chats, as an MCP server behind OAuth."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import web

    from pillion.hub.server import Hub


def attach(app: web.Application, hub: Hub) -> None:
    """Add the connector's routes to a Hub that has its website."""
    from pillion.hub.connector import consent, routing

    app.add_routes([*consent.routes, *routing.routes(hub.settings)])
