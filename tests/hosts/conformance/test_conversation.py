"""Rules for the hosts that have a process and a conversation of their own."""

import json

import psutil
import pytest

from pillion.testing import Call, Reply, call

pytestmark = pytest.mark.parametrize("host_name", ["native", "pi-1.11.0", "pi-0.85.1"])


def results_in(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def test_with_no_tools_defined_the_model_is_told_of_four_in_few_words(run):
    tools = run("").tools()
    assert set(tools) == {"read", "bash", "edit", "write"}
    assert len(repr(tools)) < 3500


def test_stray_output_and_input_leave_the_protocol_alone(run):
    host = run("""
        import subprocess
        print("at import")

        @ext.tool
        def noisy():
            print("printed")
            os.write(1, b'{"id": 1, "result": "forged"}\\n')
            subprocess.run(["cat"], check=True)
            return repr(sys.stdin.read())
    """)
    assert host.call("noisy").text == "''"
    assert "at import\nprinted\n" in host.log
    assert host.errors == []


def test_no_call_runs_from_a_reply_that_was_cut_off(run, notes):
    host = run("ext.tool(lambda text: note(text), name='save')")
    calls = [call("save", text="whole"), Call("save", '{"text": "ha')]
    host.model.add(Reply(calls=calls, stop_reason="length"), "Done.")
    host.prompt("Go")
    first, second = results_in(host.model.requests[-1])
    assert "token limit" in first and "token limit" in second
    assert notes() == []


def test_a_streamed_reply_reaches_a_handler_piece_by_piece(run, notes):
    host = run("""
        import json

        @ext.on("message_update")
        def hear(event):
            step = event.assistant_message_event
            if step.type == "text_delta":
                note(json.dumps([step.delta, event.message.text]))
    """)
    for text in ("one 😀 two three", "and a second, longer one"):
        before = len(notes())
        host.model.add(Reply(thinking="hm, well", text=text, chunk=2, delay=0.005))
        host.prompt("Go")
        heard = ""
        for piece, so_far in map(json.loads, notes()[before:]):
            heard += piece
            assert so_far.startswith(heard) and text.startswith(so_far)  # it may be ahead
        assert heard == text
    assert host.errors == []


def test_every_piece_of_a_long_call_is_heard_before_it_runs(run, notes):
    host = run("""
        import json

        pieces = []

        @ext.on("message_update")
        async def hear(event):
            step = event.assistant_message_event
            await asyncio.sleep(0)
            if step.type == "toolcall_delta":
                pieces.append(step.delta)
            elif step.type == "toolcall_end":
                note(len(event.message.tool_calls[0].arguments["text"]))

        ext.tool(lambda text: json.loads("".join(pieces)) == {"text": text}, name="save")
    """)
    host.model.add(Reply(calls=[call("save", text="word " * 500)], chunk=5), "Done.")
    host.prompt("Go")
    assert results_in(host.model.requests[-1]) == ["true"]
    assert notes() == ["2500"]


def test_a_call_that_a_kill_cut_off_is_answered_and_not_run_again(host, extension, notes):
    first = host(
        extension("""
            @ext.tool(sequential=True)
            def work(step: int):
                note(step)
                if step == 2:
                    until("never")
                return "worked"
        """)
    )
    session = first.session_file
    first.start(call("work", step=1), call("work", step=2))
    first.wait_for(lambda: len(notes()) == 2 and "worked" in json.dumps(first.entries()))
    psutil.Process(first.pid).kill()
    first.run("--session", session, "-p", "Go on.").check_returncode()
    done, cut_off = results_in(first.model.requests[-1])
    assert done == "worked"
    assert "interrupted" in cut_off.lower() or cut_off == "No result provided"  # Pi's words
    assert notes() == ["1", "2"]


def test_an_old_sessions_ctx_can_no_longer_act(run, here, notes):
    host = run("""
        @ext.command
        def linger(args, ctx):
            def later():
                until("go")
                try:
                    ctx.append_entry("late")
                finally:
                    (HERE / "tried").touch()

            threading.Thread(target=later, daemon=True).start()

        ext.tool(os.getpid, name="pid")
    """)
    old = int(host.call("pid").text)
    host.command("/linger")
    host.request("new_session")
    (here / "go").touch()
    host.wait_for(lambda: (here / "tried").exists() or not psutil.pid_exists(old))
    assert not host.call("pid").is_error
    assert host.entries("late") == host.errors == []
