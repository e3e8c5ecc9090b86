"""`ask` and `step`: a validated value from a model, which hands it in by calling `submit`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, make_dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, Unpack

from pydantic import TypeAdapter, ValidationError

from pillion.abort import Signal
from pillion.agent.agent import Agent
from pillion.agent.calls import describe, error_result
from pillion.agent.prompts import Prompt, Transcript
from pillion.agent.run import consult
from pillion.agent.types import AgentContext, Approve, Hooks, OnUpdate, Tool, Turn, Update
from pillion.errors import StepFailed, UsageError
from pillion.events import Json, ToolCall
from pillion.extension.api import Extension
from pillion.messages import AssistantMessage, TextContent, ToolResult
from pillion.models.protocol import Model, ThinkingLevel
from pillion.operations.adapters import adapt
from pillion.operations.arguments import Shape, issues_of
from pillion.operations.schema import portable
from pillion.operations.values import encode

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

SUBMIT = "submit"
PREMATURE = "Not accepted, because another call of this reply failed. Read that, then submit again."
_STEP_ONLY = {"tools", "extensions", "approve", "state", "max_attempts", "max_turns"}


class Options(Hooks, total=False):
    """As for `Agent`."""

    system: str | None
    messages: Transcript
    thinking_level: ThinkingLevel


async def ask(
    model: Model | str, result: TypeForm[T], prompt: Prompt, **options: Unpack[Options]
) -> T:
    """One request, for one value of the type `result`. Raises `StepFailed`."""
    if extra := sorted(options.keys() & _STEP_ONLY):
        raise UsageError(f"ask makes one request, and takes no {extra[0]}. Use step.")
    try:
        return await step(model, result, prompt, max_attempts=1, max_turns=1, **options)
    except StepFailed as failure:
        if failure.kind != "turn-limit":
            raise
        raise StepFailed("no-submit", "The model called a tool that it was not given.") from None


async def step(
    model: Model | str,
    result: TypeForm[T],
    prompt: Prompt,
    *,
    tools: Iterable[Tool | Callable[..., Any]] = (),
    extensions: Extension | Iterable[Extension] = (),
    approve: Approve | None = None,
    state: Any = None,
    max_attempts: int = 3,
    max_turns: int = 10,
    **options: Unpack[Options],
) -> T:
    """A bounded run of a fresh agent, for one value of the type `result`. Raises `StepFailed`.

    Args:
        max_attempts: How many invalid submissions end it.
        max_turns: How many requests it may make.
    """
    if max_attempts < 1 or max_turns < 1:
        raise UsageError("max_attempts and max_turns must be 1 or more.")
    submit: _Submit[T] = _Submit(_form_of(result), max_attempts, max_turns, options.copy())
    options["prepare_request"], options["finish_turn"] = submit.prepare_request, submit.finish_turn
    given: list[Any] = [tools] if callable(tools) else list(tools)
    agent = Agent(model, extensions, tools=[*given, submit], approve=approve, **options)
    reply = await agent.run(prompt, state=state)
    if submit.accepted:
        return submit.accepted[0]
    raise agent.error or submit.failure(reply)


@dataclass(frozen=True, slots=True)
class _Form:
    """A result type as a tool's parameters."""

    adapter: TypeAdapter[Any]
    shape: Shape
    parameters: Json
    wrapped: bool
    """Parameters are an object with named fields, so any other type goes in one called `value`."""

    def parse(self, arguments: Json) -> Any:
        value = self.adapter.validate_json(encode(self.shape.decode(arguments)))
        return value.value if self.wrapped else value


def _form_of(result: Any) -> _Form:
    try:
        hash(result)
    except TypeError:  # such as `Annotated` with a list in it
        return _build_form.__wrapped__(result)
    return _build_form(result)


@functools.lru_cache(maxsize=256)
def _build_form(result: Any) -> _Form:
    try:
        if isinstance(result, str):
            raise TypeError("the prompt comes after the type")
        adapter, schema = adapt(result, "validation")
        if wrapped := "properties" not in portable(schema):
            adapter, schema = adapt(make_dataclass("Answer", [("value", result)]), "validation")
    except Exception as error:
        reason = describe(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise UsageError(
            f"The result type cannot be used ({reason}). "
            "Use plain types, a dataclass, a TypedDict or a pydantic model."
        ) from None
    return _Form(adapter, Shape(schema), portable(schema), wrapped)


class _Submit(Generic[T]):
    """The tool, and the two hooks that decide when a step is over."""

    name = SUBMIT
    description = (
        "Submit your final answer. Call this by itself, once you have the answer. "
        "An answer in prose is discarded."
    )
    sequential = False

    def __init__(self, form: _Form, max_attempts: int, max_turns: int, hooks: Hooks) -> None:
        self._form, self.parameters, self._hooks = form, form.parameters, hooks
        self._max_attempts, self._max_turns = max_attempts, max_turns
        self._turns = 0
        self._offered: list[T] = []
        self._refusals: list[str] = []
        self._fault: Exception | None = None
        self.accepted: list[T] = []

    def prepare(self, call: ToolCall) -> ToolResult:
        """Answered here: a submission has no effect to guard, and its value is not to be edited."""
        if call.parent_tool_call_id:
            return error_result("Only the model can submit.")
        if self._form.wrapped and call.input and "value" not in call.input:
            # Where None is allowed, this would pass for it.
            return error_result('The answer is not valid. Put it in the field "value".')
        try:
            self._offered.append(self._form.parse(call.input))
        except ValidationError as error:
            reasons = "; ".join(
                f"{'.'.join(map(str, issue['path'])) or 'the answer'}: {issue['message']}"
                for issue in issues_of(error)["issues"]
            )
            return error_result(f"The answer is not valid. {reasons}")
        except Exception as error:  # a validator met input that it did not expect
            self._fault = error
            return error_result(f"The answer could not be checked ({type(error).__name__}).")
        return ToolResult(content=[TextContent(text="Received.")])

    async def execute(self, call: ToolCall, signal: Signal, on_update: OnUpdate) -> ToolResult:
        return self.prepare(call)

    async def prepare_request(self, context: AgentContext) -> Update | None:
        update = await consult(self._hooks.get("prepare_request"), context)
        tools = context.tools if update is None or update.tools is None else update.tools
        # With other tools on offer, a forced answer would be a guess that looks like a finding.
        context.force_tool = SUBMIT if [tool.name for tool in tools] == [SUBMIT] else None
        return update

    async def finish_turn(self, turn: Turn) -> Literal["end", "continue"] | None:
        self._turns += 1
        offered, self._offered = self._offered, []
        submits = [result for result in turn.tool_results if result.tool_name == SUBMIT]
        self._refusals += [result.text for result in submits if result.is_error]
        if not any(result.is_error for result in turn.tool_results if result.tool_name != SUBMIT):
            self.accepted += offered
        else:
            for result in submits:
                if not result.is_error:
                    result.content, result.is_error = [TextContent(text=PREMATURE)], True
        decision = await consult(self._hooks.get("finish_turn"), turn)
        spent = len(self._refusals) >= self._max_attempts or self._turns >= self._max_turns
        return "end" if self.accepted or spent else decision

    def failure(self, reply: AssistantMessage) -> StepFailed:
        if reply.stop_reason == "error":
            return StepFailed("provider", reply.error_message or "The request failed.")
        if reply.stop_reason == "aborted":
            return StepFailed("no-submit", "The run was stopped before the model answered.")
        if len(self._refusals) >= self._max_attempts or (self._refusals and not reply.tool_calls):
            failure = StepFailed("invalid-submissions", self._refusals[-1])
            failure.__cause__ = self._fault
            return failure
        if reply.tool_calls and self._turns >= self._max_turns:
            message = f"No answer came within max_turns={self._max_turns}. Raise it, or ask less."
            return StepFailed("turn-limit", message)
        if reply.stop_reason == "length":
            return StepFailed("no-submit", "The reply was cut off at the token limit.")
        return StepFailed("no-submit", "The model ended without calling submit.")
