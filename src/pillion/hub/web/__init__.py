"""The Hub's website. Its pages call the Hub's own operations, which hold the rules."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import web

    from pillion.hub.server import Hub


def attach(app: web.Application, hub: Hub) -> None:
    """Add the website's routes to a Hub that is about to start."""
    from pillion.hub.web import (
        account,
        live,
        messages,
        oidc,
        people,
        rooms,
        routing,
        signing_in,
        visit,
    )

    oidc.check(hub.settings)
    app[visit.HUB] = hub
    live.attach(app)
    for part in (signing_in, oidc, account, people, rooms, messages, live):
        app.add_routes(part.routes)
    app.add_routes(routing.everywhere("GET", "/static/{name}", routing.static))
    app.middlewares.append(routing.unknown_pages)
