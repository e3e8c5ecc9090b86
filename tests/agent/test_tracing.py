import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from pydantic import SecretStr

from pillion import Agent
from pillion.agent import tracing
from pillion.testing import Reply, call, scripted


@pytest.fixture
def trace():
    """Run an agent under tracing, and give the spans in the order that they ended."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def login(user: str, password: str, answer: SecretStr | None = None) -> str:
        with provider.get_tracer("app").start_as_current_span("query"):
            if user != "private-ada":
                raise LookupError(user)
        return "private-welcome"

    async def trace(*turns, on=True, **options):
        tracing.enable(provider, **options)
        if not on:
            tracing.disable()
        await Agent(scripted(*turns), tools=[login]).run("private-prompt")
        return exporter.get_finished_spans()

    yield trace
    tracing.disable()


LOGIN = call("login", user="private-ada", password="hunter22", answer="first-pet")


async def test_spans_nest_and_use_the_conventions_names(trace):
    first, query, tool, second, run = await trace(LOGIN, "private-reply")
    names = [span.name for span in (first, tool, run)]
    assert names == ["chat scripted", "execute_tool login", "invoke_agent"]
    assert {span.parent.span_id for span in (first, tool, second)} == {run.context.span_id}
    assert query.parent.span_id == tool.context.span_id
    assert tool.attributes["gen_ai.tool.call.id"] == "call_1"
    known = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert {*first.attributes, *tool.attributes, *run.attributes} <= known


async def test_failures_are_marked_and_no_content_is_recorded(trace):
    spans = await trace(
        LOGIN, call("login", user="private-bo", password="x"), Reply(error="private")
    )
    ours = [span for span in spans if span.name != "query"]
    errors = [span.attributes.get("error.type") for span in ours if not span.status.is_ok]
    assert errors == ["tool_error", "error", "error"]
    assert not any("private" in span.to_json() for span in ours)


async def test_content_is_recorded_on_request_without_secret_fields(trace):
    spans = await trace(LOGIN, "private-reply", content=True)
    _, _, tool, second, _ = spans
    sent = json.loads(second.attributes["gen_ai.input.messages"])
    assert [message["role"] for message in sent] == ["user", "assistant", "tool"]
    assert "private-reply" in second.attributes["gen_ai.output.messages"]
    assert tool.attributes["gen_ai.tool.call.result"] == "private-welcome"
    assert not any(word in span.to_json() for span in spans for word in ("hunter22", "first-pet"))


async def test_nothing_is_traced_once_it_is_off(trace):
    assert [span.name for span in await trace(LOGIN, on=False)] == ["query"]
