import contextlib
import json
import os
import re
import runpy
from pathlib import Path
from unittest import mock

import pytest

from pillion import Extension
from pillion.bundled import shell
from pillion.extension.host import ContextUsage
from pillion.testing import call
from pillion.testing.scratch import scratch_env

serving = runpy.run_path(str(Path(__file__).parents[2] / "hosts/daemon/threaded.py"))["serving"]

VEHICLES = ["billing", "calendar", "mail", "tasks", "wiki"]
DAEMON = """
from pillion import Extension
from pydantic import BaseModel

ext = Extension({name!r})

class Owner(BaseModel):
    email: str

def operation(number):
    def run(id: int, owner: Owner | None = None, note: str = "none") -> dict:
        return {{"vehicle": {name!r}, "operation": number, "id": id}}
    return run

for number in range({count}):
    name, about = f"records.op{{number}}", f"Work on record kind {{number}}. " + "And more. " * 16
    ext.tool(operation(number), name=name, description=about, effect="read")
"""
BILLING = """
ext.tool(operation(-1), name="invoices.send", description="Mail a bill.", effect="local-write")
ext.tool(operation(-2), name="invoices.send_all", description="Every one.", permissions=["admin"])
ext.tool(operation(-3), name="resend_invoices", description="Again.", effect="read")
ext.tool(operation(-4), name="remind", description="Like invoices send, but kinder.")
ext.tool(operation(-5), name="shut", description="a" * 60 + "!")
ext.set_available("shut", False, "No key.")
"""


def daemon(home, name, count):
    source = DAEMON.format(name=name, count=count - 5 * (name == "billing"))
    (home / f"{name}.py").write_text(source + BILLING * (name == "billing"))
    return serving(home / f"{name}.py", metrics="metrics")


@contextlib.contextmanager
def fleet(home, count):
    """Five daemons with so many operations each, besides their metrics. Gives where they are."""
    found = {"XDG_RUNTIME_DIR": str(home / "run")}
    theirs = mock.patch.dict(os.environ, scratch_env(home) | found)
    with theirs, contextlib.ExitStack() as stack:
        for name in VEHICLES:
            stack.enter_context(daemon(home, name, count))
        running = stack.pop_all()
    try:
        yield found
    finally:
        with theirs:
            running.close()


@pytest.fixture(scope="module")
def large_fleet(tmp_path_factory):
    with fleet(tmp_path_factory.mktemp("fleet"), 200) as found:
        yield found


@pytest.fixture(scope="module")
def small_fleet(tmp_path_factory):
    with fleet(tmp_path_factory.mktemp("fleet"), 40) as found:
        yield found


@pytest.fixture
def session(small_fleet, pillion_host, monkeypatch):
    os.environ.update(small_fleet)
    for name in ("PATIENCE", "FIRST_PATIENCE"):  # however busy the machine is
        monkeypatch.setattr(f"pillion.extension.mounts.connection.{name}", 60)
    monkeypatch.setattr("pillion.operations.remote.client.SCAN_TIMEOUT", 60)

    def start(*vehicles, **options):
        ext = Extension("client")
        for name in vehicles:
            ext.mount(name, **options)
        return pillion_host(shell.ext, ext)

    return start


def names(result):
    return re.findall(r"^(\S+) -- ", result.text, re.M)


@pytest.mark.parametrize("host_name", ["native", "pi-1.11.0"])
def test_the_model_finds_activates_and_calls_one_of_a_thousand(host, large_fleet, write_extension):
    head = "from pillion import Extension\next = Extension('client')\n"
    bare = host(write_extension(head, "bare"))
    bare.prompt("Hello.")
    mounts = "".join(f"ext.mount({name!r})\n" for name in VEHICLES)
    mounts += "from pillion.extension.mounts import connection; connection.FIRST_PATIENCE = 60"
    agent = host(write_extension(head + mounts), "shell", env=large_fleet)
    agent.model.add(
        call("tools_list", query="record kind 137", vehicle="tasks"),
        call("tools_man", names=["tasks:records.op137"]),
        call("tasks_records_op137", id=7),
    )
    answer = agent.prompt("Work on record 7.")
    assert json.loads(answer) == {"vehicle": "tasks", "operation": 137, "id": 7}

    first, found, read, _ = agent.model.requests
    assert found["messages"][-1]["content"].startswith("tasks:records.op137 -- Work on record")
    assert "Call it as tasks_records_op137" in read["messages"][-1]["content"]
    assert found["tools"] == first["tools"]
    assert len(read["tools"]) == len(first["tools"]) + 1
    # The whole request, system prompt included, at a pessimistic three characters to a token.
    assert (len(json.dumps(first)) - len(json.dumps(bare.model.requests[0]))) / 3 < 2000
    assert agent.errors == []

    agent.request("switch_session", sessionPath=str(agent.session_file))
    assert "tasks_records_op136" not in agent.tools()
    if "tasks_records_op137" not in agent.tools():  # a host may not restore its active tools
        agent.call("tools_man", names=["tasks_records_op137"])
    assert not agent.call("tasks_records_op137", id=8).is_error


def test_a_search_ranks_and_filters(session):
    host = session("billing")

    def search(**filters):
        found = names(host.call("tools_list", **filters))
        return [name.removeprefix("billing:") for name in found]

    assert search(query="Invoices-SEND") == [
        *("invoices.send", "invoices.send_all", "remind", "resend_invoices")
    ]
    assert search(query="invoices", scope="name", effect="read") == ["resend_invoices"]
    assert search(namespace="invoices") == ["invoices.send", "invoices.send_all"]
    assert search(query="^RE[ms]", mode="regex") == ["remind", "resend_invoices"]
    assert search(query="approval") == []
    assert "[unavailable: No key.]" in host.call("tools_list", query="shut").text
    assert "[not mounted]" in host.call("tools_list", vehicle="wiki").text
    assert "Those known: billing, calendar" in host.call("tools_list", vehicle="nope").text
    verbose = host.call("tools_list", query="remind", verbosity="high").text
    assert verbose.endswith("(id: integer, owner?: object, note?: string)")


@pytest.mark.parametrize("pattern", ["(", "(a|aa)+$x|(a|a)+\\1$", "((a{9999}){9999}){9999}"])
def test_a_bad_or_endless_regex_is_a_failure(session, pattern, monkeypatch):
    monkeypatch.setattr("pillion.bundled.coding.patterns.PATIENCE", 0.1)
    assert "substring" in session("billing").call("tools_list", query=pattern, mode="regex").text


def test_pages_are_bounded_and_miss_nothing(session):
    host, seen, cursor = session("billing"), [], None
    for _ in range(9):
        page = host.call("tools_list", vehicle="billing", limit=20, maxBytes=2000, cursor=cursor)
        assert len(page.text.encode()) <= 2000
        seen += names(page)
        if not (more := re.search(r'cursor="(.+?)"', page.text)):
            break
        cursor = more[1]
    assert len(seen) == len(set(seen)) == 43
    assert host.call("tools_list", vehicle="wiki", cursor=cursor).text.startswith("stale-cursor")


def test_each_name_has_a_state_and_only_a_dormant_one_is_activated(session):
    host = session("billing", "tasks", core=["remind"], permissions=[])
    expected = {
        "remind": "active",
        "invoices.send": "dormant",
        "billing:shut": "blocked",
        "invoices.send_all": "blocked",
        "wiki:records.op1": "blocked",
        "records.op1": "ambiguous",
        "billing:metrics.query": "ambiguous",
        "billing:metrics.query@2": "dormant",
        "billing:vehicle.approval.resolve": "unknown",
    }

    def states():
        return re.findall(
            r": (\w+)", re.sub(r"\. .*", "", host.call("tools_type", names=[*expected]).text)
        )

    assert states() == list(expected.values())
    assert host.tools().keys() == {"tools_list", "tools_man", "tools_type", "remind"}
    manual = host.call("tools_man", names=[*expected]).text
    assert list(host.tools())[3:] == ["invoices_send", "billing_metrics_query_v2", "remind"]
    assert states() == [state.replace("dormant", "active") for state in expected.values()]
    for words in (
        "Effect: local-write. Idempotency: unsafe. Permissions: none.\nMail a bill.",
        '  owner?: object\n    email: string\n  note?: string -- (default "none")',
        "Related: billing:invoices.send_all",
        "It could be billing:records.op1, tasks:records.op1, calendar:records.op1",
    ):
        assert words in manual
    many = host.call("tools_man", names=[f"tasks:records.op{n}" for n in range(16)]).text
    assert len(many) <= 9000
    assert many.count("Call it as") == 16


def test_the_least_useful_tools_give_way_but_none_used_this_turn(session, monkeypatch):
    host = session("tasks", core=["records.op39"])

    async def nearly_full():
        return ContextUsage(99_000, 100_000, 99)

    def active():
        return {name.removeprefix("records_op") for name in host.tools() if "records" in name}

    monkeypatch.setattr(host.runtime.host, "get_context_usage", nearly_full)
    wanted = [f"tasks:records.op{n}" for n in range(32)]
    host.start(call("tools_man", names=wanted[:16]), call("tools_man", names=wanted[16:])).wait()
    assert len(active()) == 33
    host.start(call("records_op0", id=1), call("records_op1", id=1)).wait()
    host.call("records_op1", id=1)
    assert {"0", "1", "39"} < active()
    tools = [(name, tool) for name, tool in host.tools().items() if "records" in name]
    size = sum(len(n + t.description + json.dumps(t.parameters, separators=",:")) for n, t in tools)
    assert 1800 < size / 4 <= 2000


def test_a_daemon_that_has_gone_is_unreachable(session, tmp_path):
    with daemon(tmp_path, "brief", 1):
        mounted, watching = session("brief"), session()
        watching.call("tools_list")
    for host in (mounted, watching):
        assert "unreachable" in host.call("tools_type", names=["brief:records.op0"]).text
        assert "unreachable" in host.call("tools_man", names=["brief:records.op0"]).text
        assert "[unreachable]" in host.call("tools_list", vehicle="brief").text
        assert len(host.tools()) == 3


def test_daemons_are_told_of_each_look_up_that_concerns_them(session):
    host = session("billing", "tasks", core=["metrics.query"])
    host.call("tools_list", cursor="stale")
    host.call("tools_man", names=["billing:remind", "billing:shut"])
    host.call("tools_type", names=["tasks:records.op1"])

    def reports(vehicle):
        ours = {"source": "client", "callerSessionId": host.runtime.host.session_id}
        rows = host.call(f"{vehicle}_metrics_query_v1", groupBy=["toolName"], **ours).value
        return {r["key"]["toolName"]: (r["successCount"], r["failureCount"]) for r in rows}

    host.wait_for(lambda: reports("billing") == {"tools_list": (0, 1), "tools_man": (1, 0)})
    host.wait_for(lambda: reports("tasks") == {"tools_list": (0, 1), "tools_type": (1, 0)})
