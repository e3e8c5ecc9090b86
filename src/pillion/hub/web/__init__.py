"""The Hub's website."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import web

    from pillion.hub.server import Hub


def attach(app: web.Application, hub: Hub) -> None:
    """Add the website's routes to a Hub that is about to start."""
