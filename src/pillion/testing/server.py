"""The scripted model, served on loopback as Chat Completions."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from pillion.testing.script import Reply, Turn, improvise, reply_of

Json = dict[str, Any]

_USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
_FINISH = {"stop": "stop", "length": "length", "toolUse": "tool_calls"}


class ModelServer:
    """Each request takes one turn. With none left, the model improvises."""

    def __init__(self, *turns: Turn) -> None:
        self.requests: list[Json] = []
        """Each request's body, recorded before its reply starts."""
        self._turns = deque(map(reply_of, turns))
        self._paused = self._closed = False
        self._changed = threading.Condition()
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}/v1"
        self._thread = threading.Thread(target=self._serve, name="scripted model", daemon=True)
        self._thread.start()

    def add(self, *turns: Turn, first: bool = False) -> None:
        """Script more turns, after those that are waiting or, if `first`, ahead of them."""
        replies = [reply_of(turn) for turn in turns]
        with self._changed:
            self._turns = deque([*replies, *self._turns] if first else [*self._turns, *replies])
            self._changed.notify_all()

    def pause(self, paused: bool = True) -> None:
        """While paused, a request with no turn left waits for `add` and does not improvise."""
        with self._changed:
            self._paused = paused
            self._changed.notify_all()

    @property
    def provider(self) -> Json:
        """An entry for `providers` in a `models.json`. Its one model is called `scripted`."""
        model = {"id": "scripted", "input": ["text", "image"], "contextWindow": 1_000_000}
        return {
            "baseUrl": self.url,
            "apiKey": "none",
            "api": "openai-completions",
            "models": [model],
        }

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.pause(False)
            with socket.create_connection(("127.0.0.1", self._server.server_address[1])):
                self._thread.join()  # the connection wakes it
            self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self) -> None:
        while True:
            self._server.handle_request()
            if self._closed:
                return

    def _reply_to(self, body: Json) -> Reply:
        with self._changed:
            self.requests.append(body)
            self._changed.wait_for(lambda: self._turns or not self._paused)
            if self._turns:
                return self._turns.popleft()
        said = [m for m in body["messages"] if m.get("role") not in ("system", "developer")]
        results = [*itertools.takewhile(lambda m: m.get("role") == "tool", reversed(said))]
        return improvise(_text(said[-1]) if said else "", [_text(m) for m in reversed(results)])


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, model: ModelServer) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a client may stop in mid-stream
            super().handle()

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.partition("?")[0] != "/v1/chat/completions":
            return self._fail(404, "The scripted model serves only /v1/chat/completions.")
        try:
            body = json.loads(raw)
        except ValueError:
            body = None
        if not isinstance(body, dict) or not isinstance(body.get("messages"), list):
            return self._fail(400, "The body must be a JSON object with a list of messages.")
        reply = self.server.model._reply_to(body)
        head = {"id": os.urandom(8).hex(), "created": int(time.time()), "model": body.get("model")}
        if body.get("stream") and not reply.failure:
            return self._stream(reply, head | {"object": "chat.completion.chunk"})
        time.sleep(reply.delay)
        if reply.failure:
            return self._fail(*reply.failure, reply.headers)
        choice = {"index": 0, "message": _message(reply), "finish_reason": _FINISH[reply.stop]}
        whole = head | {"object": "chat.completion", "choices": [choice], "usage": _USAGE}
        return self._send(200, whole, reply.headers)

    def _stream(self, reply: Reply, head: Json) -> None:
        def event(data: str) -> bytes:
            line = f"data: {data}\n\n".encode()
            return b"%x\r\n%b\r\n" % (len(line), line)

        def chunk(delta: Json, finish: str | None = None, **extra: Json) -> bytes:
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return event(json.dumps(head | {"choices": [choice]} | extra))

        usual = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        self._begin(200, {**usual, **reply.headers})
        self.wfile.write(chunk({"role": "assistant"}))
        for delta in _deltas(reply):
            if reply.delay:
                time.sleep(reply.delay)
            self.wfile.write(chunk(delta))
        last = chunk({}, _FINISH[reply.stop], usage=_USAGE)
        self.wfile.write(last + event("[DONE]") + b"0\r\n\r\n")

    def _fail(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        self._send(status, {"error": {"message": message, "type": "scripted"}}, headers or {})

    def _send(self, status: int, value: Json, headers: Mapping[str, str]) -> None:
        data = json.dumps(value).encode()
        usual = {"Content-Type": "application/json", "Content-Length": str(len(data))}
        self._begin(status, {**usual, **headers})
        self.wfile.write(data)

    def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _text(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


def _message(reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": call.id or f"call_{os.urandom(8).hex()}",
                "type": "function",
                "function": {"name": call.name, "arguments": call.text},
            }
            for call in reply.calls
        ]
    return message


def _deltas(reply: Reply) -> Iterator[Json]:
    yield from ({"reasoning_content": piece} for piece in reply.pieces(reply.thinking))
    yield from ({"content": piece} for piece in reply.pieces(reply.text))
    for index, call in enumerate(_message(reply).get("tool_calls", ())):
        function = call["function"]
        yield {"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]}
        for piece in reply.pieces(function["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
