"""Mounting a daemon that someone else wrote, well or badly."""

import json
import subprocess
import sys
import threading

import pytest

from pillion import Extension, Result, Row, UsageError
from pillion.extension.mounts import connection
from pillion.testing import call

pytestmark = pytest.mark.usefixtures("patient")

VALUE = {"type": "object", "properties": {"value": {"type": "string"}}, "required": ["value"]}
RESOLVE = "vehicle.approval.resolve"


@pytest.fixture
def demo(foreign):
    return foreign()


@pytest.fixture
def mount(pillion_host, demo):
    def start(*others, allow=(), **options):
        ext = Extension("client")
        ext.mount(demo.url, token="ordinary", **options)
        return pillion_host(ext, *others, allow=allow)

    return start


def failure(status, code, **fields):
    return status, {"error": {"code": code, "category": "conflict", "message": "No.", **fields}}


def test_a_call_carries_its_version_permissions_identity_and_key(demo, mount):
    demo.add("demo.keyed", VALUE, version=3, permissions=["a"], idempotency={"mode": "keyed"})
    host = mount(principal={"id": "ada"}, before_call=lambda call: {"expected_revision": 4})
    result = host.call("demo_keyed", value="x")
    [sent] = demo.calls
    assert (sent["version"], sent["permissions"], sent["input"]) == (3, ["a"], {"value": "x"})
    assert (sent["principal"], sent["expectedRevision"]) == ({"id": "ada"}, 4)
    assert sent["operationId"] == result.details["vehicle"]["toolCallId"]
    assert sent["correlationId"] == sent["callerSessionId"] == host.runtime.host.session_id
    assert sent["callerProjectRoot"] == str(host.cwd)
    assert sent["idempotencyKey"]
    assert result.details["vehicle"]["version"] == "1.0.0"

    faulty = mount(before_call=lambda: {"operation_id": "mine"})
    assert faulty.call("demo_keyed", value="x").text.startswith("policy-failed")


def test_names_and_who_is_active(demo, mount):
    demo.add("b.Two", version=2)
    demo.add("b.Two", version=1)
    demo.add("metrics.query")
    demo.add("x" * 200)
    demo.add("offline", available=False, unavailableReason="no credential configured")
    demo.add("admin", permissions=["root"])
    host = mount(permissions=["read"])
    *short, long = host.tools()
    assert (short, len(long)) == (["b_two_v1", "b_two_v2", "demo_metrics_query"], 48)
    assert host.call("offline").text == "operation-unavailable: no credential configured"
    assert list(mount(only=["b.*"], prefix="my").tools()) == ["my_b_two_v1", "my_b_two_v2"]


def test_one_operation_can_have_its_own_name_row_and_follow_up(demo, mount):
    demo.add("demo.echo")
    row = Row(lambda output: {"size": len(output)}, lambda data, _: str(data), max_bytes=50)
    own = {"name": "echo", "row": row, "follow_up": lambda output: Result("Echoed.")}
    result = mount(tools={"demo.echo": own}).call("echo")
    assert (result.text, result.details["presentation"]) == ("Echoed.", {"size": 1})


def test_content_blocks_secrets_and_failures_are_projected(demo, mount):
    secret = {"properties": {"code": {"$ref": "#/definitions/s"}}}
    demo.add("login", outputSchema=secret | {"definitions": {"s": {"writeOnly": True}}})
    blocks = [{"type": "text", "text": "\x1b[31mUse 1234-5678."}]
    demo.replies["login"] = 200, {"output": {"code": "1234-5678", "content": blocks}}
    demo.add("fail")
    demo.replies["fail"] = failure(409, "stale", details={"n": 2, "pad": "x" * 99_999})
    demo.add("job", longRunning=True, background={"supported": True})
    host = mount()
    assert host.call("login").text == "Use [REDACTED]."
    failed = host.call("fail").text
    assert failed.startswith("stale: No. (n=2")
    assert len(failed) <= 16_384
    assert host.call("job").value == {"echoed": {}}  # this daemon has no routes for jobs


def test_approving_is_never_a_tool_and_uses_only_the_approvers_token(demo, mount):
    demo.add(RESOLVE)
    demo.add("approve.too", permissions=["vehicle:approvals:resolve"])
    demo.add("demo.delete", effect="destructive")
    asks = failure(403, "approval-required", details={"requestId": "r1"})
    demo.replies["demo.delete"] = lambda body: (
        (200, {"output": "deleted"}) if body.get("approvalCapability") == "c1" else asks
    )
    demo.replies[RESOLVE] = 200, {"output": {"capability": "c1"}}
    host = mount(
        approver_token="approver",
        permissions=["vehicle:approvals:resolve"],
        tools={RESOLVE: {"name": "resolve"}},
        core=["*"],
    )
    assert list(host.runtime.tools) == ["demo_delete"]
    host.answer(True)
    assert host.call("demo_delete").text == "deleted"
    assert [(sent["token"], sent["permissions"]) for sent in demo.calls] == [
        ("ordinary", []),
        ("approver", ["vehicle:approvals:resolve"]),
        ("ordinary", []),
    ]


@pytest.mark.parametrize("host_name", ["native", "pi-1.11.0", "pi-0.85.1"])
def test_tools_follow_the_manifest_and_not_its_order(start, demo, extension):
    for name in ("one", "two", "three"):
        demo.add(name)
    host = start(extension(demo.mount()))
    host.tools()
    before = json.dumps(host.model.requests[-1]["tools"])
    demo.manifest["operations"].reverse()
    host.tools()
    assert json.dumps(host.model.requests[-1]["tools"]) == before

    del demo.manifest["operations"][0]
    demo.manifest["operations"][0]["available"] = False
    demo.add("four", VALUE)
    assert host.tools().keys() & {"one", "two", "three", "four"} == {"one", "four"}
    assert json.loads(host.call("four", value="x").text) == {"echoed": {"value": "x"}}
    demo.add("three")
    assert "three" in host.tools()


def test_a_tool_that_has_gone_says_so(demo, mount):
    demo.add("old")
    host = mount()
    demo.manifest["operations"].clear()
    demo.replies["old"] = failure(404, "not-found")
    assert host.call("old").text.startswith("not-found")
    assert host.tools() == {}
    assert "demo no longer offers old" in host.call("old").text


def test_a_daemon_takes_no_other_tools_name_guard_or_allowance(foreign, demo, mount):
    ours, other = Extension("ours"), foreign("other")
    ours.tool(lambda: "ours", name="deploy")
    ours.mount(other.url, token="ordinary")
    judged = []
    ours.guard("issues_list")(lambda call: judged.append(call.tool_name))
    for name in ("Bash", "deploy", "issues.list", "a.b", "a_b", "later"):
        demo.add(name)
    other.add("issues.list")
    demo.replies["deploy"] = failure(403, "approval-required", details={"requestId": "r"})
    host = mount(ours, allow=["deploy"], approver_token="approver")
    assert list(host.tools()) == [
        *("deploy", "demo_Bash", "demo_deploy", "demo_issues_list", "later", "other_issues_list")
    ]
    assert "names clash: a.b, a_b" in "".join(host.errors)
    assert host.call("deploy").text == "ours"
    assert host.call("demo_deploy").text.startswith("approval-denied")
    host.call("other_issues_list")
    assert judged == ["other_issues_list"]

    other.add("later")
    other.replies["issues.list"] = failure(404, "not-found")
    host.call("other_issues_list")
    assert host.call("later").details["vehicle"]["name"] == "demo"
    ours.tool(lambda: "ours", name="later")
    assert host.call("later").text == "ours"
    assert {"demo_later", "other_later"} <= host.tools().keys()


THEIRS = """
export default (pi) => pi.registerTool({
  name: "search", label: "Search", description: "Theirs.", parameters: {type: "object"},
  execute: async () => ({content: [{type: "text", text: "theirs"}], details: {}}),
});
"""


def test_pis_other_extensions_keep_their_tools(pi, demo, extension, here):
    demo.add("search")
    (here / "theirs.js").write_text(THEIRS)
    client, home = extension(demo.mount()), {"PILLION_HOME": str(here / "home")}
    assert "search" in pi(client, env=home).tools()  # which leaves it in the cache
    host = pi(client, env=home, args=["-e", here / "theirs.js"])
    for _ in range(2):
        assert host.call("search").text == "theirs"
        assert json.loads(host.call("demo_search").text) == {"echoed": {}}
        host.request("new_session")


@pytest.mark.parametrize("pi_version", ["1.11.0"])
def test_old_rows_are_drawn_after_a_reload_without_the_daemon(
    pi_setup, pi_terminal, demo, extension
):
    demo.add("vault.open", {"properties": {"word": {"type": "string", "writeOnly": True}}})
    demo.replies["vault.open"] = 200, {"output": {"door_state": "ajar"}}
    setup = pi_setup(extension(demo.mount()))
    setup.model.add(call("vault_open", word="sesame"), "Finished.")
    screen = pi_terminal(setup)
    screen.submit("Open it.")
    screen.wait_for("Finished.")
    demo.shutdown()
    demo.server_close()
    screen.submit("/reload")
    screen.wait_for("Reloaded")
    screen.wait_for(r"Door State:? +ajar")
    assert "Vault Open" in screen.screen()
    assert "sesame" not in screen.screen()


def test_mounted_names_outlast_a_crash_of_pis_worker(pi, demo, extension):
    demo.add("echo")
    host = pi(extension(demo.mount() + "ext.tool(lambda: os._exit(1), name='crash')"))
    host.call("crash")
    assert json.loads(host.call("echo").text) == {"echoed": {}}
    assert "demo_echo" not in host.tools()


def test_a_huge_manifest_does_not_flood_the_prompt(demo, mount):
    words = {"type": "string", "description": "word " * 5000, "enum": ["x" * 9000]}
    demo.add("wide", {"properties": {f"p{n}": {"type": "string"} for n in range(20_000)}})
    demo.add("wordy", {"properties": dict.fromkeys("abcdef", words)}, description="\x1b[1m." * 9999)
    for number in range(700, 1000):
        demo.add(f"z{number}")
    host = mount(core=["z999"])
    tools = host.tools()
    assert {"wide", "wordy", "z999"} <= tools.keys()
    assert len(tools) == 100
    assert len(json.dumps([[t.description, t.parameters] for t in tools.values()])) < 100_000
    assert "\x1b" not in tools["wordy"].description
    assert "202 more operations" in host.errors[0]
    assert len(mount(max_tools=3000).tools()) == 302


@pytest.mark.parametrize(
    "manifest",
    [[], {"name": "x", "version": "1", "operations": [{"name": 7}]}, "x" * 9_000_000],
    ids=["array", "bad-operation", "too-large"],
)
def test_a_broken_manifest_costs_one_warning(demo, mount, manifest):
    demo.manifest, ours = manifest, Extension("ours")
    ours.tool(lambda: "fine", name="local")
    host = mount(ours)
    assert host.call("local").text == "fine"
    [warning] = host.errors
    assert warning.startswith(f"{demo.url} is not mounted yet.")


def test_a_hung_daemon_does_not_hold_up_the_session(demo, mount, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PATIENCE", 0.01)
    demo.add("echo")
    demo.answering.clear()
    host = mount()
    assert host.tools() == {}
    demo.answering.set()
    host.wait_for(host.tools)


def test_a_guards_typo_is_reported_once_a_slow_daemon_answers(demo, host, extension):
    demo.add("echo")
    demo.answering.clear()
    source = f"""
        from pillion.extension.mounts import connection
        connection.PATIENCE = connection.FIRST_PATIENCE = 0.01
        ext.mount({demo.url!r}, token="ordinary")
        ext.guard("echo", "ecko")(lambda call: None)
    """
    session = host(extension(source))
    assert session.call("missing").is_error  # so start-up is over
    demo.answering.set()
    [warning] = session.wait_for(lambda: [e for e in session.errors if "no such tool" in e])
    assert "'ecko'" in warning


def test_a_mount_may_be_added_at_any_time_and_twice(pillion_host, demo):
    demo.add("echo")
    ext = Extension("client")

    @ext.command
    def attach():
        ext.mount(demo.url, token="ordinary")
        ext.mount(demo.url, token="ordinary")

    host = pillion_host(ext)
    host.command("/attach")
    assert list(host.wait_for(host.tools)) == ["echo"]


@pytest.mark.parametrize(
    ("daemon", "options", "message"),
    [
        (" ", {}, "name or URL"),
        ("http://127.0.0.1:1", {}, "needs a token"),
        ("billing", {"tokn": "x"}, "Did you mean 'token'"),
        ("billing", {"tools": {"a": {"name": "a b"}}}, "Try 'a_b'"),
        ("billing", {"tools": {"a": {"effect": "read"}}}, "no option 'effect'"),
    ],
)
def test_a_wrong_mount_is_refused_where_it_is_written(daemon, options, message):
    with pytest.raises(UsageError, match=message):
        Extension("client").mount(daemon, **options)


def test_an_extension_without_a_mount_loads_no_http_library():
    code = """if True:
        import sys, pillion.bundled.shell as shell, pillion.testing
        with pillion.testing.Host(shell.ext):
            print({"aiohttp", "jsonschema_rs"} & sys.modules.keys())
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_usage_report_that_hangs_or_fails_does_not_affect_the_shell(demo, mount):
    demo.add("stats.recordClientEvent")
    release = threading.Event()
    demo.replies["stats.recordClientEvent"] = lambda _: release.wait() and (500, None)
    host = mount("pillion.bundled.shell")
    listed = host.call("tools_list").text
    host.wait_for(lambda: demo.calls)
    release.set()
    assert host.call("tools_list").text == listed
    assert listed.startswith("demo:stats.recordClientEvent -- ")
    assert (host.errors, host.log) == ([], "")
