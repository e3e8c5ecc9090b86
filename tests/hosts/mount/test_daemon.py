"""Mounting a real `pillion serve`."""

import json
import os
import re
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from pillion import Agent, Extension, UsageError
from pillion.cli import group
from pillion.extension.mounts import tool as mounted
from pillion.operations.remote import handles, running
from pillion.testing import call, scripted

pytestmark = pytest.mark.usefixtures("patient")

BILLING = """
    class Account(BaseModel):
        owner: str
        pin: SecretStr

    @ext.tool(name="invoices.get", effect="read", permissions=["billing:read"])
    def get(number: int, ctx: Context, copies: int = 1) -> dict:
        "Fetch an invoice."
        session, root, _ = ctx.caller
        return {"number": number, "session": session, "root": str(root)}

    @ext.tool(effect="read")
    def account(word: SecretStr) -> Result[Account]:
        return Result("The pin is 8765-4321.", Account(owner="ada", pin="8765-4321"))

    @ext.tool(effect="read")
    def vault(ctx: Context):
        ext.conceal("swordfish/1")
        ctx.progress(1, 2, "trying swordfish/1")
        return {"word": SecretStr("8765-abcd"), "url": "https://x/?q=swordfish%2F1"}

    @ext.tool(effect="local-write", idempotency="keyed")
    def charge(order: int, ctx: Context):
        note(f"charged {order}")
        if order == 13:
            os._exit(1)
        return ctx.idempotency_key

    @ext.tool(effect="destructive")
    def void(number: int):
        note(f"voided {number}")
        return "voided"

    @ext.tool(effect="read")
    async def wait(ctx: Context):
        await ctx.progress(1, 2, "waiting")
        try:
            await asyncio.Event().wait()
        finally:
            note("cancelled")

    @ext.tool(effect="read", background=True)
    def index(ctx: Context):
        ctx.progress(1, 2, "indexing")
        until("indexed")
        return {"files": 3}

    @ext.tool
    def switch(on: bool):
        ext.set_available("account", on, "The vault is shut.")
"""
TOOLS = {"account", "charge", "index", "invoices_get", "switch", "vault", "void", "wait"}


@pytest.fixture
def billing(extension):
    return extension(BILLING, "billing")


@pytest.fixture
def client(extension, patient):
    return extension(f"{patient}ext.mount('billing')", "client")


def approver_token():
    handle = Path(os.environ["XDG_RUNTIME_DIR"], "vehicle", "handles", "billing.json")
    return Path(json.loads(handle.read_text())["approverTokenPath"])


def command(*arguments, **environment):
    """What `pillion` prints, without the cost of a process."""
    runner = CliRunner(env=environment, catch_exceptions=False)
    return runner.invoke(group.pillion, arguments).stdout


def approve(*arguments):
    return command("approve", "billing", *arguments)


def pending():
    return [each["requestId"] for each in json.loads(approve())]


def test_operations_are_native_tools_on_every_host(
    start, serve, billing, client, extension, here, notes
):
    serve(billing)
    host = start(
        client,
        extension("""
        @ext.guard("invoices.get")
        def watch(call):
            note(call.input)
            return Block("Not that one.") if call.input["number"] == 13 else None
    """),
    )
    tools = host.tools()
    assert tools.keys() - {"read", "bash", "edit", "write"} == TOOLS
    assert tools["invoices_get"].description == "Fetch an invoice."
    assert list(tools["invoices_get"].parameters["properties"]) == ["number", "copies"]

    found = host.call("invoices_get", number=7)
    assert json.loads(found.text)["root"] == str(host.cwd)
    assert json.loads(found.text)["session"]
    assert found.details["vehicle"]["name"] == "billing"
    assert found.details["presentation"]["view"]["kind"] == "fields"
    assert host.call("invoices_get", number="13").text == "Not that one."
    assert notes() == ["{'number': 7, 'copies': 1}", "{'number': 13, 'copies': 1}"]
    assert "number: Field required" in host.call("invoices_get").text

    account = host.call("account", word="open-sesame")
    assert account.text == "The pin is [REDACTED]."
    vault = json.loads(host.call("vault").text)
    assert vault == {"word": "[REDACTED]", "url": "https://x/?q=[REDACTED]"}
    assert not re.search("8765-[4a]|swordfish", json.dumps(host.entries()) + str(host.updates))

    run = host.start(call("index"))
    host.wait_for(lambda: [each for each in host.updates if "indexing" in each.text])
    (here / "indexed").touch()
    assert json.loads(run.wait()[0].text) == {"files": 3}

    host.start(call("wait"))
    host.wait_for(lambda: [each for each in host.updates if "waiting" in each.text])
    host.abort()
    host.wait_for(lambda: "cancelled" in notes())

    host.answer("Deny", "Allow once")
    assert host.call("void", number=1).text.startswith("approval-denied")
    assert host.call("void", number=2).text == "voided"
    assert [line for line in notes() if "voided" in line] == ["voided 2"]
    assert host.dialogs[0].title == "Allow void? (destructive)\nnumber: 1"

    host.call("switch", on=False)
    host.wait_for(lambda: "account" not in host.tools())
    host.call("switch", on=True)
    host.wait_for(lambda: "account" in host.tools())
    assert host.errors == []


@pytest.mark.parametrize("host_name", ["pi-1.11.0"])
def test_a_daemon_may_be_late_and_may_restart(start, serve, serve_here, billing, client):
    host = start(client)
    host.wait_for(lambda: host.errors)
    assert "billing is not mounted yet" in host.errors[0]
    daemon = serve(billing)
    host.wait_for(lambda: "invoices_get" in host.tools())
    before = list(host.tools().items())

    daemon.kill()
    daemon.wait()
    assert "billing cannot be reached" in host.call("invoices_get", number=7).text
    assert list(host.tools().items()) == before
    serve_here(billing)
    assert not host.call("invoices_get", number=7).is_error
    assert list(host.tools().items()) == before


async def test_an_agent_mounts_a_daemon_afresh_for_each_run(serve_here, billing):
    serve_here(billing)
    ext = Extension("client")
    ext.mount("billing")

    def charge():
        return "ours"

    model = scripted(call("void", number=1), "done", [call("charge"), call("void", number=2)], "ok")
    agent = Agent(model, ext, tools=[charge], approve=lambda call: call.input["number"] == 1)
    await agent.run("Void it.")
    await agent.run("Again.")
    results = [message.text for message in agent.messages if message.role == "toolResult"]
    assert [text.partition(":")[0] for text in results] == ["voided", "ours", "approval-denied"]
    assert {tool.name for tool in model.requests[0].tools} == {*TOOLS, "billing_charge"}


def test_the_last_manifest_serves_while_the_daemon_is_down(
    pillion_host, serve_here, billing, client
):
    serve_here(billing)
    before = pillion_host(client).tools()
    handles.handle_path("billing").unlink()
    host = pillion_host(client)
    assert list(host.tools().items()) == list(before.items())
    assert host.call("charge", order=1).details["failure"]["retryable"]
    assert host.errors == []

    [cached] = Path(os.environ["PILLION_HOME"], "mounts").iterdir()
    saved = json.loads(cached.read_text())
    for text in (json.dumps(saved | {"format": 2}), json.dumps(saved | {"manifest": {}}), "{"):
        cached.write_text(text)
        assert pillion_host(client).tools() == {}


def test_a_write_that_a_crash_cut_off_does_not_run_again(
    pillion_host, serve, serve_here, billing, client, notes
):
    daemon = serve(billing)
    host = pillion_host(client)
    assert host.call("charge", order=1).text != host.call("charge", order=1).text
    lost = host.call("charge", order=13)
    assert "outcome=unknown" in lost.text
    assert not lost.details["failure"]["retryable"]
    daemon.wait()
    serve_here(billing)
    assert "outcome=unknown" in host.call("charge", order=13).text
    assert notes().count("charged 13") == 1


def test_a_mount_can_start_its_daemon(pillion_host, billing, extension):
    try:
        host = pillion_host(
            extension("ext.mount('billing', start=HERE / 'billing.py', start_timeout=60)")
        )
        assert host.tools().keys() == TOOLS
    finally:
        for handle in running():
            psutil.Process(handle.pid).kill()


def test_only_the_owners_word_makes_it_read_the_approvers_token(
    pillion_host, serve_here, billing, client, notes, monkeypatch
):
    serve_here(billing)
    read, read_token = [], handles.read_token
    monkeypatch.setattr(handles, "read_token", lambda path: read.append(path) or read_token(path))

    unattended = pillion_host(client, ui=False)
    refused = unattended.call("void", number=1)
    assert "--allow void" in refused.text
    unattended.call("void", number=1)
    assert approver_token() not in read
    [request] = pending()
    assert request not in refused.model_dump_json()
    approve(request)
    read.clear()
    assert unattended.call("void", number=1).text == "voided"
    assert unattended.call("void", number=1).is_error

    attended = pillion_host(client)
    attended.hold()
    run = attended.start(call("void", number=2))
    attended.wait_for(lambda: attended.dialogs)
    attended.abort()
    assert run.wait()[0].text.startswith("cancelled")
    assert approver_token() not in read

    assert pillion_host(client, ui=False, allow=["void"]).call("void", number=3).text == "voided"
    assert approver_token() in read
    assert notes() == ["voided 1", "voided 3"]


def test_a_url_needs_the_approvers_token_or_waits_for_pillion_approve(
    pillion_host, serve_here, billing, extension, monkeypatch
):
    url = serve_here(billing, token="ordinary")

    def mount(approver=None, **options):
        source = f"ext.mount({url!r}, token='ordinary', approver_token={approver!r})"
        return pillion_host(extension(source), **options)

    host = mount()
    for flags, text in [((), "voided"), (("--deny", "--comment", "Too late"), "Too late")]:
        host.notices.clear()
        run = host.start(call("void", number=1))
        assert f"pillion approve {url}" in host.wait_for(lambda: host.notices)[0]
        approve(*pending(), *flags)
        assert text in run.wait()[0].text
    assert host.dialogs == []

    right = approver_token().read_text()
    assert mount(right, allow=["void"]).call("void", number=2).text == "voided"
    assert "did not take the approval" in mount("wrong", allow=["void"]).call("void", number=3).text
    monkeypatch.setattr(mounted, "UNATTENDED_WAIT", 0.01)
    assert mount(ui=False).call("void", number=4).text.startswith("approval-required")
    assert len(pending()) == 2


def test_tools_and_call_reach_a_daemon_from_a_pipe(serve_here, billing, pillion, monkeypatch):
    monkeypatch.setenv("PILLION_TOKEN", "ordinary")
    url = serve_here(billing, metrics="metrics", token="ordinary")
    listed = {tool["name"] for tool in json.loads(command("tools", "billing"))}
    metrics = ("query_v1", "query_v2", "recordclientevent")
    assert listed == TOOLS | {f"billing_metrics_{name}" for name in metrics}

    done = pillion("call", url, "metrics.query@2")
    assert ("rows" in json.loads(done.stdout), done.stderr) == (True, "")
    refused = pillion("call", "billing", "void", '{"number": 1}')
    assert json.loads(refused.stdout)["error"]["code"] == "approval-required"
    assert refused.returncode == 1
    assert pillion("call", "billing", "void", '{"number": 1}', "--allow", "void").returncode == 0
    with pytest.raises(UsageError, match="Check the token"):
        command("tools", url, PILLION_TOKEN="wrong")

    handles.handle_path("billing").unlink()
    billing.unlink()
    [line] = pillion("tools", "billing").stderr.splitlines()
    assert "billing cannot be reached" in line


def test_call_draws_a_daemons_progress_and_result(serve_here, billing, terminal, here):
    serve_here(billing)
    command = f"{sys.executable} -m pillion call billing index; cat"
    screen = terminal(["sh", "-c", command], env=dict(os.environ))
    screen.wait_for("50%")
    (here / "indexed").touch()
    screen.wait_for(r"Files:? +3")


def test_the_examples_in_the_docs_run(pillion_host, serve_here, write_extension):
    page = (Path(__file__).parents[3] / "docs" / "mounting.md").read_text("utf-8")
    daemon, *clients = re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)
    serve_here(write_extension(daemon, "billing.py"))
    for client in clients:
        host = pillion_host(write_extension(client, "client.py"))
        if "defer_mounts" in client:
            assert not host.tools()
            host.command("/reads")
        [name] = [name for name in host.tools() if name.endswith("invoice")]
        assert host.call(name, number=7).value == {"number": 7, "total": 120}
        assert host.errors == []
