"""The scripted model on the wires of Anthropic Messages and OpenAI Responses."""

import json
import os
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pillion.testing import Call


class Provider(ThreadingHTTPServer):
    """A turn is text, a `Call`, or a function that gives one. With none left, it says "done"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.turns, self.requests = deque(), []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def turn(self, body):
        if not body.get("tools") or "format" in body.get("text", {}):
            return "aside"  # such as a title for the session
        self.requests.append(body)
        turn = self.turns.popleft() if self.turns else "done"
        return turn() if callable(turn) else turn

    @property
    def heard(self):
        """The conversation, as the last request had it."""
        last = self.requests[-1] if self.requests else {}
        return json.dumps(last.get("messages") or last.get("input"))


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        wire = {"/v1/messages": messages, "/v1/responses": responses}.get(self.path.split("?")[0])
        if wire is None:
            return self.send_error(404)
        events = wire(self.server.turn(body), os.urandom(8).hex())
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for kind, data in events:
            line = json.dumps({"type": kind, **data})
            self.wfile.write(f"event: {kind}\ndata: {line}\n\n".encode())
        return None


def messages(turn, id):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": "scripted"}
    if isinstance(turn, Call):
        block = {"type": "tool_use", "id": f"toolu_{id}", "name": turn.name, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": turn.text}, "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta, stop = {"type": "text_delta", "text": turn}, "end_turn"
    yield "message_start", {"message": message | {"content": [], "usage": usage}}
    yield "content_block_start", {"index": 0, "content_block": block}
    yield "content_block_delta", {"index": 0, "delta": delta}
    yield "content_block_stop", {"index": 0}
    yield "message_delta", {"delta": {"stop_reason": stop}, "usage": usage}
    yield "message_stop", {}


def responses(turn, id):
    if not isinstance(turn, Call):
        content = [{"type": "output_text", "text": turn}]
        item = {"type": "message", "role": "assistant", "id": f"msg_{id}", "content": content}
    elif turn.name == "apply_patch":
        item = {"type": "custom_tool_call", "call_id": id, "name": turn.name, "input": turn.text}
    else:
        namespace, _, name = turn.name.rpartition("__")
        item = {"type": "function_call", "call_id": id, "name": name, "arguments": turn.text}
        item |= {"namespace": namespace} if namespace else {}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield "response.created", {"response": {"id": id}}
    yield "response.output_item.done", {"item": item}
    yield "response.completed", {"response": {"id": id, "usage": usage}}
