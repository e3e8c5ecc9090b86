"""A server's request for input, as one dialog for each field."""

from __future__ import annotations

import contextlib
from typing import Any

from pydantic_core import from_json

from pillion.extension.mounts.validation import Validator
from pillion.extension.ui import UI
from pillion.operations.descriptor import Json
from pillion.presentation.text import clip

TIMEOUT = 300
"""Seconds for which each dialog stays open."""
MAX_FIELDS, TRIES = 20, 3
CANCEL = {"action": "cancel"}

_SKIP = "(leave it out)"
_LEFT_OUT = object()


async def fill(ui: UI, server: str, message: str, schema: Json) -> Json:
    """The reply to `elicitation/create`. Every dialog says who is asking."""
    title = f"The MCP server {server} asks: {clip(message, 2000)}"
    fields = schema.get("properties") or {}
    if not fields:
        answer = await ui.select(title, ["Accept", "Decline"], timeout=TIMEOUT)
        if answer == "Accept":
            return {"action": "accept", "content": {}}
        return {"action": "decline"} if answer else CANCEL
    if len(fields) > MAX_FIELDS:
        return CANCEL
    content = {}
    for name, field in fields.items():
        label = ": ".join(filter(None, (field.get("title") or name, field.get("description"))))
        question, problem = f"{title}\n{clip(label, 500)}", ""
        for _ in range(TRIES):
            value = await _ask(ui, question + problem, field, name in schema.get("required", ()))
            if value is None:
                return CANCEL
            if value is _LEFT_OUT:
                break
            if not (found := Validator(field).issues(value)):
                content[name] = value
                break
            problem = f"\n{found['issues'][0]['message']}"
        else:
            return CANCEL
    return {"action": "accept", "content": content}


async def _ask(ui: UI, question: str, field: Json, required: bool) -> Any:
    """None if the dialog was dismissed."""
    if field.get("type") == "array":
        choices = _choices(field.get("items", {}))
        ticked = await ui.multi_select(question, choices, timeout=TIMEOUT)
        if ticked == [] and not required:
            return _LEFT_OUT
        return None if ticked is None else [choices[each] for each in ticked]
    if choices := _choices(field):
        choices |= {} if required else {_SKIP: _LEFT_OUT}
        picked = await ui.select(question, choices, timeout=TIMEOUT)
        return None if picked is None else choices[picked]
    text = await ui.input(question, clip(str(field.get("default", "")), 200), timeout=TIMEOUT)
    if text == "" and ("default" in field or not required):
        return _LEFT_OUT if field.get("default") is None else field["default"]
    if text and field.get("type") in ("integer", "number"):
        with contextlib.suppress(ValueError):
            return from_json(text, allow_inf_nan=False)
    return text


def _choices(field: Json) -> Json:
    """Values by their labels, from any of the ways in which the protocol has spelt them."""
    if field.get("type") == "boolean":
        return {"Yes": True, "No": False}
    values = field.get("enum", ())
    pairs = list(zip(field.get("enumNames") or values, values, strict=False))
    for each in field.get("oneOf") or field.get("anyOf") or ():
        if "const" in each:
            pairs.append((each.get("title") or each["const"], each["const"]))
    return {clip(str(label), 200): value for label, value in pairs[:200]}
