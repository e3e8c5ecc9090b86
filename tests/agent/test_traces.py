"""Replay runs that were recorded from pi-agent-core. The file's `format` block is the contract."""

import asyncio
import contextlib
import functools
import json
import math
import os
import re
from collections import Counter
from pathlib import Path

import jsonschema_rs
import pytest

from pillion.agent import Agent, Patch, Update
from pillion.errors import UsageError
from pillion.events import Block
from pillion.messages import (
    AssistantMessage,
    Delta,
    TextContent,
    ThinkingContent,
    ToolCallContent,
    ToolResult,
    UserMessage,
)

FILE = Path(os.environ.get("AGENT_TRACES") or Path(__file__).with_name("agent-traces.json"))
RECORDED = json.loads(FILE.read_text(encoding="utf-8-sig"))
SCENARIOS = RECORDED["scenarios"]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=[each["name"] for each in SCENARIOS])
async def test_a_recorded_run_replays_exactly(scenario):
    replay = Replay(scenario)
    async with asyncio.timeout(10):
        for run in scenario.get("runs", [{"prompt": "go"}]):
            try:
                await replay.agent.run(run.get("prompt"))
            except UsageError:
                replay.write("rejected")

    expect = scenario["expect"]
    assert replay.trace == expect["trace"]
    assert as_json(replay.executed) == as_json(expect["executed"])
    transcript = [summarize(message) for message in replay.agent.messages]
    for ours, theirs in zip(transcript, expect["transcript"], strict=False):
        if theirs["role"] == "toolResult" and "text" not in theirs:
            ours.pop("text", None)  # the wording is each host's own
    assert as_json(transcript) == as_json(expect["transcript"])
    assert len(replay.turns) == expect["turnsLeft"]
    assert bool(replay.agent.steering or replay.agent.follow_ups) == expect["queued"]


def as_json(value):
    return json.dumps(value, indent=1, sort_keys=True)  # in Python, True == 1


def summarize(message):
    if message.role == "system":
        return {"role": "system"}
    summary = {"role": message.role, "text": message.text}
    if message.role == "assistant":
        summary["stopReason"] = message.stop_reason
        summary["calls"] = {call.id: call.arguments for call in message.tool_calls}
    if message.role == "toolResult":
        summary |= {"id": message.tool_call_id, "isError": message.is_error}
        summary["details"] = message.details
    return {key: value for key, value in summary.items() if value not in ("", {}, None)}


def matches(pattern, line):
    return line == pattern or line.startswith(pattern + " ")


async def ticks(count):
    """In JavaScript every `await` yields, which decides how parallel calls that never wait mix."""
    for _ in range(count):
        await asyncio.sleep(0)


def snake(name):
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)


class Replay:
    def __init__(self, scenario):
        self.scenario, self.trace, self.executed = scenario, [], {}
        self.turns, self.inputs = list(scenario["turns"]), list(scenario.get("inputs", ()))
        self.firings, self.written = Counter(), asyncio.Event()
        options = ("toolExecution", "steeringMode", "followUpMode")
        self.agent = Agent(
            RecordedModel(self, "m1"),
            system="test",
            tools=[RecordedTool(self, tool) for tool in scenario.get("tools", ())],
            **{snake(name): scenario[name] for name in options if name in scenario},
            **{
                snake(name): functools.partial(self.hook, name)
                for name in scenario.get("hooks", ())
            },
        )
        self.agent.subscribe(lambda event: self.write(event.type, *words_for(event)))

    def write(self, *words):
        self.trace.append(line := " ".join(map(str, words)))
        self.written.set()
        due = [each for each in self.inputs if matches(each["at"], line)]
        self.inputs = [each for each in self.inputs if each not in due]
        for each in due:
            if each["do"] == "abort":
                self.agent.abort()
                self.write("abort")
            else:
                getattr(self.agent, snake(each["do"]))(each["text"])

    async def wait_for(self, pattern):
        while not any(matches(pattern, line) for line in self.trace):
            self.written.clear()
            await self.written.wait()

    async def hook(self, name, subject, *_):
        call = [subject.tool_call_id] if name.endswith("ToolCall") else []
        self.write("hook", name, *call)
        self.firings[name] += 1
        nth = self.firings[name]
        await ticks(2)
        for rule in self.scenario["hooks"][name]:
            if rule.get("call") in (None, *call) and rule.get("nth") in (None, nth):
                if "throw" in rule:
                    raise RuntimeError(rule["throw"])
                answer = rule.get("return")
                return None if answer is None else self.translate(name, subject, answer)
        return None

    def translate(self, name, subject, answer):
        """A rule's return value, in Pillion's terms."""
        match name:
            case "beforeToolCall" if answer.get("block"):
                return Block(answer.get("reason", ""), answer.get("terminate", False))
            case "afterToolCall":
                fields = {snake(key): value for key, value in answer.items()}
                return Patch(**{"content": fields.pop("text", None)} | fields)
            case "finishTurn":
                return answer.get("action")
            case "getApiKey":
                return answer
            case "transformContext" | "convertToLlm":
                return kept(subject, answer) + appended(answer)
            case "prepareRequest" | "prepareNextTurn":
                context = getattr(subject, "context", subject)
                messages, append = kept(context.messages, answer), appended(answer)
                if name == "prepareRequest":  # in Pi, this one can only change the context
                    messages, append = messages + append, []
                return Update(
                    model=RecordedModel(self, answer["model"]) if "model" in answer else None,
                    thinking_level=answer.get("thinkingLevel"),
                    messages=messages,
                    append=append,
                )
        return None


def kept(messages, answer):
    return [m for m in messages if m.role != "user" or m.text != answer.get("dropUserText")]


def appended(answer):
    return [UserMessage(content=answer["userMessage"])] if "userMessage" in answer else []


def words_for(event):
    match event.type:
        case "message_start" | "message_end":
            yield event.message.role
            if event.message.role == "toolResult":
                yield event.message.tool_call_id
            if event.message.role == "assistant" and event.type == "message_end":
                yield event.message.stop_reason
        case "message_update":
            yield event.assistant_message_event.type
        case "tool_execution_start" | "tool_execution_update":
            yield event.tool_call_id
        case "tool_execution_end":
            yield from (event.tool_call_id, "error" if event.is_error else "ok")
            if "structured_content" in event.result.model_fields_set:
                yield "structured"
            if event.result.terminate:
                yield "terminate"
        case "turn_end":
            yield len(event.tool_results)
        case "agent_end":
            yield len(event.messages)


class RecordedModel:
    provider = "recorded"

    def __init__(self, replay, id):
        self.replay, self.id = replay, id

    async def stream(self, request):
        roles = ",".join(message.role for message in request.messages)
        self.replay.write("request", self.id, roles, *["aborted"] * request.signal.aborted)
        reply = AssistantMessage(stop_reason="aborted")
        if not request.signal.aborted:
            turn = self.replay.turns.pop(0)
            for kind in self.grow(reply, turn):
                yield Delta(kind, reply)
                if request.signal.aborted:
                    break
            else:
                reply.stop_reason = turn.get(
                    "stopReason", "toolUse" if reply.tool_calls else "stop"
                )
        yield Delta("done", reply)

    def grow(self, reply, turn):
        yield "start"
        for kind, empty in (("thinking", ThinkingContent), ("text", TextContent)):
            if kind in turn:
                reply.content.append(empty(**{kind: ""}))
                yield f"{kind}_start"
                setattr(reply.content[-1], kind, turn[kind])
                yield from (f"{kind}_delta", f"{kind}_end")
        for call in turn.get("calls", ()):
            reply.content.append(ToolCallContent(id=call["id"], name=call["name"], arguments={}))
            yield "toolcall_start"
            reply.content[-1] = ToolCallContent(**call)
            yield from ("toolcall_delta", "toolcall_end")


class RecordedTool:
    description = "A recorded tool."

    def __init__(self, replay, tool):
        self.replay, self.name, self.parameters = replay, tool["name"], tool["parameters"]
        self.sequential = tool.get("executionMode") == "sequential"

    def prepare(self, call):
        call.input = coerce(call.input, self.parameters, self.parameters)
        jsonschema_rs.validate(self.parameters, call.input, validate_formats=True)

    async def execute(self, call, signal, on_update):
        self.replay.executed[call.tool_call_id] = call.input
        self.replay.write("execute", call.tool_call_id)
        behaviour = self.replay.scenario.get("behaviour", {}).get(call.tool_call_id, {})
        if "waitFor" in behaviour:
            await self.replay.wait_for(behaviour["waitFor"])
        for update in behaviour.get("updates", ()):
            await on_update(ToolResult(content=[TextContent(text=update)]))
        await ticks(1 if behaviour.get("updates") else 0)
        if "throw" in behaviour:
            raise RuntimeError(behaviour["throw"])
        names = behaviour.keys() & {"details", "structuredContent", "isError", "terminate"}
        text = TextContent(text=behaviour.get("text", "ok"))
        return ToolResult(content=[text], **{name: behaviour[name] for name in names})


# Pi's coercion, as its schema library documents it. Pillion's own tools are stricter.


def coerce(value, schema, root):
    if not isinstance(schema, dict):
        return value
    if "$ref" in schema:
        target = functools.reduce(lambda node, key: node[key], schema["$ref"].split("/")[1:], root)
        return coerce(value, target, root)
    kinds = schema.get("type", [])
    if "enum" in schema or "const" in schema:
        members = schema.get("enum", [schema.get("const")])
        branches = [{"type": KINDS.get(type(member))} for member in members]
    elif isinstance(kinds, list) and kinds:
        branches = [schema | {"type": kind} for kind in kinds if gently(value, kind)]
    else:
        branches = schema.get("anyOf") or schema.get("oneOf")
    if branches:
        candidates = [value, *(coerce(value, branch, root) for branch in branches)]
        return next((each for each in candidates if fits(each, schema, root)), value)
    for part in schema.get("allOf", ()):
        value = coerce(value, part, root)
    if kinds == "array":
        return coerce_array(value, schema, root)
    if isinstance(value, dict) and (kinds == "object" or "properties" in schema):
        return dict(coerce_fields(value, schema, root))
    return value if isinstance(value, dict | list) else coerce_scalar(value, kinds)


def coerce_array(value, schema, root):
    if "prefixItems" not in schema and not isinstance(value, list):
        value = [value]
    if not isinstance(value, list):
        return value
    places = [*schema.get("prefixItems", ()), *[schema.get("items")] * len(value)]
    return [coerce(item, place, root) for item, place in zip(value, places, strict=False)]


def coerce_fields(value, schema, root):
    properties = schema.get("properties", {})
    for key, item in value.items():
        patterns = [v for k, v in schema.get("patternProperties", {}).items() if re.search(k, key)]
        place = properties.get(key, [*patterns, schema.get("additionalProperties")][0])
        optional = key in properties and key not in schema.get("required", ())
        if item is not None or not optional or fits(None, place, root):
            yield key, coerce(item, place, root)


def coerce_scalar(value, kind):
    word = value.lower() if isinstance(value, str) else json.dumps(value)
    if kind == "string":
        return value if isinstance(value, str) else word
    if kind == "boolean":
        truth = {"true": True, "1": True, "false": False, "0": False}
        return False if value is None else truth.get(word, value)
    if kind == "null" and word in ("null", "undefined", "", "0", "false"):
        return None
    if kind in ("number", "integer"):
        with contextlib.suppress(ValueError):
            number = float({"true": 1, "false": 0, "": 0}.get(word, value or 0))
            if math.isfinite(number):
                return int(number) if kind == "integer" or number.is_integer() else number
    return value


def gently(value, kind):
    """Under a list of types, Pi neither truncates, wraps nor folds letter case."""
    if isinstance(value, dict | list) or kind == "array":
        return kind == KINDS.get(type(value))
    if kind in ("number", "integer"):
        whole = coerce_scalar(value, kind) == coerce_scalar(value, "number")
        return whole and (not isinstance(value, str) or value[-1:].isdigit())
    return kind == "string" or value in (None, "true", "false", "", 0, 1)


def fits(value, schema, root):
    shared = {key: root[key] for key in ("$defs", "definitions") if key in root}
    return jsonschema_rs.is_valid({"allOf": [schema], **shared}, value)


KINDS = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}
KINDS |= {list: "array", dict: "object"}
