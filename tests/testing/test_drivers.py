"""The drivers report the same things on every host."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pillion import Extension, Unsupported, UsageError
from pillion.events import InputEvent
from pillion.testing import Call, Dialog, Pi, call

SOURCE = """
    import asyncio, itertools, os
    from rich.text import Text
    from pillion import Block, Context, Extension

    ext = Extension("sample")
    numbers = itertools.count(1)

    @ext.tool
    async def count(ctx: Context) -> dict:
        '''Count.'''
        await ctx.progress(1, 2, "half")
        return {"number": next(numbers), "ui": ctx.has_ui}

    @ext.tool
    async def ask(ctx: Context) -> list:
        return [
            await ctx.ui.confirm("Sure?", "Really"),
            await ctx.ui.select("Which?", ["a", "b"]),
            await ctx.ui.input("Name?", "Ada"),
        ]

    @ext.tool
    async def hang(ctx: Context) -> None:
        await ctx.ui.notify("hanging")
        await asyncio.Event().wait()

    @ext.tool
    def variable(name: str) -> str:
        return os.environ.get(name, "unset")

    @ext.command
    async def show(args, ctx):
        await ctx.ui.set_status("kept", Text(args, "bold red"))
        await ctx.ui.set_status("gone", "x")
        await ctx.ui.set_status("gone", None)
        await ctx.ui.set_widget("list", ["one", "two"])
        await ctx.append_entry("note", {"args": args})
        await ctx.send_message("memo", "Remember")
        raise ValueError("broken")

    @ext.command
    async def wait(args, ctx):
        await ctx.ui.notify(await ctx.ui.input("Word?"))
"""


@pytest.fixture
def sample(write_extension):
    return write_extension(SOURCE)


def test_calls_dialogs_and_stops(host, sample):
    agent = host(sample)
    assert agent.tools()["count"].description == "Count."
    first, missing, second = agent.start(call("count"), call("nil"), Call("count", id="x")).wait()
    assert (first.value["number"], second.value["number"]) == (1, 2)
    assert (missing.is_error, missing.text) == (True, "Tool nil not found")
    assert "half" in agent.updates[0].text

    assert agent.call("ask").value == [False, None, None]
    assert agent.dialogs == [
        Dialog("confirm", "Sure?", "Really"),
        Dialog("select", "Which?", options=["a", "b"]),
        Dialog("input", "Name?", "Ada"),
    ]
    agent.hold()
    agent.answer(True, True)
    run = agent.start(call("ask"))
    agent.wait_for(lambda: len(agent.dialogs) == 6)
    assert not run.done
    agent.answer("Grace")
    assert run.wait()[0].value == [True, "a", "Grace"]

    run = agent.start(call("hang"))
    agent.wait_for(lambda: "hanging" in agent.notices)
    agent.abort()
    assert run.wait()[0].is_error
    assert agent.call("count").value["number"] == 3


def test_commands_and_what_they_show(host, sample):
    agent = host(sample)
    agent.command("/show two words")
    agent.wait_for(lambda: agent.errors)
    assert agent.statuses == {"kept": "two words"}
    assert agent.widgets == {"list": ["one", "two"]}
    assert agent.entries("note")[0]["data"] == {"args": "two words"}
    assert agent.entries("memo")[0]["content"] == "Remember"
    assert "ValueError: broken" in agent.errors[0]

    with pytest.raises(AssertionError, match=r"(?s)0 s passed.*--- log ---.*Traceback"):
        agent.wait_for(lambda: False, timeout=0)
    with pytest.raises(UsageError, match="no command /nil"):
        agent.command("/nil")

    agent.hold()
    agent.command("/wait")
    agent.answer("go")
    agent.wait_for(lambda: "go" in agent.notices)


def test_with_no_ui_the_extension_still_lives_from_call_to_call(host, sample):
    agent = host(sample, ui=False)
    assert agent.call("count").value == {"number": 1, "ui": False}
    assert agent.call("ask").value == [False, None, None]
    assert agent.call("count").value["number"] == 2
    assert agent.dialogs == []
    assert "count" in agent.tools()
    assert "toolResult" in [entry["message"]["role"] for entry in agent.entries()]


def test_the_test_host_executes_none_of_pis_tools(pillion_host):
    ext = Extension("shout")
    ext.guard("bash")(lambda call: call.input.update(command="touch edited"))
    ext.on("input", lambda event: {"text": event.text.upper()})
    agent = pillion_host(ext)
    assert not agent.call("bash", command="touch a").is_error
    assert agent.ran == [call("bash", command="touch edited")]
    assert list(agent.cwd.iterdir()) == []
    assert agent.emit(InputEvent("hi")).text == "HI"


def test_pi_gets_no_keys_and_leaves_nothing_behind(pi, sample):
    os.environ |= {"GROQ_API_KEY": "real", "HF_TOKEN": "real", "REGION": "north"}
    agent = pi(sample, env={"MY_TOKEN": "given"})
    names = ["GROQ_API_KEY", "HF_TOKEN", "REGION", "HOME"]
    values = [agent.call("variable", name=name).text for name in names]
    assert values == ["unset", "unset", "north", str(agent.setup.home)]
    assert agent.call("variable", name="MY_TOKEN").text != "unset"
    assert agent.session_file.is_relative_to(agent.setup.home)
    assert agent.run("-p", "hello").stdout == "echo: hello\n"

    processes = [psutil.Process(agent.pid), *psutil.Process(agent.pid).children(recursive=True)]
    assert len(processes) > 1
    agent.close()
    assert not agent.setup.home.exists()
    agent_gone, alive = psutil.wait_procs(processes, timeout=20)
    assert (len(agent_gone), alive) == (len(processes), [])


def test_a_prompt_returns_even_if_it_starts_no_run(each_pi, write_extension):
    swallow = write_extension("""
        from pillion import Extension
        ext = Extension("swallow")
        ext.on("input", lambda event: {"action": "handled"} if event.text == "psst" else None)
    """)
    agent = each_pi(swallow)
    assert agent.prompt("psst") == ""
    agent.model.add("After the call.")
    assert agent.call("bash", command="echo real").text.strip() == "real"
    assert agent.request("get_last_assistant_text") == {"text": "After the call."}
    assert agent.prompt("hello") == "echo: hello"


def test_a_pi_that_exits_fails_the_wait_with_its_stderr(pi):
    with pytest.raises(AssertionError, match=r"(?s)Pi exited with status 1.*does-not-exist"):
        pi(args=["--model", "does-not-exist/x"])


def test_nobody_can_type_to_a_headless_pi(pi):
    with pytest.raises(Unsupported, match="ui=False"):
        pi(ui=False).prompt("hello")


def test_a_missing_pi_says_what_to_install(tmp_path):
    with pytest.raises(UsageError, match="npm install"), Pi(env={"PATH": str(tmp_path)}):
        pass


def test_the_plug_in_imports_nothing_heavy():
    code = "import sys, pillion.testing.fixtures; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name for name in loaded if name.startswith(("pillion", "pydantic", "rich"))}
    assert ours == {"pillion", "pillion.testing", "pillion.testing.fixtures"}


def test_the_manuals_tests_pass_outside_this_project(tmp_path, latest_pi_path):
    manual = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    extension, tests = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "deploys.py").write_text(extension)
    (tmp_path / "test_deploys.py").write_text(tests)
    os.environ["PATH"] = f"{latest_pi_path.parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b"3 passed" in done.stdout, done.stdout.decode()


def test_a_bundled_extension_loads_by_its_name(pillion_host):
    assert "tandry_send" in pillion_host("rooms").runtime.tools
