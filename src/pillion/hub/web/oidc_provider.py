"""An OpenID Connect provider, through Authlib: discovery, PKCE, and the ID token's checks."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Mapping

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.httpx_client import AsyncOAuth2Client

from pillion.hub.settings import Settings
from pillion.rooms.protocol import failure

log = logging.getLogger("pillion.hub")


class Provider(AsyncOAuth2Mixin[httpx2.Response], AsyncOpenIDMixin):
    client_cls = AsyncOAuth2Client

    def __init__(self, settings: Settings, callback: str) -> None:
        issuer, secret = str(settings.oidc_issuer).rstrip("/"), settings.oidc_client_secret
        super().__init__(
            FrameworkIntegration("hub"),
            client_id=settings.oidc_client_id,
            client_secret=secret.get_secret_value() if secret else None,
            server_metadata_url=f"{issuer}/.well-known/openid-configuration",
            client_kwargs={"scope": "openid", "code_challenge_method": "S256", "timeout": 10},
        )
        self._callback = callback

    async def begin(self) -> tuple[str, dict[str, str]]:
        """Where to send the browser, and the proofs that `finish` needs."""
        with _faults():
            proofs = await self.create_authorization_url(self._callback)
        return proofs.pop("url"), proofs

    async def finish(self, code: str, proofs: Mapping[str, str]) -> str:
        """Who signed in: the issuer and the subject, which unlike an email is never reassigned."""
        with _faults():
            verifier = proofs["code_verifier"]
            token = await self.fetch_access_token(self._callback, code=code, code_verifier=verifier)
            claims = await self.parse_id_token(token, proofs["nonce"])
            if claims is None:
                raise ValueError("the provider sent no ID token")
        return f"{claims['iss']} {claims['sub']}"


@contextlib.contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except (AuthlibBaseError, httpx2.HTTPError, ValueError, RuntimeError) as error:
        log.warning("Single sign-on failed: %r", error)
        recovery = "Start again. If it lasts, the Hub's log has the cause."
        raise failure("forbidden", "Single sign-on failed.", recovery=recovery) from None
