"""The routes that programs call. No cookie opens them, so any origin may."""

from __future__ import annotations

import asyncio
import importlib
import importlib.util
import logging
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web
from yarl import URL

from pillion.errors import Failure, how_to_install
from pillion.hub.settings import Settings
from pillion.hub.web.visit import Visit, explain
from pillion.rooms.protocol import ERRORS, failure

if TYPE_CHECKING:
    from pillion.hub.connector.endpoints import Endpoints

log = logging.getLogger("pillion.hub")

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
SERVER_METADATA = "/.well-known/oauth-authorization-server"

_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Headers": "Authorization, *",
    "Access-Control-Expose-Headers": "WWW-Authenticate, Retry-After",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def routes(settings: Settings) -> list[web.RouteDef]:
    # Discovery puts the path of a Hub's public URL after the well-known name.
    root = URL(settings.url or "").path.rstrip("/")
    table = {
        "/mcp": ("POST", "mcp"),
        "/oauth/register": ("POST", "register"),
        "/oauth/token": ("POST", "token"),
        "/oauth/revoke": ("POST", "revoke"),
        RESOURCE_METADATA: ("GET", "resource"),
        f"{RESOURCE_METADATA}{root}/mcp": ("GET", "resource"),
        SERVER_METADATA: ("GET", "server"),
        SERVER_METADATA + root: ("GET", "server"),
    }
    return [web.route("*", path, partial(_handle, *entry)) for path, entry in table.items()]


async def endpoints(visit: Visit) -> Endpoints:
    """The SDK takes most of a second to import, so a thread does that, on the first request."""
    if not importlib.util.find_spec("mcp"):
        recovery = how_to_install("mcp")
        raise failure("unavailable", "The connector needs an extra on the Hub.", recovery=recovery)
    module = await asyncio.to_thread(importlib.import_module, f"{__package__}.endpoints")
    loaded: Endpoints = module.Endpoints(visit)
    return loaded


async def _handle(method: str, name: str, request: web.Request) -> web.Response:
    if request.method != method:
        status = 204 if request.method == "OPTIONS" else 405
        return web.Response(status=status, headers=_HEADERS | {"Allow": method})
    try:
        response: web.Response = await getattr(await endpoints(Visit(request)), name)()
    except Failure as error:
        response = _refusal(error)
    except Exception:
        log.exception("A request to the connector failed.")
        response = _refusal(failure("unavailable", "The Hub met a fault. Its log has the cause."))
    response.headers.update(_HEADERS)
    return response


def _refusal(error: Failure) -> web.Response:
    status = ERRORS[error.code].status
    code = "temporarily_unavailable" if status in (429, 503) else "invalid_request"
    wait = {"Retry-After": str(round(error.retry_after))} if error.retry_after else {}
    told = {"error": code, "error_description": explain(error)}
    return web.json_response(told, status=status, headers=wait)
