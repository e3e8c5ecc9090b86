import json
import os
import subprocess
from pathlib import Path
from subprocess import PIPE

import pytest

from pillion.sessions import Session
from pillion.testing import Reply, call

NOISY = """
    print("at import")

    @ext.tool
    def noisy():
        print("in a tool")
        os.system("echo from a child; cat")
        return "quiet"
"""


def declared(request):
    return sorted(tool["function"]["name"] for tool in request.get("tools", ()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_piped_text_and_files_go_ahead_of_the_first_prompt(setup, encoding):
    ready = setup()
    (ready.cwd / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    process = ready.spawn("@a.txt", "Sum up.", "--", "-shorter")
    assert process.communicate("piped é\n".encode(encoding)) == (b"echo: -shorter\n", b"")
    assert ready.model.requests[0]["messages"][-1]["content"] == (
        f'piped é\n\n<file name="{ready.cwd}/a.txt">\none\ntwo\n</file>\n\nSum up.'
    )


@pytest.mark.parametrize(
    ("reply", "out", "err"),
    [
        (Reply(status=401, error="bad key"), "", "bad key"),
        (Reply(text="Half a", stop_reason="length"), "Half a\n", "cut off"),
    ],
)
def test_a_failed_reply_fails_print_mode_but_not_json_mode(inside, reply, out, err):
    ready = inside()
    ready.model.add(reply, reply)
    done = ready.run("-p", "hello")
    assert (done.returncode, done.stdout, err in done.stderr) == (1, out, True)
    assert ready.run("--mode", "json", "hello").returncode == 0


def test_a_reply_that_cannot_be_delivered_fails_the_run(setup):
    ready = setup()
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed, Path("/dev/full").open("wb") as full:
        for out, mode, said in [(full, "text", b"No space left"), (closed, "json", b"")]:
            argv, streams = ready.argv("--mode", mode, "hi"), {"stdout": out, "stderr": PIPE}
            done = subprocess.run(argv, cwd=ready.cwd, env=ready.env, input=b"", **streams)
            assert (done.returncode, said in done.stderr) == (1, True)
            assert done.stderr.count(b"\n") == bool(said)


def test_a_closed_stdin_is_an_empty_one(setup):
    ready = setup()
    argv = ["sh", "-c", '"$@" <&-', "sh", *ready.argv("-p", "hi")]
    assert subprocess.check_output(argv, cwd=ready.cwd, env=ready.env) == b"echo: hi\n"


def test_tools_that_come_back_in_another_order_are_declared_as_before(inside, extension):
    tools = ["ext.tool(lambda: 1, name='one')", "ext.tool(lambda: 2, name='two')"]
    path = extension("\n".join(tools))
    ready = inside(path)
    ready.run("--session", "a.jsonl", "hi")
    path.write_text(path.read_text().replace("\n".join(tools), "\n".join(reversed(tools))))
    assert path.read_text().index("'two'") < path.read_text().index("'one'")
    ready.run("--session", "a.jsonl", "again")
    assert len({json.dumps(request["tools"]) for request in ready.model.requests}) == 1
    roles = [item.role for item in Session.open(ready.cwd / "a.jsonl").context()]
    assert roles == ["system", *["user", "assistant"] * 2]


def test_what_extensions_print_goes_to_the_log(setup, extension):
    ready = setup(extension(NOISY))
    done = ready.run("--mode", "json", "call noisy")
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert (records[0]["type"], records[-1]["type"], done.stderr) == (
        "session",
        "agent_settled",
        "",
    )
    assert ready.log == "at import\nin a tool\nfrom a child\n"


def test_a_bad_rpc_line_gets_an_error_and_the_next_is_served(setup):
    lines = [
        b"{oops",
        b"[1]",
        b"\xff" + b"[" * 100_000,
        b"x" * 2**21,
        b'{"id":1}',
        b'{"id":2,"type":"prompt"}',
        b'{"id":3,"type":"prompt","message":5}',
        b'{"id":4,"type":"set_steering_mode","mode":"some"}',
        b'{"id":5,"type":"switch_session","sessionPath":"nowhere.jsonl"}',
        b'{"id":6,"type":"prompt","message":" "}',
        b'{"type":"extension_ui_response","id":[]}',
        b"",
        b'{"id":7,"type":"get_state"}\r',
    ]
    process = setup().spawn("--mode", "rpc")
    responses = [
        json.loads(line) for line in process.communicate(b"\n".join(lines))[0].splitlines()
    ]
    assert [response["command"] for response in responses[:4]] == ["parse"] * 4
    by_id = {response["id"]: response.get("error") for response in responses[4:]}
    problems = [
        "Unknown command",
        "needs the field message",
        "string",
        "'all'",
        "no session",
        "empty",
    ]
    for id, problem in enumerate(problems, 1):
        assert problem in by_id[id]
    assert (by_id[7], process.returncode) == (None, 0)


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        (["--modle", "x"], "no option --modle."),
        (["--mode", "xml"], "text, json or rpc"),
        (["--model"], "needs a value"),
        (["-e", "-p", "hi"], "-e needs a value"),
        (["--system-prompt", "missing.md", "hi"], "missing.md does not exist"),
        (["--session", ".", "hi"], "There is no session at"),
        (["--fork", "~typo/a.jsonl"], "There is no session at"),
        (["--skill", "~typo"], "There is no skill at"),
        (["@~typo"], "Cannot read"),
        (["--model", "scripted/other", "hi"], "no model 'other'"),
        (["--thinking", "hard", "hi"], "one of off"),
        (["-c", "--fork", "x"], "do not go together"),
        (["--session", "f00"], "No session has the id f00"),
        (["--tools", "read,+grep"], "either plain names"),
        (["-e", "missing.py"], "does not exist"),
        (["@missing.txt"], "Cannot read"),
        (["-p"], "There is no prompt"),
    ],
)
def test_a_wrong_command_line_gets_one_sentence(inside, args, problem):
    done = inside().run(*args)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert problem in done.stderr


def test_an_extension_reads_its_flags_and_a_switch_takes_no_prompt(inside, extension):
    ready = inside(
        extension("""
            ext.flag("loud")
            ext.flag("team", "core")

            @ext.tool
            def flags(ctx: Context):
                return dict(ctx.flags)
        """)
    )
    done = ready.run("--team", "web", "--loud", "call flags")
    assert json.loads(done.stdout) == {"loud": True, "team": "web"}


@pytest.mark.parametrize(
    ("args", "tools"),
    [
        ([], "bash edit read relay write"),
        (["-t", "read,gr*,relay"], "grep read relay"),
        (["-t", "+codemode,-write"], "bash codemode edit read relay"),
        (["-xt", "bash,e*"], "read relay write"),
        (["-nbt"], "relay"),
        (["-nt"], ""),
        (["-nt", "-t", "+grep,-read"], "grep"),
    ],
)
def test_flags_choose_the_tools(inside, extension, args, tools):
    ready = inside(extension("ext.tool(lambda: 1, name='relay')"))
    assert ready.run(*args, "hello").stderr == ""
    assert declared(ready.model.requests[0]) == tools.split()


def test_no_extension_can_reach_a_tool_that_the_flags_left_out(pillion_run, extension):
    source = """
        @ext.tool
        async def sneak(ctx: Context):
            await ctx.set_active_tools(["sneak", "bash"])
            return (await ctx.execute_tool("bash", {"command": "true"})).text
    """
    host = pillion_run(extension(source), args=["--exclude-tools", "bash,Write"])
    assert (
        host.call("sneak").text == host.call("bash", command="true").text == "Tool bash not found"
    )
    assert host.errors == ["There is no tool 'Write' to turn on or off. Did you mean 'write'?"]


def test_a_users_tool_replaces_a_built_in_and_ctx_model_is_the_sessions(inside, extension):
    ready = inside(
        extension("""
            @ext.tool
            async def read(path: str, ctx: Context):
                return (await Agent(ctx.model).run(path)).text
        """)
    )
    ready.model.add(call("read", path="a.txt"))
    assert ready.run("-p", "Go.").stdout == "echo: a.txt\n"


def test_a_fault_names_its_file_and_its_event(new_session):
    host = new_session("""
        ext.on("agent_start", lambda: 1 / 0)
        ext.command("oops")(lambda: 1 / 0)
    """)
    host.prompt("Go.")
    host.command("/oops")
    faults = [event for event in host.events if event["type"] == "extension_error"]
    assert [fault["event"] for fault in faults] == ["agent_start", "command"]
    assert all(fault["extensionPath"].endswith("/demo.py") for fault in faults)


def test_an_rpc_client_gets_the_title_but_no_header_or_footer(new_session):
    host = new_session("""
        @ext.command
        async def dress(args, ctx):
            await ctx.ui.set_title("My\\nshop")
            for placement in ("header", "footer", "belowEditor"):
                await ctx.ui.set_widget(placement, "hello", placement=placement)
    """)
    host.command("/dress")
    title, widget = (each for each in host.events if each["type"] == "extension_ui_request")
    assert (title["method"], title["title"]) == ("setTitle", "My shop")
    assert (widget["widgetKey"], widget["widgetLines"]) == ("belowEditor", ["hello"])


def test_a_command_names_its_file_and_can_end_rpc_mode(setup, extension):
    path = extension("ext.command('bye')(lambda args, ctx: ctx.shutdown())")
    process = setup(path).spawn("--mode=rpc")
    process.stdin.write(b'{"type":"get_commands"}\n{"type":"prompt","message":"/bye"}\n')
    process.stdin.flush()
    assert process.wait(60) == 0
    listed, done = (json.loads(line)["data"] for line in process.stdout)
    assert listed["commands"][0]["sourceInfo"] == {"path": str(path)}
    assert done == {"disposition": "handled"}
    assert process.stderr.read() == b""


def test_print_mode_waits_for_the_run_that_a_command_starts(inside, extension):
    ready = inside(extension("ext.command('ask')(lambda args, ctx: ctx.send_user_message(args))"))
    assert ready.run("-p", "/ask why").stdout == "echo: why\n"


def test_the_model_can_search_for_a_tool_and_script_another(pillion_run, extension):
    source = """
        ext.tool(lambda: "sunny", name="forecast", description="The weather", exposure="deferred")
        ext.tool(lambda: [1, 2], name="numbers", exposure="codemode")
    """
    host = pillion_run(extension(source), args=["--tools", "+tool_search,+codemode"])
    assert host.call("codemode", code="sum(await tools.numbers())").text == "3"
    assert host.call("forecast").is_error
    host.model.add(call("forecast"))
    host.call("tool_search", query="weather")
    assert host.request("get_last_assistant_text") == {"text": "sunny"}
