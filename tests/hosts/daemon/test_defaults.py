"""What the daemon does unasked: grants, scoping, guards, and what it keeps to itself."""

import asyncio
import json
import re
import threading
from pathlib import Path

import jsonschema_rs
import pytest
from openapi_spec_validator import validate
from pydantic import BaseModel

from pillion import Block, Context, Extension, Result, UsageError
from pillion.hosts.daemon import metrics, receipts
from pillion.operations import database
from pillion.operations.approvals import PENDING, RESOLVE, RESOLVE_PERMISSION, STATUS
from pillion.operations.events import MANIFEST_CHANGED


async def test_a_claim_counts_only_as_far_as_the_tokens_grant(ext, serve, failure):
    ext.tool(lambda: "written", name="write", permissions=["read", "write"])
    served, claim = await serve(ext), {"permissions": ["read", "write"]}
    assert await served.client().invoke("write", **claim) == "written"
    refused = await failure(served.client("other").invoke("write", **claim))
    assert refused.details == {"missing": ["write"]}
    assert (await failure(served.client().invoke("write"))).details["missing"] == ["read", "write"]


async def test_a_caller_cannot_approve_nor_use_anothers_approval(ext, serve, failure):
    ext.tool(lambda: "gone", name="drop", effect="destructive")
    served = await serve(ext)
    client, other = served.client(), served.client("other")
    request = {"requestId": (await failure(client.invoke("drop"))).details["requestId"]}
    for name, input in ((RESOLVE, request | {"decision": "granted"}), (PENDING, {})):
        refused = await failure(client.invoke(name, input, permissions=[RESOLVE_PERMISSION]))
        assert refused.code == "permission-denied"
    unable = served.client(approver_token=None).resolve(request["requestId"], "granted")
    assert (await failure(unable)).code == "approver-token-missing"
    capability = await client.resolve(request["requestId"], "granted")
    assert "capability" not in await other.invoke(STATUS, request)
    stolen = await failure(other.invoke("drop", approval_capability=capability))
    assert stolen.code == "approval-capability-invalid"
    assert await client.invoke("drop", approval_capability=capability) == "gone"


async def test_the_owner_can_let_a_tool_run_without_approval(ext, serve):
    for version in (1, 2):
        ext.tool(lambda: "gone", name="db.drop", version=version, effect="destructive")
    client = (await serve(ext, allow=["db_drop_v1"])).client()
    listed = (await client.manifest())["operations"]
    assert [entry["approvalRequired"] for entry in listed[:2]] == [False, True]
    assert await client.invoke("db.drop") == "gone"


async def test_keys_and_jobs_are_private_to_a_token(ext, serve, failure):
    runs = []
    ext.tool(lambda: runs.append(1) or len(runs), name="run", idempotency="keyed", background=True)
    served = await serve(ext)
    client, other = served.client(), served.client("other")
    assert [await c.invoke("run", idempotency_key="k") for c in (client, other, client)] == [
        1,
        2,
        1,
    ]
    job = await client.submit("run", idempotency_key="j")
    for call in (other.poll(job), other.tail(job), other.steer(job, 1), other.cancel(job)):
        assert (await failure(call)).code == "job-not-found"


async def test_a_cancel_stops_each_call_with_that_id_of_that_token_and_session(ext, serve, until):
    running = set()

    @ext.tool(effect="read")
    async def wait(who: str):
        running.add(who)
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(who)

    served = await serve(ext)
    callers = {"a": "ordinary", "b": "ordinary", "c": "ordinary", "d": "other"}
    call = {"name": "wait", "version": 1, "operationId": "call_1"}
    calls = [
        asyncio.create_task(
            served.post("invoke", call | {"input": {"who": who}, "callerSessionId": who}, token)
        )
        for who, token in callers.items()
    ]
    await until(lambda: len(running) == 4)
    for count, narrowed in ((1, {"callerSessionId": "a"}), (3, {})):
        await served.post("cancel", {"operationId": "call_1"} | narrowed)
        assert {status for status, _ in await asyncio.gather(*calls[:count])} == {400}
        assert running == set("abcd"[count:])
    calls[3].cancel()


async def test_guards_judge_calls_and_jobs_before_anyone_is_asked(ext, serve, failure, caplog):
    ext.tool(lambda path: path, name="remove", effect="destructive", background=True)
    guards = Extension("guards")

    @guards.guard("remove")
    def careful(call):
        if call.input["path"] == "/":
            return Block("Not the root.")
        call.input["path"] = {"~": "/home", "/home": "/home"}[call.input["path"]]
        return None

    client = (await serve(guards, ext)).client()
    for start in (client.invoke, client.submit):
        blocked = await failure(start("remove", {"path": "/"}))
        assert (blocked.code, blocked.message) == ("blocked", "Not the root.")
    assert (await failure(client.invoke("remove"))).code == "invalid-input"
    broken = await failure(client.invoke("remove", {"path": "an exception's text"}))
    assert broken.code == "blocked"
    assert "careful" in broken.message
    assert "exception's text" in caplog.text
    asked = await failure(client.invoke("remove", {"path": "~"}))
    [shown] = await client.approver().invoke(PENDING, permissions=[RESOLVE_PERMISSION])
    capability = await client.resolve(asked.details["requestId"], "granted")
    removed = await client.invoke("remove", {"path": "~"}, approval_capability=capability)
    assert removed == shown["input"]["path"] == "/home"
    assert "exception's text" not in broken.message


async def test_a_guard_or_a_tool_that_is_added_later_is_covered(ext, serve, failure):
    ext.tool(lambda: 1, name="early")
    client = (await serve(ext)).client()
    assert await client.invoke("early") == 1
    ext.guard("early", "a.late")(lambda: Block())
    ext.tool(lambda: 1, name="a.late")
    ext.tool(lambda: 1, name="early", version=2)
    for name, version in (("early", 1), ("early", 2), ("a.late", 1)):
        assert (await failure(client.invoke(name, version=version))).code == "blocked"


async def test_an_exceptions_text_goes_to_the_log_alone_and_without_secrets(ext, serve, caplog):
    @ext.tool(background=True)
    def login(password: str):
        raise ValueError(f"the server refused {password}")

    served, input = await serve(ext), {"password": "hunter2-hunter2"}
    _, reply = await served.post("invoke", {"name": "login", "version": 1, "input": input})
    job = await served.client().submit("login", input)
    with pytest.raises(Exception, match="handler-failed"):
        await served.client().follow(job)
    assert "refused" not in repr([reply, await served.client().poll(job)])
    assert caplog.text.count("ValueError: the server refused") == 2
    assert "hunter2" not in caplog.text


async def test_hidden_tools_and_redaction_markers_are_refused(ext, serve, failure):
    ext.tool(lambda: 1, name="inner", exposure="hidden")
    ext.tool(lambda token: 1, name="save")
    client = (await serve(ext)).client()
    assert (await client.manifest())["operations"][0]["name"] == "save"
    assert (await failure(client.invoke("inner"))).code == "not-found"
    assert (await failure(client.invoke("save", {"token": "[REDACTED]"}))).code == "invalid-input"


async def test_a_results_own_text_crosses_the_wire_within_the_advertised_schema(
    ext, serve, failure
):
    @ext.tool
    def report(value: dict | int) -> Result[dict | int]:
        return Result("Words.", value, is_error=value == 0)

    client, content = (await serve(ext)).client(), [{"type": "text", "text": "Words."}]
    schema = (await client.manifest())["operations"][0]["outputSchema"]
    for value, fields in (({"n": 1}, {"n": 1}), (7, {"value": 7}), ({"content": 1}, None)):
        output = await client.invoke("report", {"value": value})
        assert output == (fields or {"value": value}) | {"content": content}
        jsonschema_rs.validate(schema, output)
    assert (await failure(client.invoke("report", {"value": 0}))).message == "Words."


async def test_plain_tools_share_the_lifespans_thread_and_may_call_each_other(ext, serve):
    closed = []

    @ext.lifespan
    def resource():
        yield threading.get_ident()
        closed.append(True)

    @ext.tool
    def inner(ctx: Context):
        return ctx.resource == threading.get_ident()

    ext.tool(lambda ctx: ctx.execute_tool("inner").value, name="outer")
    served = await serve(ext)
    client = served.client()
    assert await asyncio.gather(*map(client.invoke, ["inner", "outer"] * 5)) == [True] * 10
    await served.stop()
    assert closed == [True]


async def test_subscribers_hear_when_availability_changes_and_when_it_is_back(
    ext, serve, monkeypatch
):
    monkeypatch.setattr("pillion.operations.remote.push.FIRST_PAUSE", 0.01)
    ext.tool(lambda: 1, name="one")
    served, heard = await serve(ext), asyncio.Queue()
    client, ticked = served.client(), Extension("demo")
    await client.subscribe(MANIFEST_CHANGED, heard.put)
    await client.subscribe("tick", heard.put)
    ext.set_available("one", False)
    assert await heard.get() is None
    assert not (await client.manifest())["operations"][0]["available"]
    await served.stop()
    await serve(ticked, port=served.port)
    assert await heard.get() is None
    await client.subscribe("other", print)  # once this is confirmed, so are the earlier ones
    ticked.event("tick", int).emit(7)
    assert await heard.get() == 7


# What is on disk


def charging(runs):
    ext = Extension("demo")

    @ext.tool(idempotency="keyed", background=True, errors={"declined": "No."})
    async def charge(order: int, ctx: Context):
        runs.append(order)
        await ctx.progress(message="charging")
        return await asyncio.sleep(0 if order else 3600, "x" * order)

    return ext


async def test_receipts_and_jobs_outlast_the_daemon(serve, failure, until):
    runs = []
    served = await serve(charging(runs))
    client = served.client()
    assert await client.invoke("charge", {"order": 1}, idempotency_key="a") == "x"
    done = await client.submit("charge", {"order": 2}, idempotency_key="b")
    await client.follow(done)
    unfinished = await client.submit("charge", {"order": 0}, idempotency_key="c")
    await until(lambda: len(runs) == 3)
    await served.stop()
    await serve(charging(runs), port=served.port)
    assert await client.invoke("charge", {"order": 1}, idempotency_key="a") == "x"
    assert await client.follow(done) == "xx"
    assert (await client.tail(done))["entries"][0]["progress"] == {"message": "charging"}
    assert (await failure(client.follow(unfinished))).code == "job-orphaned-by-restart"
    again = await failure(client.invoke("charge", {"order": 0}, idempotency_key="c"))
    assert (again.details, again.retryable, runs) == ({"outcome": "unknown"}, False, [1, 2, 0])


async def test_a_plain_tool_may_make_keyed_calls_on_a_loop_of_its_own(serve):
    ext = charging(runs := [])

    @ext.tool(concurrent=True)
    def relay(key: str):
        return asyncio.run(ext.client().invoke("charge", {"order": 1}, idempotency_key=key))

    client = (await serve(ext, metrics="metrics")).client()
    calls = [client.invoke("relay", {"key": key}) for key in "abcdabcd"]
    assert (await asyncio.gather(*calls), len(runs)) == (["x"] * 8, 4)


async def test_a_full_store_drops_outputs_then_refuses_keys_but_evicts_nothing(
    serve, failure, monkeypatch
):
    runs = []
    client = (await serve(charging(runs))).client()

    def charge(order):
        return client.invoke("charge", {"order": order}, idempotency_key=str(order))

    await charge(1)
    monkeypatch.setattr(receipts, "MAX_OUTPUT_BYTES", 0)
    assert await charge(2) == "xx"
    monkeypatch.setattr(receipts, "MAX_BYTES", 0)
    assert (await failure(charge(2))).details == {"outcome": "succeeded"}
    assert (await failure(charge(3))).code == "capacity-exceeded"
    assert (await charge(1), runs) == ("x", [1, 2])


async def test_a_keyed_call_does_not_run_unless_its_receipt_can_be_written(serve, failure):
    runs = []
    served = await serve(charging(runs))
    disk = served.daemon.registry.receipts._store._database
    for broken in (True, False):
        await disk.run(lambda db, on=broken: db.execute(f"PRAGMA query_only = {on}"))
        call = served.client().invoke("charge", {"order": 1}, idempotency_key="k")
        assert (await failure(call)).retryable if broken else await call
        assert runs == ([] if broken else [1])


async def test_a_newer_or_damaged_database_is_refused_and_left_alone(serve, tmp_path, monkeypatch):
    await (await serve(Extension("demo"))).stop()
    monkeypatch.setattr(database, "FORMAT", 0)
    with pytest.raises(UsageError, match="newer Pillion"):
        await serve(Extension("demo"))
    (tmp_path / "receipts.db").write_text("not a database")
    with pytest.raises(UsageError, match=r"Cannot open .*receipts\.db"):
        await serve(Extension("demo"))
    assert (tmp_path / "receipts.db").read_text() == "not a database"


# Metrics and OpenAPI


async def test_metrics_count_every_outcome_and_keep_nothing_private(ext, serve, failure, tmp_path):
    ext.tool(lambda n: 1 / n, name="share", background=True)
    served = await serve(ext, metrics="metrics")
    client = served.client()
    who = {"caller_session_id": "private-1", "principal": {"id": "private-2"}}
    await client.run_job("share", {"n": 1}, caller_project_root="private-3", **who)
    for name, input in (("share", {"n": 0}), ("share", {"private-4": 1}), ("nothing", {})):
        await failure(client.invoke(name, input))
    used = {"toolName": "tools_man", "outcome": "success", "durationMs": 50}
    who["permissions"] = [metrics.RECORD_PERMISSION]
    assert await client.invoke("metrics.recordClientEvent", used, **who) == {"recorded": True}

    rows = await client.invoke("metrics.query", {"groupBy": ["toolName", "errorCode"]})
    assert [(*row["key"].values(), row["count"], row["failureCount"]) for row in rows] == [
        ("nothing", "not-found", 1, 1),
        ("share", None, 1, 0),
        ("share", "handler-failed", 1, 1),
        ("share", "invalid-input", 1, 1),
        ("tools_man", None, 1, 0),
    ]
    assert list(rows[-1]["durationHistogram"].values()) == [0, 1, 1, 1, 1, 0]
    query = {"callerSessionId": "private-1", "groupBy": ["source", "day"], "limit": 1}
    page = await client.invoke("metrics.query", query, version=2)
    assert (page["rows"][0]["key"]["source"], page["truncated"]) == ("client", True)
    assert (await client.invoke("metrics.query", {"until": 1}))[0]["count"] == 0
    await served.stop()
    assert b"private" not in (tmp_path / "metrics.db").read_bytes()


async def test_only_the_newest_metrics_are_kept(ext, serve, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_ROWS", 3)
    ext.tool(lambda: 1, name="one")
    client = (await serve(ext, metrics="usage")).client()
    await asyncio.gather(*(client.invoke("one") for _ in range(5)))
    assert (await client.invoke("usage.query"))[0]["count"] == 3


class Node(BaseModel):
    children: list["Node"] = []


async def test_it_describes_itself_in_openapi(ext, serve, http):
    @ext.tool(name="tree/grow", idempotency="keyed", background=True)
    def grow(tree: Node, by: int | None = None) -> Node: ...

    served = await serve(ext, metrics="metrics")
    headers = {"Authorization": "Bearer ordinary"}
    async with http.get(f"{served.url}/openapi.json", headers=headers) as reply:
        document = await reply.json()
    validate(document)
    assert len(document["paths"]) == 9
    body = document["paths"]["/vehicle/invoke"]["post"]["requestBody"]["content"]
    schema = body["application/json"]["schema"] | {"components": document["components"]}
    call = {"name": "tree/grow", "version": 1, "input": {"tree": {"children": [{}]}}}
    assert jsonschema_rs.is_valid(schema, call | {"idempotencyKey": "k"})
    assert not jsonschema_rs.is_valid(schema, call)
    assert not jsonschema_rs.is_valid(schema, call | {"idempotencyKey": "k", "input": {}})


async def test_the_page_for_vehicles_users_shows_a_true_exchange(serve):
    page = (Path(__file__).parents[3] / "docs" / "from-vehicle.md").read_text("utf-8")
    source, body, reply = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    exec(source, names := {})
    served = await serve(names["ext"])
    for _ in range(2):
        assert await served.post("invoke", body.encode()) == (200, json.loads(reply))
