"""The Hub's side of the SDK's authorization server, whose handlers hold OAuth's rules."""

from __future__ import annotations

import json
import re
from typing import Any

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    TokenError,
    construct_redirect_uri,
)
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken
from pydantic import AnyUrl
from yarl import URL

from pillion.hub.connector import grants
from pillion.hub.store import Tx
from pillion.hub.web.visit import Visit
from pillion.presentation.text import clean

SCOPE = "tandry"
SCOPES = [SCOPE, "offline_access"]
REGISTRATIONS_PER_HOUR = 60
METADATA_BYTES = 4096
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")

_KEPT = {"client_id", "client_name", "redirect_uris", "grant_types", "scope"}


class Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    """For one request. A token's `subject` is its grant's device."""

    def __init__(self, visit: Visit) -> None:
        self._visit, self._store = visit, visit.store
        self.issuer = str(URL(visit.site))
        self.resource = f"{self.issuer}/mcp"
        self.asked: tuple[Client, AuthorizationParams] | None = None
        """An authorization request that has passed every check, and waits for consent."""

    async def register_client(self, client_info: Client) -> None:
        if not client_info.redirect_uris or not all(map(_is_safe, client_info.redirect_uris)):
            reason = "A redirect URI must be https, or http on loopback, with no user or fragment."
            raise RegistrationError("invalid_redirect_uri", reason)
        # A secret that anyone can get by registering proves nothing, and PKCE does its job.
        client_info.token_endpoint_auth_method = "none"
        client_info.client_secret = client_info.client_secret_expires_at = None
        client_info.scope = " ".join(SCOPES)
        name = " ".join(clean(client_info.client_name or "").split())
        client_info.client_name = name[:60] or "An unnamed app"
        metadata = client_info.model_dump_json(include={*_KEPT, "token_endpoint_auth_method"})
        if len(metadata.encode()) > METADATA_BYTES:
            raise RegistrationError("invalid_client_metadata", "The metadata is over 4 KiB.")
        key = f"registrations from {self._visit.address}"
        await self._visit.hub.throttle(key, REGISTRATIONS_PER_HOUR, 3600)
        await self._store.write(lambda tx: grants.register(tx, client_info.client_id, metadata))

    async def get_client(self, client_id: str) -> Client | None:
        if not client_id.isprintable():
            return None
        sql = "SELECT metadata FROM oauth_clients WHERE id = ?1"
        row = await self._store.read(lambda tx: tx.one(sql, client_id))
        return Client.model_validate_json(row[0]) if row else None

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        if not re.fullmatch("[A-Za-z0-9_-]{43}", params.code_challenge):
            raise AuthorizeError("invalid_request", "code_challenge is not an S256 challenge.")
        if params.scopes and SCOPE not in params.scopes:
            raise AuthorizeError("invalid_scope", f"The scope {SCOPE} is required.")
        if params.resource and params.resource.removesuffix("/") != self.resource:
            raise AuthorizeError("invalid_target", f"The only resource is {self.resource}.")
        self.asked = client, params
        return self.issuer  # never followed: the consent page answers in its place

    async def answer(self, approved: bool) -> str:
        """Where the person's answer to what was `asked` takes them."""
        assert self.asked
        client, params = self.asked
        outcome = {"error": "access_denied"}
        if approved:
            request = params.model_dump(mode="json", exclude={"state"}) | {
                "scopes": [each for each in SCOPES if each in (params.scopes or [SCOPE])],
                "resource": self.resource,
            }
            label = f"Connector for {client.client_name} at {params.redirect_uri.host}"
            grant = (self._visit.me.account, label, client.client_id, json.dumps(request))
            outcome = {"code": await self._visit.write(lambda tx: grants.approve(tx, *grant))}
        return construct_redirect_uri(str(params.redirect_uri), **outcome, state=params.state)

    async def load_authorization_code(
        self, client: Client, authorization_code: str
    ) -> AuthorizationCode | None:
        grant = await self._load(authorization_code, "code")
        return AuthorizationCode(code=authorization_code, **grant) if grant else None

    async def load_refresh_token(self, client: Client, refresh_token: str) -> RefreshToken | None:
        grant = await self._load(refresh_token, "refresh")
        return RefreshToken(token=refresh_token, **grant) if grant else None

    async def load_access_token(self, token: str) -> AccessToken | None:
        grant = await self._load(token, "access")
        return AccessToken(token=token, **grant) if grant else None

    verify_token = load_access_token

    async def _load(self, secret: str, kind: grants.Kind) -> dict[str, Any] | None:
        if (row := await self._store.read(lambda tx: grants.find(tx, secret, kind))) is None:
            return None
        held = {"client_id": row["client"], "subject": row["device"]}
        return {**json.loads(row["request"]), **held, "expires_at": row["expires_at"] // 1000}

    async def exchange_authorization_code(
        self, client: Client, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        code = authorization_code
        return await self._exchange(client, code.code, "code", code.scopes)

    async def exchange_refresh_token(
        self, client: Client, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        return await self._exchange(client, refresh_token.token, "refresh", refresh_token.scopes)

    async def _exchange(
        self, client: Client, secret: str, kind: grants.Kind, scopes: list[str]
    ) -> OAuthToken:
        async def exchange(tx: Tx) -> OAuthToken | None:
            if (device := await grants.spend(tx, secret, kind)) is None:
                return None  # raising would undo the end of a grant whose secret was reused
            tokens = OAuthToken(
                access_token=await grants.issue(tx, device, "access"),
                expires_in=grants.LIFE["access"] // 1000,
                scope=" ".join(scopes),
            )
            if "refresh_token" in client.grant_types:
                tokens.refresh_token = await grants.issue(tx, device, "refresh")
            return tokens

        if tokens := await self._store.write(exchange):
            return tokens
        raise TokenError("invalid_grant", "That was used before, or has ended. Connect again.")

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        await self._store.write(lambda tx: grants.end(tx, str(token.subject)))


def _is_safe(uri: AnyUrl) -> bool:
    private = uri.scheme == "https" or (uri.scheme == "http" and uri.host in LOOPBACK)
    return private and uri.fragment is None and not uri.username and not uri.password
