"""The request and the event stream that the three built-in APIs share."""

from __future__ import annotations

import os
import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol
from urllib.parse import urlsplit

from pillion.errors import UsageError
from pillion.models.adapter import Adapter
from pillion.models.call import Call
from pillion.models.encoder import Encoder
from pillion.models.encoding import Json, decode, encode
from pillion.models.failures import ProviderError, cut_short, explain_body, reported
from pillion.models.history import Turn
from pillion.models.protocol import Request, ToolSpec
from pillion.models.reply import Reply
from pillion.models.sse import EventParser

if TYPE_CHECKING:
    from aiohttp import ClientResponse
    from yarl import URL

MAX_ERROR_BODY = 64 * 1024
# Keep-alives hold off the idle timeout, but only this many times over.
PATIENCE = 6
# The wait for the end of a response after its last event. It lets the connection be reused.
LINGER = 0.1

Force = Literal["tool", "schema", "never"]

# Servers that have answered as llama.cpp, which takes `tool_choice` but does not enforce it.
_llama_servers: set[str] = set()


class Decoder(Protocol):
    def feed(self, event: Json) -> bool | None:
        """Apply an event to the reply. True if it is the stream's last."""


@dataclass(slots=True)
class Prompt:
    """What an API lays out as a request."""

    request: Request
    system: str
    items: list[bytes]
    """The transcript, already encoded. It goes under `Http.items_field`."""
    tools: list[ToolSpec]
    llama: bool
    """Whether the server is llama.cpp."""
    force_tool: str | None = None
    force_schema: ToolSpec | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Http(Adapter):
    home: ClassVar[tuple[str, str, str]]
    """The API's own provider, base URL and key variable."""
    path: ClassVar[str]
    items_field: ClassVar[str] = "messages"
    llama_force: ClassVar[Force] = "schema"

    base_url: str = ""
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    compat: Mapping[str, Any] = field(default_factory=dict)
    """How the server departs from the API, in the names of Pi's `models.json`."""
    force: Force | None = None
    """How a call is forced: by `tool_choice`, by a JSON schema for the text, or not at all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        provider, base_url, variable = self.home
        settle = partial(object.__setattr__, self)
        settle("provider", self.provider or provider)
        settle("base_url", self.base_url.strip() or base_url)
        if not _is_http(self.base_url):
            raise UsageError(f"The base URL of {self.provider} must be like https://host/v1.")
        if self.force not in (None, "tool", "schema", "never"):
            raise UsageError('Set force to "tool", "schema" or "never".')
        # The usual key goes only to the usual server.
        if self.api_key is None and self.base_url.rstrip("/") == base_url:
            settle("api_key", os.environ.get(variable, "").strip())
            if not self.api_key:
                raise UsageError(f"No API key for {provider}. Set {variable}, or pass api_key.")

    @abstractmethod
    def _items(self, turn: Turn) -> list[Json]: ...

    @abstractmethod
    def _body(self, prompt: Prompt) -> Json:
        """All but the transcript, which it may still change in `prompt.items`."""

    @abstractmethod
    def _decoder(self, reply: Reply) -> Decoder: ...

    def _auth(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._reader, self._items)

    @cached_property
    def _url(self) -> URL:
        from yarl import URL

        base = URL(self.base_url)
        return base.with_path(base.path.rstrip("/") + self.path, keep_query=True)

    async def _attempt(self, call: Call) -> AsyncGenerator[None, None]:
        from pillion.models import transport

        reply, parser = call.reply, EventParser()
        response = await self._open(call)
        try:
            decoder = self._decoder(reply)
            reply.begin()
            yield
            head: bytes | None = b""  # All that came, until it proves to be an event stream.
            size, grew = reply.size, time.monotonic()
            while True:
                chunk = await self._wait(call, partial(transport.read, response))
                events = parser.feed(chunk)
                if head is not None:
                    head = None if events else (head + chunk)[:MAX_ERROR_BODY]
                for data in events:
                    if await self._apply(call, decoder, data, torn=not chunk):
                        if not response.content.is_eof():
                            with suppress(TimeoutError, ProviderError):
                                await call.wait(partial(transport.read, response), LINGER)
                        return
                    if reply.deltas:
                        yield
                if not chunk:
                    if head and response.content_type != "text/event-stream":
                        raise self._not_a_stream(head)
                    return
                if reply.size != size:
                    size, grew = reply.size, time.monotonic()
                elif self.idle_timeout and time.monotonic() - grew > self.idle_timeout * PATIENCE:
                    raise self._timed_out()
        finally:
            # A response that was read to its end has already gone back to the pool.
            response.close()

    async def _apply(self, call: Call, decoder: Decoder, data: bytes, *, torn: bool) -> bool | None:
        try:
            if data == b"[DONE]":
                return decoder.feed({"done": True}) or True
            event = decode(data)
            if call.request.on_provider_stream_event:
                await call.hook("on_provider_stream_event", decode(data))
            if event.get("error") or "error" in (event.get("type"), event.get("object")):
                raise reported(event)
            return decoder.feed(event)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if torn:
                raise cut_short() from None
            summary = f"The provider sent an event that does not fit {self.api}"
            raise ProviderError(summary, data[:MAX_ERROR_BODY].decode(errors="replace")) from None

    async def _open(self, call: Call) -> ClientResponse:
        """Send the request, and once more if the server needs a call forced in another way."""
        llama = self.base_url in _llama_servers
        try:
            response = await self._send(call, self._force(llama), llama)
        except ProviderError as error:
            if call.request.force_tool and "tool_choice" in error.detail:
                return await self._send(call, "never", llama)
            raise
        if llama == (response.headers.get("server") == "llama.cpp"):
            return response
        sent = self._encode(call, self._force(llama), llama)
        llama = not llama
        (_llama_servers.add if llama else _llama_servers.discard)(self.base_url)
        if self._encode(call, self._force(llama), llama) == sent:
            return response
        response.close()
        return await self._send(call, self._force(llama), llama)

    def _force(self, llama: bool) -> Force:
        return self.force or (self.llama_force if llama else "tool")

    async def _send(self, call: Call, force: Force, llama: bool) -> ClientResponse:
        from pillion.models import transport

        headers = await self._headers(call)
        body = self._encode(call, force, llama)
        if call.request.on_payload:
            payload = decode(body)
            replaced = await call.hook("on_payload", payload)
            body = encode(payload if replaced is None else replaced)
        response = await self._wait(call, partial(transport.post, self._url, headers, body))
        try:
            if call.request.on_response:
                received = {name.lower(): value for name, value in response.headers.items()}
                await call.hook("on_response", response.status, received)
            if response.status >= 300:
                raise await self._refusal(call, response)
        except BaseException:
            response.close()
            raise
        return response

    def _encode(self, call: Call, force: Force, llama: bool) -> bytes:
        request = call.request
        system, items = self._encoder.encode(request.messages)
        prompt = Prompt(request, system, items, list(request.tools), llama)
        tool = next((tool for tool in request.tools if tool.name == request.force_tool), None)
        call.reply.text_calls = None
        if tool and force == "tool":
            prompt.force_tool = tool.name
        elif tool and force == "schema":
            # The grammar only holds the model to the shape. The prompt tells it the meaning.
            schema = encode(tool.parameters).decode()
            prompt.system = f"{system}\n\n{tool.description}\nAnswer in JSON: {schema}".lstrip()
            prompt.tools, prompt.force_schema, call.reply.text_calls = [], tool, tool.name
        fields = {"model": self.id, "stream": True, **self._body(prompt), **self.extra_body}
        start = encode(fields)[:-1]
        return b'%b,"%b":[%b]}' % (start, self.items_field.encode(), b",".join(prompt.items))

    async def _headers(self, call: Call) -> dict[str, str]:
        key = await call.reveal(call.request.api_key or self.api_key or "")
        usual = {"content-type": "application/json", "user-agent": "pillion", **self._auth(key)}
        return usual | await self._extra_headers(call)

    async def _refusal(self, call: Call, response: ClientResponse) -> ProviderError:
        from pillion.models import transport

        body = bytearray()

        async def read() -> None:
            while len(body) < MAX_ERROR_BODY and (chunk := await transport.read(response)):
                body.extend(chunk)

        # The status is worth reporting even if the body never comes.
        with suppress(TimeoutError, ProviderError):
            await call.wait(read, min(self.idle_timeout or 10, 10))
        status, detail = response.status, explain_body(bytes(body[:MAX_ERROR_BODY]))
        if status < 400:
            detail = f"a redirect to {response.headers.get('location', '').partition('?')[0]}"
        return self._refused(status, detail, transport.retry_after(response.headers))

    def _not_a_stream(self, body: bytes) -> ProviderError:
        return ProviderError(
            f"The answer from {self.provider} is not an event stream",
            explain_body(body),
            hint=f"Check that the base URL serves {self.api}.",
        )


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
