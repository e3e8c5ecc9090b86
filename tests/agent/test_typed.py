import asyncio
import enum
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal, TypedDict

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field, RootModel, SecretStr, field_validator

from pillion import Block, Context, Extension, Failure, StepFailed, UsageError, ask, step
from pillion.models import OpenAICompletions
from pillion.testing import Call, ModelServer, Reply, call, scripted


class Score(BaseModel):
    points: float
    note: str = ""

    @field_validator("note")
    @classmethod
    def polite(cls, note):
        if "idiot" in note:
            raise ValueError(f"{note!r} is not polite")
        return note


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Span:
    start: date


class Pair(TypedDict):
    left: int


class Tree(BaseModel):
    children: list["Tree"]


class Box(BaseModel):
    value: int


def lookup(key: str) -> str:
    if key == "missing":
        raise Failure("not-found", "There is no such key.")
    return "found"


GOOD, BAD = call("submit", points=1), call("submit", points="many")
LOOK, FAIL = call("lookup", key="a"), call("lookup", key="missing")


@pytest.mark.parametrize(
    ("kind", "arguments", "value"),
    [
        (str, {"value": '{"stays": "text"}'}, '{"stays": "text"}'),
        (int, {"value": 0}, 0),
        (bool, {"value": False}, False),
        (int | None, {}, None),
        (list[Span], {"value": [{"start": "2026-01-02"}]}, [Span(date(2026, 1, 2))]),
        (dict[str, int], {"value": {"a": 1}}, {"a": 1}),
        (tuple[int, str], {"value": [1, "a"]}, (1, "a")),
        (Colour, {"value": "red"}, Colour.RED),
        (Literal["a", "b"], {"value": "b"}, "b"),
        (Score | Span, {"value": {"points": 2}}, Score(points=2)),
        (Annotated[int, Field(gt=0), ["unhashable"]], {"value": 1}, 1),
        (RootModel[list[int]], {"value": [1]}, RootModel[list[int]]([1])),
        (Span, {"start": "2026-01-02"}, Span(date(2026, 1, 2))),
        (Pair, {"left": 1}, {"left": 1}),
        (Box, {"value": 1}, Box(value=1)),
        (Tree, {"children": [{"children": []}]}, Tree(children=[Tree(children=[])])),
    ],
)
async def test_ask_gives_any_type_from_one_forced_request(kind, arguments, value):
    model = scripted(Call("submit", arguments))
    answer = await ask(model, kind, "go")
    assert (answer, type(answer)) == (value, type(value))

    (request,) = model.requests
    (tool,) = request.tools
    assert request.force_tool == tool.name
    assert tool.parameters["type"] == "object" and "$ref" not in str(tool.parameters)
    jsonschema_rs.validate(tool.parameters, arguments)


@pytest.mark.parametrize(
    ("kind", "value"),
    [(float, None), (int, 3.5), (int, True), (float, ""), (str, None), (bool, None), (list, "a")],
)
async def test_no_value_is_coerced_at_a_loss(kind, value):
    with pytest.raises(StepFailed, match="invalid-submissions"):
        await ask(scripted(call("submit", value=value)), kind, "go")


async def test_a_value_is_neither_redacted_nor_truncated():
    class Login(BaseModel):
        password: str
        token: SecretStr
        log: str

    model = scripted(call("submit", password="hunter22", token="t0ken", log="x" * 1_000_000))
    login = await ask(model, Login, "go")
    assert (login.password, login.token.get_secret_value()) == ("hunter22", "t0ken")
    assert len(login.log) == 1_000_000


@pytest.mark.parametrize(
    ("turn", "kind"),
    [
        (Reply(error="Overloaded."), "provider"),
        ("Prose.", "no-submit"),
        (LOOK, "no-submit"),
        (Reply(text="Cut", stop_reason="length"), "no-submit"),
        (BAD, "invalid-submissions"),
        (Call("submit", '{"points": '), "invalid-submissions"),
        (Reply(calls=[GOOD], stop_reason="length"), "invalid-submissions"),
    ],
)
async def test_ask_fails_with_a_kind_and_does_not_retry(turn, kind):
    model = scripted(turn, GOOD)
    with pytest.raises(StepFailed) as caught:
        await ask(model, Score, "go")
    assert (caught.value.kind, len(model.requests)) == (kind, 1)


@pytest.mark.parametrize(
    ("turns", "outcome"),
    [
        ([GOOD], "value"),
        ([BAD, BAD, GOOD], "value"),
        ([[BAD, LOOK, LOOK], [BAD, FAIL], GOOD], "value"),
        ([[LOOK, GOOD]], "value"),
        ([[BAD, GOOD, call("submit", points=2)]], "value"),
        ([[call("submit", points=2), FAIL]] * 3 + [GOOD], "value"),
        ([BAD, BAD, BAD], "invalid-submissions"),
        ([[BAD, BAD], BAD], "invalid-submissions"),
        ([BAD, "I give up."], "invalid-submissions"),
        (["Prose."], "no-submit"),
        ([LOOK] * 3 + ["Prose."], "no-submit"),
        ([LOOK] * 4, "turn-limit"),
        ([LOOK] * 3 + [BAD], "turn-limit"),
        ([LOOK] * 3 + [Reply(error="Overloaded.")], "provider"),
        ([BAD, Reply(error="Overloaded.")], "provider"),
    ],
)
async def test_a_step_ends_as_its_turns_say_with_no_further_request(turns, outcome):
    model = scripted(*turns, "unused")
    try:
        ended = await step(model, Score, "go", tools=[lookup], max_turns=4)
    except StepFailed as failure:
        ended = failure.kind
    assert ended == (Score(points=1) if outcome == "value" else outcome)
    assert len(model.requests) == len(turns)
    assert {request.force_tool for request in model.requests} == {None}


async def test_a_validators_reason_goes_back_without_the_value():
    model = scripted(call("submit", points=1, note="you idiot"), GOOD)
    await step(model, Score, "go")
    feedback = model.requests[1].messages[-1]
    assert feedback.is_error and "note" in feedback.text and "is not polite" in feedback.text
    assert "idiot" not in feedback.text


async def test_the_model_is_told_that_a_submission_beside_a_failure_did_not_count():
    model = scripted([GOOD, FAIL], GOOD)
    await step(model, Score, "go", tools=[lookup])
    submitted, failed = model.requests[1].messages[-2:]
    assert submitted.is_error and "submit again" in submitted.text and "no such key" in failed.text


async def test_a_step_takes_extensions_state_and_hooks_but_its_answer_is_not_guarded():
    ext, turns = Extension("strict"), []
    ext.guard(lambda call: None if call.tool_name == "whoami" else Block())

    @ext.tool(effect="open-world")
    def whoami(ctx: Context) -> str:
        return ctx.state

    model = scripted(call("whoami"), GOOD)
    options = {"state": "ada", "approve": lambda call: True, "finish_turn": turns.append}
    assert await step(model, Score, "go", extensions=[ext], **options) == Score(points=1)
    assert turns[0].tool_results[0].text == "ada"


async def test_neither_cancellation_nor_a_broken_hook_is_a_provider_failure():
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(step(scripted(Reply(text="…", delay=60)), Score, "go"), 0.01)
    with pytest.raises(ZeroDivisionError):
        await step(scripted(GOOD), Score, "go", transform_context=lambda messages: 1 / 0)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((asyncio.Lock, "go"), {}, "result type"),
        (("go", Score), {}, "after the type"),
        ((Score, "go"), {"max_turns": 0}, "1 or more"),
    ],
)
async def test_misuse_is_refused_before_any_request(arguments, options, message):
    with pytest.raises(UsageError, match=message):
        await step(scripted(), *arguments, **options)


def test_the_result_type_flows_to_the_caller(tmp_path):
    code = """
from typing import Literal, assert_type
from pillion import ask, step
async def main() -> None:
    assert_type(await ask("a/b", list[int], "go"), list[int])
    assert_type(await ask("a/b", Literal["a", "b"], "go"), Literal["a", "b"])
    assert_type(await step("a/b", int | None, "go", tools=[len], system="Count."), int | None)
"""
    # Reading every library that Pillion imports would take mypy most of a minute.
    settings = "[mypy]\nfollow_imports=skip\n[mypy-pillion,pillion.agent.*]\nfollow_imports=silent"
    (tmp_path / "mypy.ini").write_text(settings)
    command = [sys.executable, "-m", "mypy", "-c", code]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert checked.returncode == 0, checked.stdout + checked.stderr


async def test_an_answer_in_the_wrong_place_is_not_taken_for_none():
    model = scripted(call("submit", left=1), call("submit", value={"left": 1}), call("submit"))
    assert await step(model, dict[str, int] | None, "Which?") == {"left": 1}
    assert '"value"' in model.requests[1].messages[-1].text
    assert await ask(model, Span | None, "Which?") is None


async def test_ask_refuses_tools_before_any_can_run():
    model = scripted(call("lookup", key="a"))
    with pytest.raises(UsageError, match="Use step"):
        await ask(model, str, "Which?", tools=[lookup])
    assert not model.requests


@pytest.mark.parametrize("hook", ["on_payload", "on_response", "on_provider_stream_event"])
async def test_a_fault_in_a_provider_hook_is_not_the_providers(hook):
    with ModelServer(call("submit", value=1)) as server, pytest.raises(ZeroDivisionError):
        model = OpenAICompletions("m", base_url=server.url)
        await ask(model, int, "Which?", **{hook: lambda *_: 1 / 0})


@pytest.mark.parametrize(("prompt", "system"), [([" ", ""], None), ("Which?", ["Be brief."])])
async def test_a_blank_prompt_or_a_system_prompt_that_is_not_text_is_refused(prompt, system):
    with pytest.raises(UsageError, match="text"):
        await ask(scripted(), str, prompt, system=system)
