"""Mounting an MCP server."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import psutil
import pytest

from pillion import Agent, Block, Context, Extension, UsageError
from pillion.extension.mounts.mcp import forms, session, transports
from pillion.testing import call, scripted

HERE = Path(__file__).parent
TRACKER = [sys.executable, str(HERE / "mcp_servers" / "tracker.py")]
TOKEN = "tracker-token-1234"
PNG = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
PID = {"name": "pid", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
WRITE = PID | {"name": "write_it", "annotations": {}}
LIMIT = 10_000


def plain(*tools, **listing):
    script = str(HERE / "mcp_servers" / "plain.py")
    return [sys.executable, "-S", script, json.dumps({"tools": tools, **listing})]


def text(words):
    return {"type": "text", "text": words}


def mounting(**options):
    ext = Extension("client")
    ext.mount("tracker", **options)
    return ext


@pytest.fixture(scope="module")
def origin():
    with subprocess.Popen(TRACKER, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.kill()


@pytest.fixture(params=["2026", "2025"])
def era(request):
    return request.param


@pytest.fixture
def remote(pillion_host, origin, era):
    url = origin + ("/mcp" if era == "2026" else "/legacy")
    return lambda **options: pillion_host(mounting(url=url, token=TOKEN, **options))


def facts(host):
    return json.loads(host.call("facts").text)


def test_every_page_of_tools_is_mounted_and_none_takes_a_name_in_use(remote):
    host = remote()
    tools = host.tools()
    assert {"search", "grow", "tracker_read"} <= tools.keys() and "read" not in tools
    assert tools["search"].description == "Search the issues."
    found = host.call("search", query="bugs", limit="2")
    assert (found.text, found.value) == ("2 for bugs", {"result": "2 for bugs"})
    assert host.call("search").text.startswith("invalid-input")


def test_a_tool_that_is_not_read_only_waits_for_approval(remote):
    host = remote()
    before = facts(host).get("closed", 0)
    assert host.call("close_issue", number=1).text.startswith("approval-denied")
    host.answer("Allow once")
    assert host.call("close_issue", number=2).text == "closed 2"
    assert facts(host)["closed"] == before + 1


@pytest.mark.parametrize(
    ("approval", "asks"),
    [({}, [0, 1]), (True, [1, 1]), (False, [0, 0]), ({"w*": False, "pid": True}, [1, 0])],
)
def test_the_owner_can_say_what_needs_approval(pillion_host, approval, asks):
    both = {"readOnlyHint": True, "destructiveHint": True}
    command = plain(PID, PID | {"name": "wipe", "annotations": both})
    ext = mounting(command=command, approval=approval)

    @ext.tool
    async def gated(ctx: Context):
        return {each.name: each.needs_approval for each in await ctx.get_all_tools()}

    host = pillion_host(ext, ui=False)
    assert [host.call(name).text.startswith("approval-req") for name in ("pid", "wipe")] == asks
    assert [host.call("gated").value[name] for name in ("pid", "wipe")] == asks


def test_a_remembered_hint_does_not_skip_approval(pillion_host):
    for tool, refused in ((PID, False), (PID | {"annotations": {}}, True)):
        slow = ["sh", "-c", 'until [ -e "$GATE" ]; do sleep 0.05; done; exec "$@"', "-", *plain()]
        gate = Path(os.environ["HOME"], f"gate-{refused}")
        if not refused:
            gate.touch()
        env = {"LISTING": json.dumps({"tools": [tool]}), "GATE": str(gate)}
        host = pillion_host(mounting(command=slow, env=env))
        assert "pid" in host.tools()
        run = host.start(call("pid"))
        gate.touch()
        assert run.wait()[0].text.startswith("approval-denied") == refused


def test_progress_shows_and_a_stop_reaches_the_server(remote):
    host = remote(approval=False)
    before = facts(host).get("cancelled", 0)
    run = host.start(call("wait"))
    assert host.wait_for(lambda: host.updates)[0].text == "halfway"
    host.abort()
    assert "outcome=unknown" in run.wait()[0].text
    host.wait_for(lambda: facts(host).get("cancelled") == before + 1)


def test_a_call_that_hangs_has_a_deadline(remote):
    said = remote(approval=False, timeout=0.2).call("wait").text
    assert said.startswith("deadline-exceeded") and "outcome=unknown" in said


def test_a_tool_that_the_server_adds_appears(remote, era):
    host = remote(approval=False)
    host.call("grow", name=f"new_{era}")
    host.wait_for(lambda: f"new_{era}" in host.tools())
    assert host.call(f"new_{era}").text == "new"


def test_the_server_can_ask_a_person(remote, era):
    host = remote()
    host.answer("0", "3", "Red", "", "Done")
    assert json.loads(host.call("ask").text) == [era, "accept", {"count": 3, "colour": "r"}]
    assert host.dialogs[0].title == "The MCP server tracker asks: Which?\ncount"
    assert "minimum" in host.dialogs[1].title
    assert json.loads(host.call("ask").text) == [era, "cancel", None]


def test_a_wrong_token_is_named_as_the_likely_cause(pillion_host, origin):
    [warning] = pillion_host(mounting(url=f"{origin}/mcp", token="wrong")).errors
    assert "HTTP 401" in warning and "token" in warning


def test_a_server_on_loopback_is_not_reached_through_a_proxy(pillion_host, origin, monkeypatch):
    for name, value in {"http_proxy": "http://127.0.0.1:1", "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    assert "search" in pillion_host(mounting(url=f"{origin}/mcp", token=TOKEN)).tools()


def test_a_warning_calls_the_server_what_it_is(pillion_host):
    host = pillion_host(mounting(command=plain(PID | {"name": "bash"})))
    assert "The MCP server tracker has names that other tools have" in str(host.errors)


def test_either_field_of_a_result_is_enough(pillion_host, origin):
    host = pillion_host(mounting(url=f"{origin}/mcp", headers={"Authorization": f"Bearer {TOKEN}"}))

    def reply(*content, **fields):
        return host.call("reply", result={"content": content, **fields})

    assert json.loads(reply(structuredContent={"count": 6}).text) == {"count": 6}
    assert reply(text("Six."), structuredContent={"count": 6}).text == 'Six.\n\n{"count":6}'
    assert reply(text('{"count": 6}'), structuredContent={"count": 6}).text.count("6") == 1
    assert reply(text("Six."), structuredContent={"content": "Six."}).text == "Six."
    assert reply(PNG, structuredContent={"content": [PNG]}).text == ""
    assert reply().text == "(no output)"
    failed = reply(text("No such issue."), isError=True)
    assert (failed.is_error, failed.text) == (True, "No such issue.")

    note = {"type": "resource", "resource": {"uri": "note://1", "text": "Hello"}}
    link = {"type": "resource_link", "uri": "note://2", "name": "Two"}
    mixed = reply(PNG, note, link, PNG | {"mimeType": "image/svg+xml"}, PNG | {"data": "?"})
    assert mixed.content[0].data == PNG["data"]
    assert [block.text for block in mixed.content[1:]] == [
        "[note://1]\nHello",
        "[Two](note://2)",
        "[Not shown: image, image/svg+xml]",
        "[Not shown: image, image/png]",
    ]

    assert len(reply(text("x" * 2_000_000)).text) <= 16_384
    login = {"password": "hunter2"}
    for result in (
        reply(text(json.dumps(login))),
        reply(text(json.dumps(login)), structuredContent=login),
        reply(text("In."), PNG, structuredContent=login),
        reply(text("hunter2"), structuredContent=login),
        reply(text("Use hunter2222."), PNG, structuredContent={"password": "hunter2222"}),
        reply(text(f"Bad token {TOKEN}"), isError=True),
    ):
        assert "[REDACTED]" in result.text
        assert not re.search(f"hunter2|{TOKEN}", result.text + json.dumps(result.details))


def test_a_stdio_server_gets_little_and_is_restarted_after_a_crash(pillion_host, tmp_path):
    os.environ["UNRELATED"] = "1"
    env = {"TRACKER_KEY": "key-of-the-tracker"}
    command = plain(PID, WRITE)
    host = pillion_host(mounting(command=command, env=env, cwd=tmp_path), allow=["write_it"])
    assert host.call("pid", run="said = os.getcwd()").text == str(tmp_path.resolve())
    names = host.call("pid", run="said = ' '.join(os.environ)").text
    assert "TRACKER_KEY" in names and "UNRELATED" not in names
    host.call("pid", run="print('using', os.environ['TRACKER_KEY'], file=sys.stderr)")
    host.wait_for(lambda: "tracker: using [REDACTED]" in host.log)

    crash_once = "f = open(%r, 'ab', 0); f.write(b'x'); f.tell() > 1 or os._exit(1)"
    said = host.call("write_it", run=crash_once % "write").text
    assert said.startswith("connection-lost") and "outcome=unknown" in said
    assert host.call("pid", run=crash_once % "read").text.isdigit()
    assert [(tmp_path / name).read_text() for name in ("write", "read")] == ["x", "xx"]


def test_what_a_server_started_ends_with_it(pillion_host):
    host = pillion_host(mounting(command=plain(PID)))
    start = "import subprocess; said = subprocess.Popen(['sleep', '600']).pid"
    child = psutil.Process(int(host.call("pid", run=start).text))
    host.close()
    with contextlib.suppress(psutil.NoSuchProcess):
        assert child.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("id_last", [False, True])
def test_a_line_past_the_limit_fails_its_call_and_no_other(pillion_host, monkeypatch, id_last):
    monkeypatch.setattr(transports, "MAX_BYTES", LIMIT)
    host = pillion_host(mounting(command=plain(PID)))
    id, result = '"jsonrpc":"2.0","id":%d', '"result":{"content":[]%%s}'
    frame = f"{{{result},{id}}}" if id_last else f"{{{id},{result}}}"
    send = f"line = {frame!r} % request.pop('id'); print(line % (' ' * ({{}} - len(line) + 2)))"

    def reply(size):
        return host.call("pid", run=send.replace("{}", str(size)) + "; sys.stdout.flush()").text

    before = host.call("pid").text
    assert reply(LIMIT) == "(no output)"
    assert reply(LIMIT + 1).startswith("response-too-large")
    assert host.call("pid").text == before


def test_a_line_without_end_is_not_held_and_ends_the_server(pillion_host, monkeypatch):
    monkeypatch.setattr(transports, "MAX_BYTES", LIMIT)
    monkeypatch.setattr(transports, "MAX_SKIPPED_BYTES", 20_000_000)
    host = pillion_host(mounting(command=plain(WRITE), approval=False))
    assert host.call("write_it", run="print('x' * 20_000_000)").text.isdigit()
    tracemalloc.start()
    said = host.call("write_it", run="print('x' * 20_000_001, end='', flush=True); input()").text
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "is not MCP" in said and peak < 5_000_000


@pytest.mark.parametrize("stream", [False, True])
def test_a_body_or_an_event_past_the_limit_fails_once(remote, monkeypatch, stream):
    monkeypatch.setattr(transports, "MAX_BYTES", LIMIT)
    host = remote()
    before = facts(host).get("floods", 0)
    assert host.call("flood", size=LIMIT - 300, stream=stream).text.startswith("xxx")
    assert host.call("flood", size=LIMIT, stream=stream).text.startswith("response-too-large")
    assert facts(host)["floods"] == before + 2


def test_a_hundred_stray_lines_in_a_row_are_passed_over(pillion_host):
    host = pillion_host(mounting(command=plain(WRITE), approval=False))
    assert host.call("write_it", run="print('hello\\n' * 100)").text.isdigit()
    assert "is not MCP" in host.call("write_it", run="print('hello\\n' * 101)").text


def test_only_so_many_lines_of_stderr_are_logged(pillion_host, monkeypatch, caplog):
    monkeypatch.setattr(transports, "MAX_LOG_LINES", 2)
    host = pillion_host(mounting(command=plain(PID)))
    host.call("pid", run="print('one\\ntwo\\nthree', file=sys.stderr)")
    host.wait_for(lambda: "tracker: two" in host.log)
    host.close()
    assert "tracker: three" not in caplog.text


def test_a_server_may_list_only_so_many_tools(pillion_host, monkeypatch):
    monkeypatch.setattr(session, "MAX_OPERATIONS", 1)
    named = [PID | {"name": "n" * size} for size in (256, 257)]
    counts = [len(pillion_host(mounting(command=plain(each))).tools()) for each in named]
    assert counts == [1, 0]
    assert "lists over 1 tools" in pillion_host(mounting(command=plain(PID, WRITE))).errors[0]


def test_a_form_of_too_many_fields_is_cancelled(remote, monkeypatch):
    host = remote()
    for most, dialogs in ((3, 0), (4, 1)):  # the server's has four
        monkeypatch.setattr(forms, "MAX_FIELDS", most)
        assert (json.loads(host.call("ask").text)[1], len(host.dialogs)) == ("cancel", dialogs)


def test_half_a_surrogate_pair_and_a_flood_of_progress_do_no_harm(pillion_host):
    host = pillion_host(mounting(command=plain(PID)))
    assert host.call("pid", run="said = 'a' + chr(0xD83D)").text == "a\ufffd"
    flood = """for done in range(1, 5001):
        step = {**request["params"]["_meta"], "progress": done, "message": str(done)}
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": step}))"""
    host.call("pid", run=flood)
    assert host.updates[-1].text == "5000" and len(host.updates) < 5000


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("no-such-program --stdio", "no-such-program"),
        ([sys.executable, "-S", "-c", "raise SystemExit('No database.')"], "No database."),
        ([sys.executable, "-S", "-c", "print('hello\\n' * 150); input(); input()"], "not MCP"),
        (plain({"name": 7}), "unusable answer"),
    ],
)
def test_a_server_that_does_not_start_costs_a_warning(pillion_host, command, cause):
    host = pillion_host(mounting(command=command))
    [warning] = host.errors
    assert "The MCP server tracker" in warning and cause in warning
    assert host.tools() == {}


def test_a_server_that_hangs_is_ended(pillion_host, monkeypatch):
    monkeypatch.setattr(transports, "GRACE", 0.05)
    host = pillion_host(mounting(command=["sleep", "613"], start_timeout=0.3))
    assert "did not list its tools in 0.3 s" in host.wait_for(lambda: host.errors)[0]

    def running():
        found = psutil.process_iter(["ppid", "cmdline"])
        return {"ppid": os.getpid(), "cmdline": ["sleep", "613"]} in (each.info for each in found)

    host.wait_for(lambda: not running())


def test_a_repeating_cursor_or_a_garbled_result_costs_one_failure_at_most(pillion_host):
    host = pillion_host(mounting(command=plain(PID, nextCursor="again")))
    assert list(host.tools()) == ["pid"]
    assert host.call("pid", result={"content": 7}).text.startswith("invalid-response")
    assert host.call("pid").text.isdigit()


def test_an_agent_has_the_tools_at_once_on_each_loop_and_leaves_no_process(origin):
    ext = mounting(command=plain(PID, WRITE))
    ext.mount("remote", url=f"{origin}/mcp", token=TOKEN, only=["search"])
    search = call("search", query="bugs")
    model = scripted([call("pid"), search], "done", [call("write_it"), search], "done")
    agent = Agent(model, extensions=[ext], approve=lambda call: True)
    asyncio.run(agent.run("One."))
    asyncio.run(agent.run("Two."))
    assert [tool.name for tool in model.requests[0].tools] == ["pid", "write_it", "search"]
    said = [message.text for message in agent.messages if message.role == "toolResult"]
    assert said[1::2] == ["5 for bugs"] * 2
    pids = set(map(int, said[::2]))
    assert len(pids) == 2 and not any(map(psutil.pid_exists, pids))


def test_a_mount_can_be_served_over_mcp_in_turn(pillion_mcp, write_extension):
    source = "from pillion import Extension\next = Extension('a')\n"
    host = pillion_mcp(write_extension(f"{source}ext.mount('b', command={plain(PID)})"))
    assert host.call("pid").text.isdigit()


def test_a_guard_judges_a_servers_tool(pillion_host):
    ext = mounting(command=plain(PID))
    ext.guard("pid")(lambda call: Block("Not now."))
    assert pillion_host(ext).call("pid").text == "Not now."


@pytest.mark.parametrize("host_name", ["native", "pi-1.11.0"])
def test_a_real_host_calls_a_server_and_asks_for_approval(host, write_extension):
    source = "from pillion import Extension\next = Extension('a')\n"
    running = host(write_extension(f"{source}ext.mount('b', command={plain(PID, WRITE)})"))
    server = psutil.Process(int(running.call("pid").text))
    assert running.call("write_it").text.startswith("approval-denied")
    running.answer("Allow once")
    assert running.call("write_it").text == str(server.pid)
    running.close()
    assert psutil.wait_procs([server], 20)[1] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": "a", "url": "http://127.0.0.1"}, "either command= or url="),
        ({"command": "a", "token": "b"}, "token= does not go with command="),
        ({"command": []}, "list of strings"),
        ({"command": "a", "env": {"KEY": None}}, "KEY must be a string"),
        ({"command": "a", "approval": ["a"]}, "True, False or a dict"),
        ({"command": "a", "timeout": 0}, "positive number"),
        ({"url": "127.0.0.1/mcp"}, "must start with http"),
        ({"url": "http://127.0.0.1", "headers": {"A": "b\r\nC: d"}}, "one line"),
        ({"url": "http://127.0.0.1", "header": {}}, "Did you mean 'headers'"),
    ],
)
def test_a_mistaken_mount_is_refused_where_it_is_written(options, message):
    with pytest.raises(UsageError, match=message):
        mounting(**options)


def test_a_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[mcp\]'"):
        mounting(command="a")


def test_the_page(pillion_host, write_extension, origin, tmp_path, monkeypatch):
    page = (HERE.parents[2] / "docs" / "mcp-servers.md").read_text()
    server, *clients = re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)
    write_extension(server, "notes_server.py")
    monkeypatch.chdir(tmp_path)
    os.environ["TRACKER_TOKEN"] = TOKEN
    source = "\n".join(clients).replace("https://tracker.example", origin)
    host = pillion_host(write_extension(source))
    assert host.call("find_notes", word="milk").text == "Buy milk."
    assert host.call("tracker_close_issue", number=2).text == "closed 2"
    assert host.call("tracker_close_issue", number=1).text == "Issue 1 stays open."


async def test_an_agent_reports_a_guards_typo_once_the_server_has_listed_its_tools(patient, caplog):
    ext = mounting(command=plain(PID))
    ext.guard("pid", "pidd")(lambda call: None)
    agent = Agent(scripted("One.", "Two."), extensions=[ext])
    for _ in range(2):
        await agent.run("Go.")
    assert re.findall(r"names '(\w+)', but there is no such tool", caplog.text) == ["pidd"]
