import json
import signal
import subprocess

import pytest

TOOLS = """
    from pydantic import SecretStr
    print("importing")

    @ext.tool(effect="read")
    def add(a: int, b: int = 1) -> dict:
        "Add two numbers."
        print("noise"); os.system("echo more noise")
        return {"sum": a + b, "password": SecretStr("hunter2-secret")}

    @ext.guard("add")
    def unlucky(call):
        return Block("Not thirteen.") if call.input["a"] == 13 else None

    @ext.tool(effect="destructive")
    def wipe():
        return "wiped"

    @ext.tool
    def crash():
        clue = 6 * 7
        raise KeyError("lost")

    @ext.tool
    def slow(ctx: Context):
        ctx.progress(1, 2, "halfway")
        print("started", flush=True)
        while not (ctx.signal.aborted or os.path.exists("go")):
            time.sleep(0.01)
        return [{"name": ctx.ui.input("Name?"), "count": 3}]
"""


@pytest.fixture(autouse=True)
def tools(user):
    user.extension("t.py", TOOLS)


def test_a_pipe_gets_only_json_without_secrets(user):
    done = user.pillion("call", "t.py", "add", "-", input='\ufeff{"a": 2}\r\n')
    assert json.loads(done.stdout)["sum"] == 3
    assert "hunter2" not in done.stdout
    assert done.stderr.split("\n") == ["importing", "noise", "more noise", ""]


def test_tools_are_listed_with_their_schemas(user):
    add, *others = json.loads(user.pillion("tools", "t.py").stdout)
    assert (add["description"], add["parameters"]["required"]) == ("Add two numbers.", ["a"])
    assert [tool["name"] for tool in others] == ["wipe", "crash", "slow"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["add", '{"a": 13}'], "Not thirteen."),
        (["add", '{"a": "x"}'], "a: "),
        (["wipe"], "--allow wipe"),
        (["crash"], "KeyError"),
    ],
)
def test_a_failed_call_exits_non_zero_with_the_reason(user, args, message):
    done = user.pillion("call", "t.py", *args, ok=False)
    assert message in json.loads(done.stdout)["error"]["message"]
    assert message in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [(["ad"], "Did you mean 'add'?"), (["add", "{a: 1}"], "not JSON"), (["add", "[]"], "object")],
)
def test_a_call_that_cannot_be_made_prints_no_result(user, args, message):
    done = user.pillion("call", "t.py", *args, ok=False)
    assert (message in done.stderr, done.stdout) == (True, "")


def test_the_owner_can_allow_a_gated_tool(user):
    assert user.pillion("call", "t.py", "wipe", "--allow", "wipe").stdout == '"wiped"\n'


def test_pdb_opens_in_the_frame_that_raised(user):
    done = user.pillion("call", "t.py", "crash", "--pdb", input="p clue\nq\n", ok=False)
    assert "(Pdb) 42" in done.stderr


def test_ctrl_c_stops_the_call(user):
    argv, pipe = ["pillion", "call", "t.py", "slow"], subprocess.PIPE
    with subprocess.Popen(argv, cwd=user.cwd, env=user.env, stdout=pipe, stderr=pipe) as process:
        assert b"started\n" in iter(process.stderr.readline, b"")
        process.send_signal(signal.SIGINT)
        assert json.loads(process.communicate()[0])["error"]["category"] == "cancelled"
    assert process.returncode == 130


def test_a_thread_left_running_does_not_hold_up_the_exit(user):
    head = "from threading import *\nThread(target=Event().wait, daemon=False).start()\n"
    user.extension("a.py", head=head)
    assert user.pillion("call", "a.py", "a").stdout == '"hi"\n'


def test_a_terminal_shows_progress_then_a_dialog_then_the_row(user, terminal):
    script = "pillion call t.py slow; pillion call t.py wipe; echo status $?; read _"
    screen = terminal(["sh", "-c", script], cwd=user.cwd, env=user.env)
    screen.wait_for("█+░+")
    user.write("go", "")
    screen.wait_for(r"Name\?")
    screen.submit("Ada")
    assert "█" not in screen.wait_for(r"(?s)Ada +3.*Allow wipe\?.*cancel:")
    screen.press("1", "Enter")
    screen.wait_for("wiped\nstatus 0")
