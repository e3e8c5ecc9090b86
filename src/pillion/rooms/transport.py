"""Requests and sockets to one Hub. aiohttp is imported by the first of them, and no sooner."""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import ValidationError

from pillion.errors import Failure, UsageError
from pillion.presentation.text import clean, clip
from pillion.rooms.local import LocalHub
from pillion.rooms.protocol import ERRORS, REQUEST_BYTES, VERSION, Shape, failure
from pillion.rooms.saved import Saved, state_directory

if TYPE_CHECKING:
    import aiohttp

S = TypeVar("S", bound=Shape)
Headers = Mapping[str, str]

TIMEOUT = 15.0
RETRY_DELAYS: tuple[float, ...] = (0.3, 1, 3)
ANSWER_BYTES = 32 * 2**20
LOCAL = "local"


class Transport:
    def __init__(self, hub: str | None, token: str | None, home: Path | None) -> None:
        named = (hub or os.environ.get("TANDRY_HUB") or "").strip()
        self.hub = _base_url(named) if named else LOCAL
        self.local = None if named else LocalHub()
        self.home = home or state_directory()
        self.credentials = Saved(self.home, self.hub, "credentials.json")
        # The variable's token is for the variable's Hub, and is shown to no other.
        ambient = os.environ.get("TANDRY_HUB", "").strip()
        if token is None and not (ambient and _base_url(ambient) != self.hub):
            token = os.environ.get("TANDRY_TOKEN")
        self.given_token = (token or "").strip() or None
        self._session: aiohttp.ClientSession | None = None
        self._additions: bool | None = None

    def token(self) -> str | None:
        saved = None if self.given_token else self.credentials.read()
        return self.given_token or (saved and str(saved.get("token") or "")) or None

    async def has_additions(self) -> bool:
        """Whether the Hub has Pillion's additions. It is asked again after any outage."""
        if self._additions is None:
            try:
                await self.call("about", {})
                self._additions = True
            except Failure as error:
                if error.code != "invalid_input":
                    raise
                self._additions = False
        return self._additions

    async def call(
        self,
        name: str,
        fields: dict[str, Any],
        headers: Headers | None = None,
        *,
        retry: bool = True,
    ) -> dict[str, Any]:
        """Run an operation. Fields that are None are left out."""
        headers = {**(headers or {}), "Content-Type": "application/json"}
        given = {key: value for key, value in fields.items() if value is not None}
        try:
            body = json.dumps(given, ensure_ascii=False, separators=(",", ":")).encode()
        except UnicodeEncodeError:
            raise failure("invalid_input", "The text has half of a surrogate pair.") from None
        if len(body) > REQUEST_BYTES:
            recovery = "Shorten it, or send a reference to a file."
            raise failure("limit_reached", "The request is over 256 KiB.", recovery=recovery)
        for delay in RETRY_DELAYS if retry else ():
            try:
                return await self._post(name, body, headers)
            except Failure as error:
                if not error.retryable:
                    raise
            await asyncio.sleep(delay)
        return await self._post(name, body, headers)

    async def _post(self, name: str, body: bytes, headers: Headers) -> dict[str, Any]:
        import aiohttp

        url, options = await self._prepare(name, headers)
        try:
            # A redirect would take the token to wherever it points.
            request = self._pool().post(url, data=body, allow_redirects=False, **options)
            async with asyncio.timeout(TIMEOUT), request as response:
                return self._result(response.status, await _read(response), options["headers"])
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from None

    async def connect(self, name: str, headers: Headers) -> aiohttp.ClientWebSocketResponse:
        """Open a WebSocket, or raise the Hub's refusal."""
        import aiohttp

        url, options = await self._prepare(name, headers)
        try:
            async with asyncio.timeout(TIMEOUT):
                closing = aiohttp.ClientWSTimeout(ws_close=2)
                return await self._pool().ws_connect(
                    url, timeout=closing, headers=options["headers"], proxy=options["proxy"]
                )
        except _Refused as refused:
            self._result(refused.status, refused.body, options["headers"])
            raise self._malformed(refused.status) from None
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from None

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def _prepare(self, name: str, headers: Headers) -> tuple[str, dict[str, Any]]:
        token: str | None
        if self.local is None:
            base, token = self.hub, self.token()
        elif self.given_token:
            recovery = "Set TANDRY_HUB to the Hub that issued it, or unset TANDRY_TOKEN."
            raise failure("not_logged_in", "There is a token but no Hub.", recovery=recovery)
        else:
            base, token = await self.local.address()
        sent = {**headers, "Tandry-Protocol": str(VERSION)}
        if not name.startswith("login_"):
            if not token or not re.fullmatch("[!-~]+", token):
                raise failure("not_logged_in", f"This device is not logged in to {base}.")
            sent["Authorization"] = f"Bearer {token}"
        proxy = None if self.local else _proxy(base)
        return f"{base}/v1/{name}", {"headers": sent, "proxy": proxy}

    def _pool(self) -> aiohttp.ClientSession:
        import aiohttp

        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            middlewares=[_keep_refusal],
        )
        return self._session

    def _result(self, status: int, body: bytes, sent: Headers) -> dict[str, Any]:
        try:
            answer = json.loads(body)
        except (ValueError, RecursionError):
            answer = None
        match answer:
            case {"ok": True, "result": dict(result)} if status == 200:
                return result
            case {"ok": False, "error": {"code": str(code), "message": str(text)} as error}:
                if code not in ERRORS:
                    code, text = "unavailable", f"{code}: {text}"
                refusal = failure(code, clip(clean(text), 500))
                refusal.retryable = status >= 500
                if isinstance(data := error.get("data"), dict):
                    refusal.details = data
                    if isinstance(wait := data.get("retryAfterSeconds"), int | float):
                        refusal.retry_after = wait
                if code == "not_logged_in":
                    self._forget(sent.get("Authorization"), refusal)
                raise refusal
        raise self._malformed(status)

    def _forget(self, authorization: str | None, refusal: Failure) -> None:
        if self.local:  # it has restarted, with a new token
            self.local.forget()
            refusal.retryable = True
        elif self.given_token:
            refusal.recovery = "Get a new token from `pillion hub token`, for TANDRY_TOKEN."
        elif authorization == f"Bearer {self.token()}":  # and not one saved since
            self.credentials.write(None)

    def _malformed(self, status: int) -> Failure:
        message = f"The answer from {self.hub} (HTTP {status}) is not a Hub's."
        error = failure("unavailable", message, recovery="Check TANDRY_HUB, and any proxy.")
        error.retryable = status >= 500
        return error

    def _unreachable(self, error: Exception) -> Failure:
        self._additions = None
        if self.local:
            self.local.forget()
        where = "the local Hub" if self.local else f"the Hub at {self.hub}"
        cause = "it did not answer in time" if isinstance(error, TimeoutError) else _cause(error)
        return failure("unavailable", f"Cannot reach {where}: {cause}.")


def parse(shape: type[S], result: object) -> S:
    try:
        return shape.model_validate(result)
    except ValidationError:
        raise failure("unavailable", f"The Hub's answer is not a valid {shape.__name__}.") from None


class _Refused(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        self.status, self.body = status, body


async def _keep_refusal(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    # aiohttp would follow a redirected upgrade, and drop the body of a refused one.
    response = await handler(request)
    if request.method == "GET" and response.status != 101:
        async with response:
            raise _Refused(response.status, await _read(response))
    return response


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        if len(body) > ANSWER_BYTES:
            return b""  # which is no Hub's answer
    return bytes(body)


def _cause(error: Exception) -> str:
    import aiohttp

    if isinstance(error, aiohttp.ClientResponseError):  # its text has a proxy's password
        return f"HTTP {error.status}"
    return clip(clean(str(error)), 300).rstrip(".") or type(error).__name__


def _base_url(hub: str) -> str:
    with contextlib.suppress(ValueError):
        url = urlsplit(re.sub("^ws", "http", hub, flags=re.I))
        web = url.scheme in ("http", "https") and url.hostname and url.port != 0
        if web and not (url.username or url.query or url.fragment):
            return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"
    raise UsageError("The Hub's address is not a plain URL. Set TANDRY_HUB to https://HOST[:PORT].")


def _proxy(base: str) -> str | None:
    url = urlsplit(base)
    with contextlib.suppress(ValueError):
        if url.hostname == "localhost" or ipaddress.ip_address(url.hostname or "").is_loopback:
            return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
