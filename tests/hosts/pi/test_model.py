"""`ctx.model` in Pi: typed calls go through Pi's own model and sign-in."""

import pytest

from pillion.testing import Call, Reply, call

SOURCE = """
    class Order(BaseModel):
        count: int = Field(gt=0)

    def stock(item: str) -> int:
        note(item)
        return 3

    async def work(model, loop):
        try:
            if loop:
                return (await step(model, Order, "Restock.", tools=[stock])).count
            return await ask(model, str, "Which?", system="Be brief.")
        except StepFailed as failure:
            return str(failure)

    @ext.tool
    async def awaited(ctx: Context, loop: bool = False):
        return await work(ctx.model, loop)

    @ext.tool
    def plain(ctx: Context, loop: bool = False):
        return asyncio.run(work(ctx.model, loop))
"""


@pytest.fixture
def through(in_each_pi):
    """Pi's model calls a tool, then gives that tool's own requests these replies."""
    pi = in_each_pi(SOURCE)

    def through(outer, *replies):
        pi.model.requests.clear()
        pi.model.add(outer, *replies, "Done.")
        assert pi.prompt("Go") == "Done."
        _, *inner, last = pi.model.requests
        assert len(inner) == len(replies)
        return last["messages"][-1]["content"], inner

    return through


def test_async_and_plain_tools_can_ask_and_step(through, notes):
    for tool in ("awaited", "plain"):
        result, [request] = through(call(tool), call("submit", value="nuts"))
        assert result == "nuts"
        assert [tool["function"]["name"] for tool in request["tools"]] == ["submit"]
        assert len(request["messages"]) == 2 and request["messages"][0]["content"] == "Be brief."

        replies = call("stock", item=tool), call("submit", count=0), call("submit", count=7)
        result, requests = through(call(tool, loop=True), *replies)
        stock, refusal = (m["content"] for m in requests[-1]["messages"] if m["role"] == "tool")
        assert (result, stock) == ("7", "3") and "greater than 0" in refusal
    assert notes() == ["awaited", "plain"]


def test_failures_keep_their_kinds(through):
    assert through(call("plain"), "Nuts.")[0].startswith("no-submit")
    result, _ = through(call("awaited"), Reply(status=400, error="Out of nuts"))
    assert result.startswith("provider") and "Out of nuts" in result


def test_no_call_runs_on_partial_arguments(through, notes, pi_version):
    torn = Call("stock", '{"item": "nu')
    replies = [Reply(calls=[torn], stop_reason="length"), call("submit", count=7)]
    if pi_version != "0.85.1":  # which completes malformed arguments, and does not say so
        replies.insert(0, torn)
    assert through(call("awaited", loop=True), *replies)[0] == "7"
    assert notes() == []
