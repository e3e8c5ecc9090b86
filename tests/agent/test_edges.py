import asyncio
import threading

import pytest

from pillion import Agent, Extension, UsageError, step
from pillion.messages import UserMessage, dump_messages, load_messages
from pillion.testing import call, scripted


async def test_a_plain_tool_can_run_a_step_over_its_siblings():
    ext = Extension("demo")

    @ext.tool
    def inner() -> int:
        return 1

    @ext.tool
    def outer() -> int:
        model = scripted([call("inner"), call("inner")], call("submit", value=3))
        return asyncio.run(step(model, int, "Count.", tools=[inner]))

    assert (await Agent(scripted(call("outer")), ext).run("go")).text == "3"


async def test_a_plain_tool_left_running_holds_up_no_later_agent():
    release = threading.Event()

    def stuck() -> None:
        first.abort()
        release.wait(30)

    def quick() -> int:
        return 1

    first = Agent(scripted(call("stuck")), tools=[stuck])
    try:
        await first.run("go")
        assert "may still be running" in first.messages[-2].text
        assert (await Agent(scripted(call("quick")), tools=[quick]).run("go")).text == "1"
    finally:
        release.set()


def test_a_transcript_with_a_bom_or_a_lone_surrogate_loads_and_saves():
    (message,) = load_messages('\ufeff[{"role": "user", "content": "a\\ud83d", "timestamp": 1}]')
    assert message == UserMessage(content="a\ud83d", timestamp=1)
    assert load_messages(dump_messages([message])) == [message]
    with pytest.raises(UsageError, match="not JSON"):
        Agent(scripted(), messages="[{")
