"""HTTP for the adapters: one connection pool for each event loop, which closes with the loop."""

from __future__ import annotations

import asyncio
import atexit
import io
import math
import os
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress

import aiohttp
from yarl import URL

from pillion.models.failures import LOCAL, ProviderError

_pools: dict[
    asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]
] = {}


async def post(url: URL, headers: Mapping[str, str], body: bytes) -> aiohttp.ClientResponse:
    session = await _session()
    # aiohttp warns of a large body unless it may send it in pieces.
    data = body if len(body) < 2**20 else io.BytesIO(body)
    try:
        # A redirect would take the key, and the transcript, to wherever it points.
        return await session.post(
            url, headers=headers, data=data, proxy=_proxy(url), allow_redirects=False
        )
    except aiohttp.InvalidURL:  # Its text is the URL, password and all.
        hint = "Check the proxy variables. Special characters in a password must be %-encoded."
        raise ProviderError(LOCAL, "a URL is not valid", hint=hint) from None
    except aiohttp.ClientHttpProxyError as error:
        hint = "Check the proxy variables."
        raise ProviderError(
            f"HTTP {error.status} from the proxy", error.message, hint=hint
        ) from None
    except aiohttp.ClientSSLError as error:
        hint = "Check the base URL, the proxy variables and SSL_CERT_FILE."
        raise ProviderError(LOCAL, str(error), hint=hint) from None
    except (aiohttp.ClientError, OSError) as error:
        # A response error's text has the URL, whose query may hold a key.
        detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        raise ProviderError(
            f"Connection error with {url.host_port_subcomponent}",
            detail or type(error).__name__,
            hint="Check the base URL, and that the server is up.",
        ) from None


async def read(response: aiohttp.ClientResponse) -> bytes:
    """The next chunk, which is empty at the end."""
    try:
        return await response.content.readany()
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        raise ProviderError("The connection closed before the reply was complete") from None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks us to wait."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    from email.utils import mktime_tz, parsedate_tz

    with suppress(KeyError, ValueError, OverflowError):
        if date := parsedate_tz(headers["retry-after"]):
            return max(mktime_tz(date) - time.time(), 0)
    return None


def _proxy(url: URL) -> str | None:
    # aiohttp's `trust_env` takes two trips to a thread for each request, and reads ~/.netrc.
    proxy = _variable(f"{url.scheme}_proxy") or _variable("all_proxy")
    if not proxy:
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    if proxy_bypass_environment(f"{url.host}:{url.port}", {"no": _variable("no_proxy")}):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        hint = f"Name one in {url.scheme.upper()}_PROXY, or add {url.host} to NO_PROXY."
        raise ProviderError(LOCAL, "only HTTP proxies are supported", hint=hint)
    return proxy


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


async def _session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if pool := _pools.get(loop):
        return pool[0]
    for other in list(_pools):
        if other.is_closed():
            _close(other)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
        max_field_size=2**16,  # Gateways send cookies and policies of more than the usual 8 KiB.
    )
    keeper = _keep(loop, session)
    _pools[loop] = (session, keeper)
    await anext(keeper)
    return session


async def _keep(
    loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession
) -> AsyncGenerator[None, None]:
    # A loop that shuts down closes its suspended generators. It gives no other notice.
    try:
        yield
    finally:
        _pools.pop(loop, None)
        await session.close()


def _close(loop: asyncio.AbstractEventLoop) -> None:
    """Close the pool of a loop that was run by hand, and never shut down."""
    if (pool := _pools.pop(loop, None)) is None:
        return
    closing = pool[1].aclose()
    if loop.is_closed():
        with suppress(StopIteration, RuntimeError):
            closing.send(None)  # With no loop there is nothing to wait for.
    elif loop.is_running():
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(asyncio.wait_for(closing, 1), loop).result(1)
    else:
        loop.run_until_complete(closing)


@atexit.register
def _close_all() -> None:
    for loop in list(_pools):
        _close(loop)
