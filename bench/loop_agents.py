"""The same run in each Python library: call `add` for all turns but the last, then say "done".

Each function builds what an application builds once, and returns one checked run. With no `url`
the model is the least that the library's own model interface allows.
"""

import json
from collections.abc import Awaitable, Callable

Run = Callable[[], Awaitable[None]]


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def plain_add() -> Callable[[int, int], int]:
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    return add


def script(turns: int) -> Callable[[], tuple[str, str] | None]:
    """Gives the next call's id and arguments, or None on a run's last turn."""
    made = -1

    def next_call() -> tuple[str, str] | None:
        nonlocal made
        made = (made + 1) % turns
        return (f"call_{made}", f'{{"a": {made}, "b": 1}}') if made < turns - 1 else None

    return next_call


def check(turns: int, last_result: object, answer: str) -> None:
    if (str(last_result), answer) != (str(turns - 1), "done"):
        raise RuntimeError(f"The run went wrong: {last_result!r}, then {answer!r}")


def pillion(turns: int, tool: Callable[..., object], url: str | None) -> Run:
    from pillion import Agent
    from pillion.messages import AssistantMessage, Delta, TextContent, ToolCallContent
    from pillion.models import OpenAICompletions

    next_call = script(turns)

    class InProcess:
        provider = id = "bench"

        async def stream(self, request):
            if call := next_call():
                block = ToolCallContent(id=call[0], name="add", arguments=json.loads(call[1]))
                yield Delta("done", AssistantMessage(content=[block], stop_reason="toolUse"))
            else:
                done = [TextContent(text="done")]
                yield Delta("done", AssistantMessage(content=done, stop_reason="stop"))

    model = (
        OpenAICompletions(f"turns-{turns}", base_url=url, api_key="none") if url else InProcess()
    )

    async def run() -> None:
        agent = Agent(model, system="Count.", tools=[tool])
        reply = await agent.run("Go.")
        check(turns, agent.messages[-2].text, reply.error_message or reply.text)

    return run


def openai_agents(turns: int, tool: Callable[..., object], url: str | None) -> Run:
    import agents
    from openai import AsyncOpenAI
    from openai.types import responses

    agents.set_tracing_disabled(True)
    next_call = script(turns)

    class InProcess(agents.Model):
        async def get_response(self, *_, **__):
            if call := next_call():
                item = responses.ResponseFunctionToolCall(
                    type="function_call", call_id=call[0], name="add", arguments=call[1]
                )
            else:
                text = responses.ResponseOutputText(type="output_text", text="done", annotations=[])
                item = responses.ResponseOutputMessage(
                    type="message", id="reply", role="assistant", status="completed", content=[text]
                )
            return agents.ModelResponse(output=[item], usage=agents.Usage(), response_id=None)

        def stream_response(self, *_, **__):
            raise NotImplementedError

    model = InProcess()
    if url:
        client = AsyncOpenAI(base_url=url, api_key="none")
        model = agents.OpenAIChatCompletionsModel(f"turns-{turns}", client)
    agent = agents.Agent("bench", instructions="Count.", model=model)
    agent.tools.append(agents.function_tool(tool))

    async def run() -> None:
        result = await agents.Runner.run(agent, "Go.", max_turns=turns)
        check(turns, result.new_items[-2].output, result.final_output)

    return run


def pydantic_ai(turns: int, tool: Callable[..., object], url: str | None) -> Run:
    from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, UsageLimits
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    next_call = script(turns)

    async def reply(*_) -> ModelResponse:
        call = next_call()
        part = ToolCallPart("add", call[1], call[0]) if call else TextPart("done")
        # With no usage, FunctionModel would estimate one from the whole transcript.
        return ModelResponse([part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    model = FunctionModel(reply)
    if url:
        provider = OpenAIProvider(base_url=url, api_key="none")
        model = OpenAIChatModel(f"turns-{turns}", provider=provider)
    agent = Agent(model, instructions="Count.", tools=[tool])
    agent.instrument = False

    async def run() -> None:
        result = await agent.run("Go.", usage_limits=UsageLimits(request_limit=None))
        check(turns, result.all_messages()[-2].parts[0].content, result.output)

    return run
