"""The SDK's handlers, each given one of aiohttp's requests."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.routes import build_resource_metadata_url, validate_issuer_url
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import AnyHttpUrl
from starlette.formparsers import MultiPartException
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pillion.hub.connector.provider import SCOPE, SCOPES, Provider
from pillion.hub.connector.server import server_for
from pillion.hub.web.visit import Visit
from pillion.rooms.protocol import failure


class Endpoints:
    """For one request, so nothing is kept on a node."""

    def __init__(self, visit: Visit) -> None:
        try:
            validate_issuer_url(AnyHttpUrl(visit.site))
            self.provider = Provider(visit)
        except ValueError:
            recovery = "Serve the Hub over TLS, and put that address in PILLION_HUB_URL."
            raise failure("forbidden", "The connector needs HTTPS.", recovery=recovery) from None
        self._visit, self._clients = visit, ClientAuthenticator(self.provider)

    async def resource(self) -> web.Response:
        return web.json_response(
            {
                "resource": self.provider.resource,
                "resource_name": "Pillion Hub",
                "authorization_servers": [self.provider.issuer],
                "scopes_supported": [SCOPE],
                "bearer_methods_supported": ["header"],
            }
        )

    async def server(self) -> web.Response:
        issuer = self.provider.issuer
        return web.json_response(
            {
                "issuer": issuer,
                "authorization_endpoint": f"{issuer}/connect",
                "registration_endpoint": f"{issuer}/oauth/register",
                "token_endpoint": f"{issuer}/oauth/token",
                "revocation_endpoint": f"{issuer}/oauth/revoke",
                "scopes_supported": SCOPES,
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code", "refresh_token"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": ["none"],
                "revocation_endpoint_auth_methods_supported": ["none"],
            }
        )

    async def register(self) -> web.Response:
        handler = RegistrationHandler(self.provider, ClientRegistrationOptions(enabled=True))
        return await self._handle(handler.handle)

    async def token(self) -> web.Response:
        return await self._handle(TokenHandler(self.provider, self._clients).handle)

    async def revoke(self) -> web.Response:
        return await self._handle(RevocationHandler(self.provider, self._clients).handle)

    async def authorize(self) -> str | None:
        """A sound query sets `provider.asked`. Another may give a URL that tells its client why."""
        query = self._visit.request.rel_url.raw_query_string.encode(errors="replace")
        request = Request({"type": "http", "method": "GET", "query_string": query})
        response = await AuthorizationHandler(self.provider).handle(request)
        return response.headers.get("Location")

    async def mcp(self) -> web.Response:
        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            server = server_for(self._visit.hub, scope["user"].access_token.subject)
            manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
            async with manager.run():
                await manager.handle_request(scope, receive, send)

        resource = AnyHttpUrl(self.provider.resource)
        metadata = build_resource_metadata_url(resource)
        guarded = RequireAuthMiddleware(serve, [SCOPE], metadata, scopes_supported=[SCOPE])
        tokens = BearerAuthBackend(self.provider, resource_server_url=resource)
        return await _call(AuthenticationMiddleware(guarded, tokens), self._visit.request)

    async def _handle(self, handler: Callable[[Request], Awaitable[Response]]) -> web.Response:
        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            request = Request(scope, receive)
            try:
                response = await handler(request)
            except MultiPartException:
                raise failure("invalid_input", "The form cannot be read.") from None
            finally:
                await request.close()
            await response(scope, receive, send)

        return await _call(app, self._visit.request)


async def _call(app: ASGIApp, request: web.Request) -> web.Response:
    """Run an ASGI application whose answer is not a stream."""
    unread, response, body = True, web.Response(), bytearray()
    try:
        content = await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise failure("invalid_input", "The request is over 256 KiB.") from None
    except (web.RequestPayloadError, ConnectionError):
        raise failure("invalid_input", "The request did not arrive whole.") from None

    async def receive() -> Message:
        nonlocal unread
        if not unread:
            await asyncio.Future()  # a call runs to its end, even if its client hangs up
        unread = False
        return {"type": "http.request", "body": content}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            response.set_status(message["status"])
            for name, value in message.get("headers", ()):
                response.headers.add(name.decode(), value.decode("latin-1"))
        body.extend(message.get("body", b""))

    scope = {
        "type": "http",
        "method": request.method,
        "path": request.path,
        "query_string": b"",
        "headers": [(name.lower(), value) for name, value in request.raw_headers],
    }
    await app(scope, receive, send)
    response.body = bytes(body)
    return response
