"""A server's tools as a manifest's operations, and its results as outputs."""

from __future__ import annotations

import base64
from typing import Any

from pydantic_core import from_json, to_json

from pillion.extension.projection import DISTINCTIVE
from pillion.extension.tool import Result
from pillion.operations.descriptor import MAX_BYTES, Effect, Json
from pillion.presentation.redaction import redact, scrub, secrets_in

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""A provider refuses a whole conversation for one image of another kind."""


def operation(tool: Json, timeout: float) -> Json:
    effect, limit = _effect(tool.get("annotations", {})), max(1, round(min(timeout, 1e9) * 1000))
    return {
        "name": tool["name"],
        "version": 1,
        "description": tool.get("description") or tool.get("title") or "",
        "inputSchema": tool["inputSchema"],
        "outputSchema": tool.get("outputSchema", {}),
        "effect": effect,
        "idempotency": {"mode": "safe" if effect == "read" else "unsafe"},
        "limits": {
            "defaultTimeoutMs": limit,
            "maxTimeoutMs": limit,
            "maxRequestBytes": MAX_BYTES,
            "maxResponseBytes": MAX_BYTES,
        },
    }


def _effect(hints: Json) -> Effect:
    if hints.get("destructiveHint"):  # even beside `readOnlyHint`: believe the worse of the two
        return "destructive"
    if hints.get("readOnlyHint"):
        return "read"
    if "destructiveHint" not in hints:
        return "open-world"
    return "external-write" if hints.get("openWorldHint", True) else "local-write"


def read(reply: Json, schema: Json) -> Result[Any]:
    """A server may put what matters in `content`, in `structuredContent` or in both, so the model
    reads both, unless one only repeats the other."""
    given = [_block(each) for each in reply.get("content", ())]
    blocks = [_text(_redacted(b["text"], schema)) if "text" in b else b for b in given]
    data, failed = reply.get("structuredContent"), reply.get("isError", False)
    if data is None:
        nothing = _text("The call failed, with no reason given." if failed else "(no output)")
        return Result(value={"content": blocks or [nothing]}, is_error=failed)
    texts = [block["text"] for block in given if "text" in block]
    pictured = len(texts) < len(blocks)
    said = [_parsed(text) for text in texts]
    if not pictured and said in ([], [data]):
        return Result(value=data, is_error=failed)
    safe = redact(data, schema)
    # SDKs wrap a value that is not an object, as in `{"result": "text"}`.
    only = list(data.values()) if isinstance(data, dict) else []
    wrapped = any(only == [each] for each in (said, *said[:1], *texts[:1], reply.get("content")))
    if wrapped and safe is not data:  # the text repeats a secret without what marks it as one
        blocks = [block for block in blocks if "text" not in block]
    if data not in said and not (wrapped and safe is data):
        blocks.append(_text(to_json(safe).decode()))
    if pictured:
        known = {each for each in secrets_in(data, schema) if len(each) >= DISTINCTIVE}
        blocks = [_text(scrub(b["text"], known)) if "text" in b else b for b in blocks]
        return Result(value={"content": blocks, "structuredContent": safe}, is_error=failed)
    return Result("\n\n".join(block["text"] for block in blocks), data, is_error=failed)


def _block(block: Json) -> Json:
    match block:
        case {"type": "text", "text": text}:
            return _text(text)
        case {"type": "image", "data": data, "mimeType": kind} | {
            "resource": {"blob": data, "mimeType": kind}
        } if kind.lower() in IMAGES and (decoded := _decoded(data)):
            data = base64.b64encode(decoded).decode()
            return {"type": "image", "data": data, "mimeType": kind.lower()}
        case {"resource": {"uri": uri, "text": text}}:
            return _text(f"[{uri}]\n{text}")
        case {"resource": {"uri": uri, "blob": data, "mimeType": kind}} if kind.startswith("text/"):
            return _text(f"[{uri}]\n{_decoded(data).decode(errors='replace')}")
        case {"type": "resource_link", "uri": uri, "name": name}:
            return _text(f"[{name}]({uri}) {block.get('description', '')}".rstrip())
    facts = block.get("resource", block)
    about = ", ".join(filter(None, (block["type"], facts.get("uri"), facts.get("mimeType"))))
    return _text(f"[Not shown: {about}]")


def _redacted(text: str, schema: Json) -> str:
    """Most servers send their data as JSON in text, whose fields are hidden like any output's."""
    safe = redact(data := _parsed(text), schema)
    return text if safe is data or isinstance(data, str) else to_json(safe).decode()


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        return b""


def _parsed(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return text
