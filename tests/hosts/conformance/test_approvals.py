import pytest

from pillion.testing import call

GATED = """
    @ext.tool(effect="destructive")
    def drop(table: str, password: str = ""):
        note(f"drop {table}")

    @ext.tool(effect="external-write")
    async def post(text: str):
        note(f"post {text}")

    @ext.tool(effect="open-world", approval=False)
    def browse():
        note("browse")

    @ext.tool
    def bare():
        note("bare")
"""


def test_a_gated_tool_runs_only_once_a_person_allows_it(run, notes):
    host = run(GATED)
    assert host.call("drop", table="a", password="s3cret").text.startswith("approval-denied")
    assert "table: a" in host.dialogs[0].title
    assert "s3cret" not in host.dialogs[0].title
    host.answer("Allow once")
    assert not host.call("drop", table="b").is_error
    assert host.call("drop", table="c").is_error
    assert host.call("drop", table=5).text.startswith("invalid-input")
    host.start(call("browse"), call("bare")).wait()
    assert len(host.dialogs) == 3
    assert notes() == ["drop b", "browse", "bare"]


@pytest.mark.any_pi
def test_an_approval_for_the_conversation_covers_that_tool_alone(run, notes):
    host = run(GATED)
    host.answer("Allow for this conversation")
    results = host.start(*[call("drop", table=t) for t in "ab"], call("post", text="x")).wait()
    assert [result.is_error for result in results] == [False, False, True]
    assert not host.call("drop", table="c").is_error
    assert [dialog.title.split("?")[0] for dialog in host.dialogs] == ["Allow drop", "Allow post"]


@pytest.mark.any_pi
def test_where_nobody_can_be_asked_only_an_allowed_tool_runs(run, notes):
    host = run(GATED, ui=False, allow=["post"])
    refused = host.call("drop", table="a")
    assert refused.is_error
    assert "--allow drop" in refused.text
    assert not host.call("post", text="x").is_error
    assert notes() == ["post x"]


def test_dialogs_show_one_at_a_time_and_a_stop_declines_those_waiting(run, notes):
    host = run(GATED)
    host.hold()
    running = host.start(*[call("post", text=text) for text in "abc"])
    host.wait_for(lambda: host.dialogs)
    host.answer(True)
    host.wait_for(lambda: notes() and len(host.dialogs) > 1)
    assert [dialog.title[-7:] for dialog in host.dialogs] == ["text: a", "text: b"]
    host.abort()
    assert [result.is_error for result in running.wait()[1:]] == [True, True]
    assert len(host.dialogs) == 2
    assert notes() == ["post a"]


@pytest.mark.any_pi
def test_a_call_keeps_its_turn_while_it_waits_for_approval(run, notes):
    host = run(GATED)
    host.hold()
    running = host.start(call("drop", table="a"), call("bare"))
    host.wait_for(lambda: host.dialogs)
    host.answer(True)
    running.wait()
    assert notes() == ["drop a", "bare"]
