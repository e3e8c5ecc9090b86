"""One HTTP exchange with a daemon, in bounded time and memory."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import aiohttp

from pillion.operations import marks, wire
from pillion.operations.remote.locating import Endpoint, Unsent
from pillion.operations.remote.stream import EventReader

CONNECT_TIMEOUT = 5.0

log = logging.getLogger("pillion")


class Cut(Exception):
    """The request may have arrived, but no answer did. The text says what happened."""


class Garbled(Cut):
    """What came back is not the protocol."""


class Reply(NamedTuple):
    status: int
    data: Any


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=["Accept-Encoding"],
    )


def authorization(endpoint: Endpoint) -> dict[str, str]:
    if not endpoint.alive:
        raise Unsent("it is not running")
    return {"Authorization": f"Bearer {endpoint.token}"}


async def exchange(
    session: aiohttp.ClientSession,
    endpoint: Endpoint,
    route: str,
    body: bytes | None,
    *,
    limit: int,
    timeout: float,
    secrets: set[str],
    on_progress: Callable[[Any], None] | None = None,
) -> Reply:
    """With `on_progress` it asks for a stream, whose last event is given as a plain reply is.
    The secrets that the daemon lists are added to `secrets`."""
    headers = authorization(endpoint) | {
        "Content-Type": "application/json",
        "Accept": "text/event-stream" if on_progress else "application/json",
    }
    method, url = "GET" if body is None else "POST", f"{endpoint.url}/vehicle/{route}"
    try:
        async with (
            asyncio.timeout(timeout),
            session.request(method, url, data=body, headers=headers, allow_redirects=False) as got,
        ):
            if got.status == 200 and got.content_type == "text/event-stream":
                return await _read_events(got.content, limit, on_progress, secrets)
            data = bytearray()
            while chunk := await got.content.readany():
                data += chunk
                if len(data) > limit:
                    raise Garbled(f"its answer is over {limit:,} bytes")
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise Unsent(_reason(error)) from None
    except TimeoutError:
        raise Cut(f"no answer came within {timeout:g} s") from None
    except aiohttp.ClientResponseError:
        raise Garbled("its answer is not HTTP") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        raise Cut("the connection was lost") from None
    try:
        value = wire.loads(bytes(data))
    except ValueError:
        return Reply(got.status, None)  # a proxy's error page, say: the status still tells
    marks.collect(value, secrets)
    return Reply(got.status, value)


async def _read_events(
    stream: aiohttp.StreamReader,
    limit: int,
    on_progress: Callable[[Any], None] | None,
    secrets: set[str],
) -> Reply:
    reader = EventReader(limit, secrets)
    while chunk := await stream.readany():
        try:
            for event, value in reader.feed(chunk):
                if event != "progress":
                    return Reply(200, value) if event == "result" else Reply(500, {"error": value})
                _tell(on_progress, value)
        except ValueError as error:
            raise Garbled(str(error)) from None
        await asyncio.sleep(0)  # a flood must not keep the deadline from firing
    raise Cut("the stream ended early")


def _tell(on_progress: Callable[[Any], None] | None, value: Any) -> None:
    try:
        if on_progress:
            on_progress(value)
    except Exception:
        log.exception("A progress callback failed")


def _reason(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed; check its certificate"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name was not found"
    refused = isinstance(getattr(error, "os_error", None), ConnectionRefusedError)
    return "the connection was refused" if refused else "no connection could be made"
