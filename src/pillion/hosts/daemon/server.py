"""The routes of Vehicle's wire."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import os
import time
from collections.abc import AsyncIterator

from aiohttp import web
from pydantic_core import to_json

from pillion.abort import Signal
from pillion.errors import Failure, UsageError
from pillion.hosts.daemon import requests
from pillion.hosts.daemon.access import Access, Grant
from pillion.hosts.daemon.connections import KEEP_ALIVE, SLOWEST, Connections, Peer, Reply, Response
from pillion.hosts.daemon.daemon import Daemon, without_own_secrets
from pillion.hosts.daemon.requests import BadRequest
from pillion.hosts.daemon.streams import Outbox, Push, event, stream
from pillion.hosts.daemon.wording import NO_INPUT, STATUS, describe
from pillion.operations import marks, wire
from pillion.operations.descriptor import Json
from pillion.operations.invocation import Invocation
from pillion.operations.race import one_pass

MAX_OFFER = 16 * 1024
MAX_ESCAPES = 8 * 1024 * 1024
"""Limits count compact JSON, but a client may send each non-ASCII character at thrice the size."""

_ROUTES = {f"/vehicle/{route}": route for route in requests.BODIES}
_INTERNAL = Failure(
    "internal", "The daemon failed.", category="internal", details={"outcome": "unknown"}
)
_WITH_INPUT = ("invoke", "jobs/submit", "jobs/steer")

log = logging.getLogger("pillion")


class Server:
    def __init__(self, daemon: Daemon, access: Access) -> None:
        self._daemon, self._access = daemon, access
        self._connections = Connections(self._handle)
        self._push = Push()

    @contextlib.asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[int]:
        """Gives the port, which is a free one if `port` is 0."""
        loop = asyncio.get_running_loop()
        try:
            listener = await loop.create_server(self._connections, host, port, backlog=1024)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            advice = "Choose another --port or --host."
            raise UsageError(f"Cannot listen on {host}:{port}: {reason}. {advice}") from None
        self._daemon.registry.events.relay = self._relay
        sweeping = asyncio.create_task(self._connections.sweep())
        try:
            yield listener.sockets[0].getsockname()[1]
        finally:
            listener.close()
            sweeping.cancel()
            await self._push.close()
            self._connections.pre_shutdown()
            await self._connections.shutdown(1)

    def _relay(self, topic: str, payload: bytes) -> None:
        self._push.publish(topic, without_own_secrets(payload))

    async def _handle(self, request: web.BaseRequest) -> Response:
        peer = self._connections.peers.get(request.protocol)
        if peer is None:  # it went before we came to it
            return web.Response(status=400)
        peer.due = math.inf
        try:
            response = await self._route(request, peer)
        except BadRequest as error:
            response = _reply({"error": str(error)}, error.status)
        except Failure as failure:
            response = _reply({"error": wire.failure_to_wire(failure)}, STATUS[failure.category])
        except Exception as error:
            if not isinstance(error, ConnectionError):
                log.exception("A request to %s failed", ascii(request.path))
            response = _reply({"error": wire.failure_to_wire(_INTERNAL)}, 500)
        size = response.size if type(response) is Reply else 0
        peer.stop, peer.due = None, time.monotonic() + KEEP_ALIVE + size / SLOWEST
        return response

    async def _route(self, request: web.BaseRequest, peer: Peer) -> Response:
        headers, path = request.headers, request.rel_url.raw_path
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            token = request.query.get("token", "") if path == "/push" else ""
        if not (identity := self._access.identify(token)):
            raise BadRequest("unauthorized", 401)
        if not self._access.welcomes(headers.get("Host", ""), headers.get("Origin")):
            raise BadRequest("forbidden host or origin", 403)
        if request.method == "GET":
            return await self._get(request, path)
        if request.method != "POST" or (route := _ROUTES.get(path)) is None:
            raise BadRequest("not found", 404)
        limit = MAX_OFFER
        if route in _WITH_INPUT:
            largest = self._daemon.largest_request
            limit = largest + min(2 * largest, MAX_ESCAPES) + requests.MAX_ENVELOPE
        body = await self._connections.read(request, limit)
        # Requests that came together take each stage together, so that its code stays in the CPU's
        # caches. Every route makes the same passes, or a cancel could overtake its call.
        await one_pass()
        fields = requests.parse(route, body)
        del body  # it may be large, and the call long
        await one_pass()
        if route != "invoke":
            return await self._post(route, fields, peer, *identity)
        call = _invocation(fields, fields.pop("deadline_ms", None), *identity)
        if "text/event-stream" in headers.get("Accept", ""):
            outbox = Outbox()
            return await stream(request, peer, outbox, self._events(call, outbox, peer.watch()))
        operation = self._daemon.registry.find(call.name, call.version)
        # A write goes on without its caller, who may come back with the key.
        stop = peer.watch() if operation and not operation.descriptor.writes else Signal()
        try:
            output = await self._daemon.invoke(call, stop)
        except Failure as failure:
            return _failed(failure, call)
        return _answer(b'{"output":', output, call)

    async def _get(self, request: web.BaseRequest, path: str) -> Response:
        if path == "/push":
            return await self._push.serve(request)
        if path == "/vehicle/manifest":
            self._daemon.touch()
            return _reply(self._daemon.manifest())
        if path in ("/openapi.json", "/vehicle/openapi.json"):
            from pillion.hosts.daemon.openapi import document

            return _reply(document(self._daemon.manifest()))
        raise BadRequest("not found", 404)

    async def _post(
        self, route: str, fields: Json, peer: Peer, caller: str, grant: Grant
    ) -> Response:
        daemon, jobs = self._daemon, self._daemon.registry.jobs
        daemon.touch()
        match route:
            case "negotiate":
                return _reply({"agreement": wire.agree(wire.protocol(wire.KEYED_DEDUP), fields)})
            case "jobs/submit":
                return await self._submit(fields, peer, caller, grant)
            case "jobs/poll":
                return _reply(await jobs.poll(fields["job_id"], caller))
            case "jobs/tail":
                return _reply(await jobs.tail(fields["job_id"], fields.get("cursor") or 0, caller))
            case "jobs/steer":
                await jobs.steer(fields["job_id"], fields["input"], caller)
            case "jobs/cancel":
                await jobs.cancel(fields["job_id"], caller)
            case "cancel":
                daemon.cancel(caller, fields["operation_id"], fields.get("caller_session_id"))
        return web.Response(status=204)

    async def _submit(self, fields: Json, peer: Peer, caller: str, grant: Grant) -> Response:
        notify, asked = fields.pop("notify_mode", None), fields.pop("wake_budget", None)
        budget = asked and (asked["max_count"], asked["max_bytes"])
        call = _invocation(fields, fields.pop("max_lifetime_ms", None), caller, grant)
        call.signal = peer.watch()  # once it is a job, it no longer heeds this
        try:
            self._daemon.prepare(call)
            job_id = await self._daemon.registry.jobs.submit(call, notify or "transition", budget)
        except Failure as failure:
            return _failed(failure, call)
        return _reply({"jobId": job_id})

    async def _events(self, call: Invocation, outbox: Outbox, stop: Signal) -> bytes:
        """Progress goes to `outbox`. Returns the last event."""
        call.on_progress = lambda value: outbox.put(event(b"progress", to_json(value), call))
        try:
            return event(b"result", b'{"output":%b}' % await self._daemon.invoke(call, stop), call)
        except Failure as failure:
            return event(b"error", to_json(describe(failure, call)), call)
        except Exception:
            log.exception("A call of %s failed", ascii(call.name))
            return event(b"error", to_json(wire.failure_to_wire(_INTERNAL)), call)


def _invocation(fields: Json, milliseconds: float | None, caller: str, grant: Grant) -> Invocation:
    fields.setdefault("input", NO_INPUT)
    call = Invocation(**fields)
    call.caller, call.permissions = caller, grant.limit(call.permissions or ())
    call.operation_id = call.operation_id or wire.new_id()
    call.timeout = None if milliseconds is None else milliseconds / 1000
    return call


def _failed(failure: Failure, call: Invocation) -> Response:
    return _answer(b'{"error":', to_json(describe(failure, call)), call, STATUS[failure.category])


def _answer(head: bytes, data: bytes, call: Invocation, status: int = 200) -> Response:
    secrets = marks.secrets_in(data, call)
    listed = b',"secrets":%b' % to_json(secrets) if secrets else b""
    tail = b',"operationId":%b%b}' % (to_json(call.operation_id), listed)
    return Reply(head, data, tail, status=status)


def _reply(data: object, status: int = 200) -> Response:
    return Reply(to_json(data, inf_nan_mode="null"), status=status)
