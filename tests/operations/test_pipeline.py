import asyncio

import pytest

from pillion import Extension, Failure
from pillion.abort import Signal
from pillion.operations import approvals, receipts


@pytest.fixture
def ext():
    return Extension("demo")


async def failure(call):
    with pytest.raises(Failure) as caught:
        await call
    return caught.value


async def decide(client, asked, decision="granted", **more):
    answer = {"requestId": asked.details["requestId"], "decision": decision, **more}
    return await client.invoke(
        approvals.RESOLVE, answer, permissions=[approvals.RESOLVE_PERMISSION]
    )


async def test_each_check_comes_before_the_next_and_all_before_approval(ext):
    @ext.tool(effect="destructive", idempotency="keyed", permissions=["db"], max_request_bytes=20)
    def drop(table: int): ...

    async def code(input, **options):
        return (await failure(ext.client().invoke("drop", input, **options))).code

    allowed = {"permissions": ["db"], "idempotency_key": "k"}
    assert await code({}, version=2) == "not-found"
    ext.set_available(drop, False)
    assert await code({}) == "operation-unavailable"
    ext.set_available(drop, True)
    assert await code({"table": "é" * 5}) == "request-too-large"
    assert await code({"table": "éé"}) == "permission-denied"
    assert await code({}, permissions=["db"], idempotency_key=" ") == "idempotency-key-required"
    assert await code({}, **allowed) == "invalid-input"
    assert await code({"table": 1}, timeout=0, **allowed) == "deadline-exceeded"
    assert await code({"table": 1}, **allowed) == "approval-required"


@pytest.mark.parametrize("input", [[1], "text", {"x": float("nan")}, {"x": object()}])
async def test_input_must_be_a_json_object(ext, input):
    ext.tool(lambda x=None: x, name="echo")
    assert (await failure(ext.client().invoke("echo", input))).code == "invalid-input"


async def test_issues_are_bounded(ext):
    @ext.tool
    def total(numbers: list[int]): ...

    refused = await failure(ext.client().invoke("total", {"numbers": ["x"] * 50}))
    assert len(refused.details["issues"]) == 10
    assert refused.details["issues"][3]["path"] == ["numbers", 3]
    assert refused.details["truncated"]


async def test_an_exceptions_text_stays_off_the_failure(ext):
    ext.tool(lambda: {}["s3cret"], name="crash")
    crashed = await failure(ext.client().invoke("crash"))
    assert (crashed.code, crashed.category) == ("handler-failed", "internal")
    assert "s3cret" not in repr(vars(crashed))


@pytest.mark.parametrize(
    ("value", "code", "named"),
    [
        ({"n": "many"}, "invalid-output", "'n'"),
        ({"n": 10**30}, "response-too-large", "maxBytes"),
    ],
)
async def test_a_bad_output_says_that_the_effect_stands(ext, value, code, named):
    @ext.tool(max_response_bytes=20)
    def write() -> dict[str, int]:
        return value

    failed = await failure(ext.client().invoke("write"))
    assert (failed.code, failed.details["outcome"]) == (code, "succeeded")
    assert named in repr(failed.details)


async def test_a_capability_works_once_for_its_own_call(ext):
    ext.tool(lambda n: n, name="drop", effect="destructive")
    client = ext.client()
    asked = await failure(client.invoke("drop", {"n": 1}))
    unauthorised = client.invoke(approvals.RESOLVE, {"requestId": "x", "decision": "granted"})
    assert (await failure(unauthorised)).code == "permission-denied"
    capability = (await decide(client, asked, comment="fine"))["capability"]
    assert (await failure(decide(client, asked))).code == "not-found"

    def drop(n, given=capability):
        return client.invoke("drop", {"n": n}, approval_capability=given)

    assert (await failure(drop(2))).code == "approval-capability-invalid"
    assert await drop(1) == 1
    for spent in (capability, capability.upper()):
        assert (await failure(drop(1, spent))).code == "approval-capability-invalid"
    status = await client.invoke(approvals.STATUS, {"requestId": asked.details["requestId"]})
    assert (status["status"], status["outcome"]["comment"]) == ("resolved", "fine")


async def test_approval_requests_are_capped_and_expire(ext, monkeypatch):
    ext.tool(lambda: None, name="drop", effect="destructive")
    client = ext.client()
    monkeypatch.setattr(approvals, "LIFETIME", 0)
    assert (await failure(decide(client, await failure(client.invoke("drop"))))).code == "not-found"
    monkeypatch.undo()
    codes = [(await failure(client.invoke("drop"))).code for _ in range(257)]
    assert codes[255:] == ["approval-required", "capacity-exceeded"]
    ext.operations.approvals.effects.clear()
    assert await client.invoke("drop") is None


@pytest.fixture
def charges(ext):
    made = []

    @ext.tool(idempotency="keyed", errors={"declined": "The bank said no."})
    async def charge(order: int):
        made.append(order)
        await asyncio.sleep(0)
        if order == 0:
            await asyncio.Event().wait()
        if order < 0:
            raise Failure("declined" if order == -1 else "flaky", "No.")
        return {"charge": len(made)}

    return made


def charge(ext, order, key="k", **options):
    return ext.client().invoke("charge", {"order": order}, idempotency_key=key, **options)


async def test_a_key_runs_once_whether_joined_or_replayed(ext, charges):
    together = await asyncio.gather(charge(ext, 7), charge(ext, 7))
    assert [*together, await charge(ext, 7)] == [{"charge": 1}] * 3
    assert (await failure(charge(ext, 8))).code == "idempotency-conflict"
    assert charges == [7]


async def test_only_a_declared_failure_keeps_its_key(ext, charges):
    for order in (-1, -1, -2, -2):
        await failure(charge(ext, order, key=str(order)))
    assert charges == [-1, -2, -2]


async def test_an_interrupted_call_replays_as_unknown(ext, charges):
    late = await failure(charge(ext, 0, timeout=0.05))
    assert (late.code, late.details) == ("deadline-exceeded", {"outcome": "unknown"})
    again = await failure(charge(ext, 0))
    assert (again.code, again.retryable, charges) == ("outcome-unknown", False, [0])


async def test_a_call_that_was_stopped_beforehand_does_not_run(ext, charges):
    signal = Signal()
    signal.abort()
    assert (await failure(charge(ext, 7, signal=signal))).details == {}
    assert charges == []


async def test_a_full_store_refuses_and_evicts_nothing(ext, charges, monkeypatch):
    monkeypatch.setattr(receipts, "MAX_RECEIPTS", 2)
    monkeypatch.setattr(receipts, "MAX_BYTES", 15)
    await charge(ext, 1, "a"), await charge(ext, 2, "b")
    assert (await failure(charge(ext, 3, "c"))).code == "capacity-exceeded"
    assert await charge(ext, 1, "a") == {"charge": 1}
    assert (await failure(charge(ext, 2, "b"))).details == {"outcome": "succeeded"}
    assert charges == [1, 2]


async def test_a_receipt_expires_and_its_replay_needs_no_approval(ext):
    runs = []
    for name, retention in (("kept", 60), ("brief", 1e-9)):
        gated = {"effect": "destructive", "idempotency": "keyed", "retention": retention}
        ext.tool(lambda: runs.append(1), name=name, **gated)
    client = ext.client()
    for name in ("kept", "brief"):
        asked = await failure(client.invoke(name, idempotency_key=name))
        capability = (await decide(client, asked))["capability"]
        await client.invoke(name, idempotency_key=name, approval_capability=capability)
    await client.invoke("kept", idempotency_key="kept")
    assert (await failure(client.invoke("brief", idempotency_key="brief"))).retryable
    assert len(runs) == 2


async def test_cancelling_the_caller_cancels_the_body(ext):
    started, ended = asyncio.Event(), asyncio.Event()

    @ext.tool
    async def wait():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    caller = asyncio.create_task(ext.client().invoke("wait"))
    await started.wait()
    caller.cancel()
    await asyncio.wait([caller])
    assert caller.cancelled()
    await ended.wait()


async def test_middleware_nests_and_what_it_rewrites_is_checked_again(ext):
    order = []

    @ext.tool
    def double(n: int) -> int:
        return n * 2

    @ext.middleware
    async def outer(call, proceed):
        order.append("outer")
        return {3: "three"}.get(call.input["n"]) or await proceed() + 1

    @ext.middleware
    async def inner(call, proceed):
        order.append("inner")
        call.input["n"] = {1: 10, 2: "two"}[call.input["n"]]
        return await proceed()

    assert await ext.client().invoke("double", {"n": 1}) == 21
    assert order == ["outer", "inner"]
    codes = [(await failure(ext.client().invoke("double", {"n": n}))).code for n in (2, 3, 4)]
    assert codes == ["invalid-input", "invalid-output", "policy-failed"]


async def test_progress_passes_through_json_within_the_response_limit(ext):
    @ext.tool(max_response_bytes=40)
    async def work(ctx):
        await ctx.progress(1, 2)
        await ctx.progress(message="x" * 50)

    seen = []
    failed = await failure(ext.client().invoke("work", on_progress=seen.append))
    assert (seen, failed.code) == ([{"current": 1, "total": 2}], "response-too-large")


async def test_the_manifest_describes_operations_until_the_client_closes(ext):
    ext.tool(lambda: None, name="bare")
    ext.tool(lambda: None, name="post", effect="external-write", idempotency="keyed", timeout=5)
    ext.set_available("post", False, "Offline.")
    client = ext.client()
    bare, post, *_ = (await client.manifest())["operations"]
    assert (bare["effect"], bare["idempotency"], bare["approvalRequired"]) == (
        "local-write",
        {"mode": "unsafe"},
        False,
    )
    assert list(bare["limits"].values()) == [60_000, 3_600_000, 2**24, 2**24]
    assert post["idempotency"] == {"mode": "keyed", "retentionMs": 86_400_000}
    assert (post["approvalRequired"], post["unavailableReason"]) == (True, "Offline.")
    await client.close()
    assert (await failure(client.invoke("bare"))).code == "client-closed"
