"""The installed hooks and server, with this process in the place of Claude Code or Codex."""

import json
import os
import re
import runpy
import signal
import subprocess
from pathlib import Path

import pytest

from pillion.hosts.mcp.agents import tools

install = runpy.run_path(Path(__file__).with_name("installing.py"))["install"]

GUARDS = """
    @ext.tool
    def mine():
        return "ran"

    @ext.tool
    def write(note: str):
        pass  # its name is also Pi's for a tool of the host's, whose input is another

    @ext.guard("bash", timeout=0.1)
    async def slow(call):
        if call.input["command"] == "hang":
            await asyncio.Event().wait()

    @ext.guard("bash", "write", "edit", "ls")
    def gate(call, ctx):
        note([call.tool_name, call.input, ctx.cwd.name])
        match call.input.get("command"):
            case "raise":
                raise KeyError("oops")
            case "die":
                os._exit(0)
            case "ask" if not ctx.ui.confirm("Sure?"):
                return Block("")
            case "edit":
                call.input["command"] = "edited"
        if call.input.get("path") == "edit":
            call.input["path"] = "edited"
"""


def hooks(agent):
    name = ".claude/settings.json" if agent == "claude" else ".codex/hooks.json"
    return json.loads((Path.home() / name).read_text())["hooks"]


def fire(agent, event, payload, number=0):
    if isinstance(payload, dict):
        payload = json.dumps({"hook_event_name": event, "session_id": "s1", **payload}).encode()
    command = hooks(agent)[event][0]["hooks"][number]["command"]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, shell=True, stdin=pipe, stdout=pipe, stderr=pipe)
    process.stdin.write(payload)
    process.stdin.close()
    return process


def outcome(process):
    """What it printed as JSON, or else its status and its complaint."""
    with process:
        out, error = process.stdout.read(), process.stderr.read().decode()
    if process.returncode and not out:
        return process.returncode, error
    printed = json.loads(out or "{}")
    denial = printed.get("hookSpecificOutput", {}).get("permissionDecisionReason")
    assert (process.returncode, error) == ((2, denial) if denial else (0, ""))
    return printed


def judge(agent, tool, /, session="s1", **input):
    payload = {"tool_name": tool, "tool_input": input, "cwd": "/elsewhere", "session_id": session}
    answer = outcome(fire(agent, "PreToolUse", payload))
    return answer if isinstance(answer, tuple) else answer.get("hookSpecificOutput", {})


def test_a_hook_denies_on_every_fault_and_never_says_allow(serve, extension, notes):
    install("claude", extension(GUARDS))
    assert hooks("claude").keys() == {"SessionStart", "PreToolUse"}
    matches = re.compile(hooks("claude")["PreToolUse"][0]["matcher"]).search
    assert all(map(matches, ["Bash", "Monitor", "Write", "Edit", "NotebookEdit"]))
    assert not any(map(matches, ["Read", "BashOutput", "mcp__pillion__mine"]))
    script = Path(os.environ["PILLION_HOME"], "hosts/claude/pillion-hook.py")
    script.write_text(re.sub(r"(?m)^(STARTING|SILENCE) = \d+", r"\1 = 150", script.read_text()))
    peer = serve("--agent", "claude")
    started = outcome(fire("claude", "SessionStart", {}))  # it waits for the server
    assert "names 'ls', but Claude Code does that work in its shell" in started["systemMessage"]
    assert Path(os.environ["PILLION_HOME"], "hosts/claude/run").stat().st_mode & 0o077 == 0
    peer.shake_hands(elicitation={})

    assert judge("claude", "Bash", command="ls", timeout=2000) == {}
    assert notes() == ["['bash', {'command': 'ls', 'timeout': 2.0}, 'elsewhere']"]
    assert judge("claude", "Write", file_path="edit", content="x") == {
        "hookEventName": "PreToolUse",
        "updatedInput": {"file_path": "edited", "content": "x"},
    }
    for command, fault in [("raise", "KeyError"), ("hang", "within 0.1 s")]:
        denial = judge("claude", "Bash", command=command)
        assert denial["permissionDecision"] == "deny"
        assert fault in denial["permissionDecisionReason"]
    for answer, reason in [(True, None), (False, "A guard blocked this call.")]:
        asking = fire(
            "claude", "PreToolUse", {"tool_name": "Bash", "tool_input": {"command": "ask"}}
        )
        result = {"action": "accept", "content": {"answer": answer}}
        peer.write(
            json.dumps({"jsonrpc": "2.0", "id": peer.read()["id"], "result": result}).encode()
        )
        assert (
            outcome(asking).get("hookSpecificOutput", {}).get("permissionDecisionReason") == reason
        )
    for payload in [
        b"",
        b"[]",
        b"\xff{",
        b"[" * 100_000,
        {},
        {"tool_name": "Bash", "tool_input": {}},
    ]:
        status, complaint = outcome(fire("claude", "PreToolUse", payload))
        assert (status, complaint[:7]) == (2, "Blocked")
    assert peer.call("mine") == "ran"
    status, complaint = judge("claude", "Bash", command="die")
    assert (status, "pillion doctor" in complaint) == (2, True)
    script.unlink()
    assert outcome(fire("claude", "PreToolUse", b""))[0] == 2
    assert outcome(fire("claude", "SessionStart", b""))[0] == 1


def test_each_codex_thread_has_its_own_server(serve, extension, notes):
    source = """
        ext.guard("write")(lambda call, ctx: Block(f"{os.getpid()} {ctx.session_id}"))
        ext.guard("edit")(lambda call: call.input.update(path="other"))
        ext.guard("bash")(lambda call: 1 / 0)
        ext.tool(lambda: "ran", name="mine")
    """
    assert "/hooks" in install("codex", extension(source))[0]
    first, second = serve("--agent", "codex"), serve("--agent", "codex")
    for peer, thread in ((first, "a"), (second, "b")):
        reply = peer.shake_hands().ask("tools/call", name="mine", _meta={"threadId": thread})
        assert "not running Pillion's hooks" in reply["result"]["content"][1]["text"]
    for peer, thread in ((first, "a"), (second, "b")):
        denial = judge("codex", "apply_patch", session=thread, command="*** Add File: x")
        assert denial["permissionDecisionReason"] == f"{peer.process.pid} {thread}"
    assert "ZeroDivisionError" in judge("codex", "Bash", command="ls")["permissionDecisionReason"]
    edit = judge("codex", "apply_patch", command="*** Update File: x\n-a\n+b")
    assert "cannot take a guard's edit" in edit["permissionDecisionReason"]


def test_a_file_that_no_longer_loads_blocks_only_what_it_guarded(pillion, serve, extension):
    broken = extension('ext.guard("write")(lambda call: None)', "broken")
    grown = extension('ext.guard("bash")(lambda call: None)', "grown")
    install("claude", broken, grown)
    broken.write_text("def")
    extension('ext.guard("bash", "read")(lambda call: None)', "grown")
    serve("--agent", "claude").shake_hands()
    assert (
        "has no hook for the guard" in outcome(fire("claude", "SessionStart", {}))["systemMessage"]
    )
    assert "broken.py" in judge("claude", "Write", file_path="a")["permissionDecisionReason"]
    assert judge("claude", "Bash", command="ls") == {}
    report = pillion("doctor")
    assert (report.returncode, report.stdout.count("FAULT")) == (1, 2)
    assert "pillion update" in report.stdout


def test_a_hook_denies_when_the_server_is_absent_late_hung_or_has_no_record(serve, extension):
    install("claude", extension(GUARDS))
    hook = Path(os.environ["PILLION_HOME"], "hosts/claude/pillion-hook.py")
    source = hook.read_text()

    def without(patience):
        hook.write_text(re.sub(rf"(?m)^{patience} = \d+", f"{patience} = 0.001", source))
        status, complaint = judge("claude", "Bash", command="hang")
        assert status == 2
        return complaint

    assert "not running" in without("STARTING")
    server = serve("--agent", "claude").shake_hands().process
    assert "nobody answered in time" in without("LATEST")
    server.send_signal(signal.SIGSTOP)
    assert "timed out" in without("SILENCE")
    server.kill()
    server.wait()
    hook.write_text(source)
    hook.with_name("pillion.json").unlink()
    serve("--agent", "claude").shake_hands()
    denial = judge("claude", "Bash", command="ls")
    assert "Nothing is installed" in denial["permissionDecisionReason"]


def test_the_hosts_inputs_become_pis():
    edit = {"file_path": "a", "path": "decoy", "old_string": "x", "new_string": "y"}
    assert tools.as_pi("claude", "Edit", edit) == [
        ("edit", {"path": "a", "edits": [{"oldText": "x", "newText": "y"}]})
    ]
    assert tools.as_pi("claude", "Grep", {"pattern": "x", "-i": True}) == [
        ("grep", {"pattern": "x", "ignoreCase": True})
    ]
    assert tools.as_pi("claude", "WebFetch", {"url": "u"}) == [("WebFetch", {"url": "u"})]
    patch = """*** Begin Patch
*** Add File: new file
+hello
  *** Delete File: .env
*** Update File: old
*** Move to: moved
@@ def f():
 same
-before
+after
*** End Patch"""
    assert tools.as_pi("codex", "apply_patch", {"command": patch.replace("\n", "\r\n")}) == [
        ("write", {"path": "new file", "content": "hello\n"}),
        ("write", {"path": ".env", "content": ""}),
        (
            "edit",
            {"path": "old", "edits": [{"oldText": "same\nbefore\n", "newText": "same\nafter\n"}]},
        ),
        ("write", {"path": "moved", "content": "same\nafter\n"}),
    ]
    with pytest.raises(ValueError, match="no file"):
        tools.as_pi("codex", "apply_patch", {"command": "nonsense"})
