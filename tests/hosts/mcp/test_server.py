"""`pillion mcp` as a process: its transports, and the clients that people use."""

import asyncio
import json
import os
import re
import runpy
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from pillion.testing import PiSetup, call
from pillion.testing.scratch import scratch_env

TOOLS = Path(__file__).parents[3] / ".tools"
TOKEN = "t" * 32
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
}

SOURCE = """
    print("loading")
    ext.flag("greeting", "hello")

    class Dropped(BaseModel):
        table: str
        by: str | None

    @ext.tool(effect="destructive")
    async def drop(table: str, ctx: Context) -> Dropped:
        '''Drop a table.'''
        note(f"drop {table}")
        await ctx.progress(1, 2, "asking")
        return Dropped(table=table, by=await ctx.ui.input("Who are you?"))

    @ext.tool(effect="read")
    async def say(ctx: Context, text: str = ""):
        '''Repeat some text.'''
        print("stray")
        os.system("cat; echo stray")
        return text or ctx.flags["greeting"]

    @ext.tool
    async def sleep():
        '''Wait to be cancelled.'''
        note("asleep")
        try:
            await asyncio.Event().wait()
        finally:
            note("cancelled")

    @ext.tool
    def hang():
        '''Never return.'''
        note("hanging")
        until("never")

    @ext.tool
    async def switch(on: bool):
        '''Make `say` available, or not.'''
        ext.set_available(say, on, "It is off.")
"""


@pytest.fixture
def source(extension):
    return extension(SOURCE)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One server over HTTP, with a token of its own making, for the tests that leave it running."""
    home = tmp_path_factory.mktemp("shared")
    prelude = runpy.run_path(Path(__file__).parents[1] / "conftest.py")["PRELUDE"]
    (source := home / "demo.py").write_text(prelude + textwrap.dedent(SOURCE + SCENARIOS))
    command, env = (
        [sys.executable, "-m", "pillion", "mcp", "-e", source, "--http"],
        scratch_env(home),
    )
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        url, file = process.stdout.readline().strip(), Path(env["PILLION_HOME"], "mcp-token")
        yield SimpleNamespace(url=url, file=file, token=file.read_text().strip(), home=home)
        process.kill()


def test_a_bad_frame_gets_an_error_and_the_server_goes_on(serve, source):
    peer = serve("-e", source, "--greeting", "hi").shake_hands()
    call = b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"say","arguments":%b}}'
    for line, id, code in [
        (b"not json", None, -32700),
        (b"\xff\xfe\xfd", None, -32700),
        (b"[]", None, -32600),
        (b"[" * 100_000, None, -32700),
        (b'{"jsonrpc": "2.0", "id": null, "method": "ping"}', None, -32600),
        (b'{"id": 3, "method": 4}', 3, -32600),
        (b'{"jsonrpc": "2.0", "id": 4, "method": "nonsense"}', 4, -32601),
        (call % b"[1]", 7, -32602),
        (call % b'{"text": "%b"}' % (b"x" * 32 * 2**20), 7, -32600),
    ]:
        peer.write(line)
        reply = peer.read()
        assert (reply["id"], reply["error"]["code"]) == (id, code)
    peer.write(b"\r\n\xef\xbb\xbf" + call % '{"text": "a\u2028b \\ud83d"}'.encode() + b"\r")
    assert peer.read()["result"]["content"][0]["text"] == "a\u2028b \ufffd"
    assert peer.call("say", text="y" * 2_000_000).startswith("yyy")
    assert peer.call("say") == "hi"
    assert "--allow drop" in peer.call("drop", table="t")


def test_a_change_of_tools_is_announced_only_if_there_is_one(serve, source):
    peer = serve("-e", source).shake_hands()
    for on in (True, False, False):
        peer.send("tools/call", name="switch", arguments={"on": on})
    heard = [peer.read() for _ in range(4)]
    assert [each["method"] for each in heard if "method" in each] == [
        "notifications/tools/list_changed"
    ]
    peer.send("tools/list")
    listed = peer.read()["result"]["tools"]
    assert [tool["name"] for tool in listed] == ["drop", "hang", "sleep", "switch"]
    assert listed[0]["annotations"]["destructiveHint"]
    assert "It is off." in peer.call("say")


def test_an_answer_resumes_its_own_call_once_and_a_hung_tool_stalls_nothing(serve, source, notes):
    peer = serve("-e", source)
    peer.send("tools/call", name="hang", _meta=MODERN)

    def drop(asked=None, answer=None, table="t"):
        params = {"name": "drop", "arguments": {"table": table}, "_meta": MODERN}
        if asked:
            reply = {"action": "accept", "content": {"answer": answer}}
            params["requestState"] = asked["requestState"]
            params["inputResponses"] = dict.fromkeys(asked["inputRequests"], reply)
        reply = peer.ask("tools/call", **params)
        return reply.get("result") or reply["error"]

    approval = drop()
    assert drop(approval, "Allow once", table="other")["code"] == -32602
    question = drop(approval, "Allow once")
    assert drop(question, "Ada")["structuredContent"] == {"table": "t", "by": "Ada"}
    assert drop(question, "Ada")["code"] == -32602
    assert drop(drop(), "Yes please")["isError"]
    peer.process.stdin.close()
    assert peer.process.wait(30) == 0
    assert sorted(notes()) == ["drop t", "hanging"]


def test_a_blocked_event_loop_does_not_keep_the_process(serve, extension, notes):
    peer = serve(
        "-e",
        extension("""
        import pillion.hosts.mcp.main

        pillion.hosts.mcp.main.GRACE = 0.1

        @ext.tool
        async def block():
            note("blocking")
            until("never")
    """),
    ).shake_hands()
    peer.send("tools/call", name="block")
    while not notes():
        time.sleep(0.01)
    peer.process.stdin.close()
    assert peer.process.wait(60) == 0


async def test_the_python_client_works_over_http_in_both_eras(serve, source, notes):
    os.environ["PILLION_TOKEN"] = TOKEN
    process = serve("-e", source, "--http").process
    url = process.stdout.readline().decode().strip() + "/mcp"
    offered, steps = [], []

    async def elicit(_, params):
        offered.append(options := params.requested_schema["properties"]["answer"].get("enum"))
        return types.ElicitResult(action="accept", content={"answer": (options or ["Ada"])[0]})

    async def progress(*step):
        steps.append(step)

    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with httpx2.AsyncClient(headers=headers, timeout=None) as http:
        for mode in ("legacy", "auto"):
            transport = streamable_http_client(url, http_client=http)
            async with Client(transport, mode=mode, elicitation_callback=elicit) as client:
                result = await client.call_tool("drop", {"table": mode}, None, progress)
                assert result.structured_content == {"table": mode, "by": "Ada"}
                with pytest.raises(MCPError, match="Did you mean 'drop'"):
                    await client.call_tool("dropp")
        async with Client(streamable_http_client(url, http_client=http)) as client:
            async with client.listen(tools_list_changed=True) as changes:
                await client.call_tool("switch", {"on": False})
                await anext(aiter(changes))
            sleeping = asyncio.create_task(client.call_tool("sleep"))
            while "cancelled" not in notes():
                await client.list_prompts()
                if "asleep" in notes():
                    sleeping.cancel()
            hung = asyncio.create_task(client.call_tool("hang"))
            while "hanging" not in notes():
                await client.list_prompts()
            process.terminate()
            assert "may still be running" in (await hung).content[0].text
    assert process.wait(30) == 0
    assert notes() == ["drop legacy", "drop auto", "asleep", "cancelled", "hanging"]
    assert steps == [(1, 2, "asking")] * 2
    assert offered[0] == ["Allow once", "Deny"]  # one client cannot approve for the others


def test_http_needs_the_token_and_a_known_host_and_origin(shared):
    url = shared.url
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", url)
    assert shared.file.stat().st_mode & 0o077 == 0
    good = {"Authorization": f"Bearer {shared.token}"}
    good |= {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    good |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/list"}
    frame = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": MODERN}}

    with httpx2.Client(timeout=None) as http:

        def status(body=frame, **headers):
            return http.post(f"{url}/mcp", json=body, headers=good | headers).status_code

        assert status(Authorization="") == status(Authorization="Bearer wrong") == 401
        assert status(Origin="https://example.com") == status(Host="example.com") == 403
        assert status(body=[1]) == 400
        assert status() == status(Origin=url) == 200


def test_the_typescript_client_works_on_both_transports_in_both_eras(shared, source, notes):
    client = ["node", Path(__file__).with_name("client.mjs"), TOOLS / "mcp-client-2.6.0"]
    stdio = [sys.executable, "-m", "pillion", "mcp", "-e", source]
    http = [f"{shared.url}/mcp", shared.token]
    for mode, target, version in [
        ("legacy", stdio, "2025-11-25"),
        ("legacy", http, "2025-11-25"),
        ("auto", http, "2026-07-28"),
    ]:
        done = subprocess.run([*client, mode, *target], stdout=subprocess.PIPE, check=True)
        assert json.loads(done.stdout) == [version, {"table": "t", "by": "Ada"}]
    assert notes() + (shared.home / "notes").read_text().splitlines() == ["drop t"] * 3


def test_pis_own_mcp_client_calls_a_tool(closing, latest_pi_path, source):
    setup = closing(PiSetup(pi=latest_pi_path))
    server = {"command": sys.executable, "args": ["-m", "pillion", "mcp", "-e", str(source)]}
    config = {"mcpServers": {"demo": server | {"exposure": "direct"}}}
    (setup.agent_dir / "mcp.json").write_text(json.dumps(config))
    setup.model.add(call("mcp__demo__say", text="through Pi"))
    done = subprocess.run(
        [latest_pi_path, "--model", "scripted/scripted", "-p", "go"],
        cwd=setup.cwd,
        env=setup.env,
        input="",
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == "through Pi", done.stderr


SCENARIOS = """
    DOT = Image(b"\\x89PNG\\r\\n\\x1a\\n")
    ext.tool(lambda: "Simple text.", name="test_simple_text", description="Text.")
    ext.tool(lambda: DOT, name="test_image_content", description="An image.")
    ext.tool(lambda: 1 / 0, name="test_error_handling", description="An error.")

    @ext.tool(description="Three notices.")
    def test_tool_with_logging(ctx: Context):
        for step in ("started", "processing", "completed"):
            ctx.ui.notify(step)

    @ext.tool(description="Three steps.")
    def test_tool_with_progress(ctx: Context):
        for done in (0, 50, 100):
            ctx.progress(done, 100)

    @ext.tool(description="A question.")
    def test_elicitation(message: str, ctx: Context):
        return f"User response: {ctx.ui.input(message)}"

    @ext.command("test_simple_prompt")
    def simple(args, ctx):
        '''A prompt.'''
        ctx.send_user_message("This is a simple prompt.")

    @ext.command("test_prompt_with_image")
    def picture(args, ctx):
        '''A picture.'''
        from pillion.messages import ImageContent

        ctx.send_user_message([ImageContent(data="AAAA", mime_type="image/png")])
"""
# The others need what extensions do not have: resources, audio, sampling, forms of several fields,
# named arguments of prompts, and streams that resume.
APPLY = """completion-complete dns-rebinding-protection logging-set-level ping prompts-get-simple
    prompts-get-with-image prompts-list server-initialize server-sse-multiple-streams
    tools-call-elicitation tools-call-error tools-call-image tools-call-simple-text
    tools-call-with-logging tools-call-with-progress tools-list"""


def test_the_official_conformance_scenarios_that_apply_pass(shared, tmp_path):
    suite = TOOLS / "mcp-conformance-0.1.16" / "node_modules" / ".bin" / "conformance"
    command = ["node", Path(__file__).with_name("with_token.mjs"), f"{shared.url}/mcp"]
    command += [shared.token, suite]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    passed = re.findall(r"(\S+): [1-9]\d* passed, 0 failed", report)
    assert set(APPLY.split()) <= set(passed), report[-3000:]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "-e FILE.py"),
        (["-e", "gone.py"], "does not exist"),
        (["-e", "x", "--port=1"], "--http"),
    ],
)
def test_a_wrong_command_line_gets_a_sentence(pillion, arguments, advice):
    done = pillion("mcp", *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert advice in done.stderr
    assert "Traceback" not in done.stderr
