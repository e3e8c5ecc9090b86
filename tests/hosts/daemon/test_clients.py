"""One suite for both clients: what works in this process works the same through a daemon."""

import asyncio
import threading

import pytest
from pydantic import BaseModel, SecretStr

from pillion import Context, Failure
from pillion.abort import Signal
from pillion.operations import jobs
from pillion.operations.remote import descriptors


@pytest.fixture(params=["local", "remote"])
async def client(request, ext, serve, exits):
    if request.param == "local":
        exits.push_async_callback(ext.operations.jobs.abandon)
        return await exits.enter_async_context(ext.client())
    return (await serve(ext)).client()


async def test_values_pass_through_json_and_keep_their_secrets(ext, client):
    ext.tool(lambda x: {"x": x, "pair": (1, 2), "key": SecretStr("s3cret")}, name="echo")
    output = await client.invoke("echo", {"x": "é\u2028😀\ud83d"})
    assert output == {"x": "é\u2028😀\ufffd", "pair": [1, 2], "key": "s3cret"}


@pytest.mark.parametrize("way", ["plain", "stream", "replay", "job"])
async def test_the_caller_learns_which_values_are_secrets(ext, client, way):
    @ext.tool(idempotency="keyed", background=True)
    async def fetch(ctx: Context):
        ctx.report({"step": SecretStr("on the way")})
        return {"word": SecretStr('a "quoted" é')}

    secrets, known = set(), []
    options = {"idempotency_key": "k"}
    if way == "replay":
        await client.invoke("fetch", **options)
    elif way != "plain":
        options["on_progress"] = lambda value: known.append(value["step"] in secrets)
    await (client.run_job if way == "job" else client.invoke)("fetch", secrets=secrets, **options)
    assert 'a "quoted" é' in secrets
    assert known == ([True] if "on_progress" in options else [])


@pytest.mark.parametrize(("depth", "fits"), [(190, True), (191, False), (230, False), (900, False)])
async def test_an_output_may_nest_only_so_deep(ext, client, failure, depth, fits):
    output = '[[[\\"' * 99
    for _ in range(depth):
        output = [output]
    ext.tool(lambda: output, name="nest", background=True)
    for send in (client.invoke, client.run_job):
        if fits:
            assert await send("nest") == output
        else:
            failed = await failure(send("nest"))
            assert (failed.code, failed.details) == ("invalid-output", {"outcome": "succeeded"})


async def test_an_input_may_hold_only_so_many_values(ext, client, failure):
    @ext.tool
    def count(rows: list[list[int]] = (), text: str = ""):
        return len(rows) + len(text)

    assert await client.invoke("count", {"text": '[1,\\"' * 300_000}) == 1_500_000
    for rows in ([[]] * 100_000, [[0] * 1_000_000]):
        assert (await failure(client.invoke("count", {"rows": rows}))).code == "request-too-large"
    in_a_string = {"rows": str([[]] * 100_000)}
    assert (await failure(client.invoke("count", in_a_string))).code == "invalid-input"


async def test_a_large_input_is_checked_only_up_to_its_first_error(ext, client, failure):
    class Table(BaseModel):
        columns: dict[str, list[int]]

    @ext.tool
    def load(table: Table):
        return len(table.columns)

    name = "k" * 20_000
    assert await client.invoke("load", {"table": {"columns": {name: [1] * 5000}}}) == 1
    failed = await failure(client.invoke("load", {"table": {"columns": {name: ["a"] * 5000}}}))
    [issue] = failed.details["issues"]
    assert issue["path"] == ["table", "columns", name[:100], 0]


async def test_middleware_that_fails_after_a_write_says_that_it_stands(ext, client, failure):
    async def audit(call, proceed):
        await proceed()
        raise OSError

    ext.operations.middleware.append(audit)
    ext.tool(lambda: 1, name="write")
    failed = await failure(client.invoke("write"))
    assert (failed.code, failed.details) == ("policy-failed", {"outcome": "succeeded"})


async def test_a_write_that_its_own_progress_cuts_short_keeps_its_key(ext, client, failure):
    runs = []

    @ext.tool(idempotency="keyed", max_response_bytes=50)
    async def write(ctx: Context):
        runs.append(1)
        await ctx.report("x" * 99)

    for _ in range(2):
        failed = await failure(client.invoke("write", idempotency_key="k"))
        assert (failed.code, failed.details["outcome"]) == ("response-too-large", "unknown")
    assert runs == [1]


async def test_a_failure_arrives_though_its_wait_is_endless(ext, client, failure):
    @ext.tool
    async def put():
        raise Failure("closed", "For good.", retry_after=float("inf"))

    assert (await failure(client.invoke("put"))).code == "closed"


async def test_a_version_is_exact(ext, client, failure):
    ext.tool(lambda: "one", name="get")
    ext.tool(lambda: "two", name="get", version=2)
    assert [await client.invoke("get"), await client.invoke("get", version=2)] == ["one", "two"]
    assert (await failure(client.invoke("get", version=3))).code == "not-found"
    assert list(descriptors(await client.manifest()))[:2] == [("get", 1), ("get", 2)]


@pytest.mark.parametrize(
    ("input", "options", "code"),
    [
        ({"n": "x" * 99}, {}, "request-too-large"),
        ({"n": float("nan")}, {}, "invalid-input"),
        ({"n": object()}, {}, "invalid-input"),
        ([1], {}, "invalid-input"),
        ({"n": 1}, {"permissions": ()}, "permission-denied"),
        ({"n": 1}, {"idempotency_key": None}, "idempotency-key-required"),
        ({"n": "x"}, {}, "invalid-input"),
        ({"n": 1}, {"timeout": 0}, "deadline-exceeded"),
        ({"n": 0}, {}, "handler-failed"),
    ],
)
async def test_each_step_fails_alike(ext, client, input, options, code, failure):
    @ext.tool(idempotency="keyed", permissions=["db"], max_request_bytes=30)
    def share(n: int):
        return 1 / n

    options = {"permissions": ["db"], "idempotency_key": "k"} | options
    failed = await failure(client.invoke("share", input, **options))
    assert (failed.code, failed.retryable, failed.cause) == (code, False, None)


async def test_an_authors_failure_arrives_whole(ext, client, failure):
    advice = {"recovery": "Read it.", "recovery_operation": "get", "retry_after": 2, "cause": "io"}
    raised = Failure("not-found", "Gone.", category="conflict", retryable=True, **advice)

    @ext.tool
    async def put():
        raise raised

    assert vars(await failure(client.invoke("put"))) == vars(raised)


async def test_the_callers_identity_reaches_the_tool(ext, client):
    @ext.tool(idempotency="keyed")
    def who(ctx: Context):
        return [ctx.principal, ctx.expected_revision, ctx.idempotency_key, *ctx.caller]

    said = {"principal": {"id": "ada"}, "expected_revision": 3, "idempotency_key": "k"}
    said |= {"caller_session_id": "s", "caller_project_root": "project", "correlation_id": "c"}
    assert await client.invoke("who", **said) == list(said.values())


async def test_progress_arrives_in_order_before_the_output(ext, client):
    @ext.tool
    def count(ctx: Context):
        for n in range(500):
            ctx.report([n])
        return "done"

    seen = []
    assert await client.invoke("count", on_progress=seen.append) == "done"
    assert seen == [[n] for n in range(500)]


@pytest.mark.parametrize("how", ["signal", "task", "deadline"])
@pytest.mark.parametrize("on_progress", [None, print])
async def test_a_stopped_write_is_cancelled_and_its_outcome_unknown(
    ext, client, how, on_progress, gate, failure
):
    signal = Signal()
    ext.tool(gate.wait)
    options = {"timeout": 0.5} if how == "deadline" else {"signal": signal}
    call = asyncio.create_task(client.invoke("wait", on_progress=on_progress, **options))
    await gate.started.wait()
    {"signal": signal.abort, "task": call.cancel, "deadline": list}[how]()
    await gate.ended.wait()
    if how != "task":
        stopped = await failure(call)
        assert (stopped.details, stopped.retryable) == ({"outcome": "unknown"}, False)


async def test_a_call_that_was_stopped_beforehand_does_not_run(ext, client, gate, failure):
    signal = Signal()
    ext.tool(gate.wait)
    signal.abort()
    stopped = await failure(client.invoke("wait", signal=signal))
    assert (stopped.code, stopped.details, gate.started.is_set()) == ("cancelled", {}, False)


async def test_a_key_runs_once(ext, client, failure):
    runs = []
    ext.tool(lambda n: runs.append(n) or len(runs), name="charge", idempotency="keyed")
    calls = [client.invoke("charge", {"n": 7}, idempotency_key="k") for _ in range(20)]
    assert await asyncio.gather(*calls) == [1] * 20
    assert await client.invoke("charge", {"n": 7}, idempotency_key="k") == 1
    other = await failure(client.invoke("charge", {"n": 8}, idempotency_key="k"))
    assert (other.code, runs) == ("idempotency-conflict", [7])


async def test_a_grant_reaches_whoever_waits_for_it_and_a_denial_its_comment(ext, client, failure):
    ext.tool(lambda: "gone", name="drop", effect="destructive")
    first, second = [(await failure(client.invoke("drop"))).details["requestId"] for _ in "12"]
    waiting = asyncio.create_task(client.approval(first))
    assert await client.resolve(first, "granted") == await waiting
    assert await client.invoke("drop", approval_capability=await waiting) == "gone"
    assert await client.resolve(second, "denied", comment="Not today.") is None
    denied = await failure(client.approval(second))
    assert (denied.code, denied.message[-10:]) == ("approval-denied", "Not today.")


async def test_an_event_is_checked_and_reaches_listeners_despite_a_broken_one(ext, client):
    class Saved(BaseModel):
        path: str

    saved, heard = ext.event("file.saved", Saved, max_bytes=20), asyncio.Queue()
    await client.subscribe("file.saved", lambda _: 1 / 0)
    unsubscribe = await client.subscribe("file.saved", heard.put)
    await asyncio.to_thread(saved.emit, Saved(path="a"))
    assert await heard.get() == {"path": "a"}
    for payload in ({"path": 1}, Saved(path="x" * 20)):
        with pytest.raises(Failure, match="invalid-payload"):
            saved.emit(payload)
    unsubscribe()
    await client.subscribe("file.saved", lambda _: heard.put_nowait("only the new one"))
    saved.emit(Saved(path="b"))
    assert await heard.get() == "only the new one"
    assert (await client.manifest())["events"][0]["maxPayloadBytes"] == 20


@pytest.mark.parametrize(
    ("offer", "code"),
    [
        ({"versions": (2, 3)}, "protocol-version-incompatible"),
        ({"versions": (2, 1)}, "protocol-offer-invalid"),
        ({"optional": ["a", "a"]}, "protocol-offer-invalid"),
        ({"required": ["teleport"]}, "protocol-capability-unsupported"),
    ],
)
async def test_negotiation_finds_what_both_have(client, offer, code, failure):
    agreement = await client.negotiate(optional=["teleport"], versions=(1, 9))
    assert agreement == {"version": 1, "capabilities": []}
    assert (await failure(client.negotiate(**offer))).code == code


async def test_a_closed_client_does_nothing(client, failure):
    await client.close()
    for call in (client.manifest(), client.invoke("x"), client.submit("x"), client.poll("x")):
        assert (await failure(call)).code == "client-closed"
    assert (await failure(client.subscribe("x", print))).code == "client-closed"


# Jobs


async def ended(client, job_id):
    while (job := await client.poll(job_id))["status"] == "running":
        await asyncio.sleep(0.005)
    return job


async def test_a_job_is_steered_and_outlasts_its_operations_deadline(ext, client, failure):
    @ext.tool(background=True, timeout=1e-3, max_timeout=1e-3)
    def total(start: int, ctx: Context):
        while (step := ctx.steering(wait=None)) != "end":
            ctx.report(start := start + step)
        return start

    job_id = await client.submit("total", {"start": 10})
    for step in (1, 0, 2, "end"):
        assert (await client.poll(job_id))["status"] == "running"
        await client.steer(job_id, step)
    job = await ended(client, job_id)
    assert (job["output"], job["terminationReason"], job["delivered"]) == (13, "succeeded", False)
    assert (await client.poll(job_id))["delivered"]
    tail = await client.tail(job_id, 1)
    assert ([entry["progress"] for entry in tail["entries"]], tail["cursor"]) == ([13], 2)
    assert (await failure(client.steer(job_id, 1))).code == "job-not-steerable"


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [1, 2, 1]),
        ({"notify": "always"}, [1, 1, 2, 1]),
        ({"notify": "first-only"}, [1]),
        ({"notify": "always", "wake_budget": (99, 99)}, [1, 1, 2, 1]),
        ({"wake_budget": (99, 2)}, [1, 2]),
    ],
)
async def test_a_job_keeps_the_progress_that_was_asked_for(ext, client, options, kept):
    @ext.tool(background=True, max_wake_budget=(4, 99))
    async def work(ctx: Context):
        for value in (1, 1, 2, 1, 1):
            ctx.report(value)

    await ended(client, job_id := await client.submit("work", **options))
    assert [entry["progress"] for entry in (await client.tail(job_id))["entries"]] == kept


async def test_a_job_as_one_call_shows_progress_even_past_its_budget(ext, client):
    seen, shown = [], threading.Event()

    @ext.tool(background=True, wake_budget=(2, 99))
    def work(ctx: Context):
        for n in range(100):
            ctx.report(n)
        return shown.wait()

    def on_progress(value):
        seen.append(value)
        if value == 99:
            shown.set()

    assert await client.run_job("work", on_progress=on_progress) is True
    assert seen[:2] == [0, 1]
    assert seen == sorted(set(seen))


async def test_a_submission_is_checked_and_approved_before_there_is_a_job(ext, client, failure):
    ext.tool(lambda: 1, name="plain")
    ext.tool(lambda n: n, name="wipe", background=True, effect="destructive")
    assert (await failure(client.submit("plain"))).code == "background-not-supported"
    assert (await failure(client.submit("wipe"))).code == "invalid-input"
    asked = await failure(client.submit("wipe", {"n": 1}))
    capability = await client.resolve(asked.details["requestId"], "granted")
    assert await client.run_job("wipe", {"n": 1}, approval_capability=capability) == 1
    for call in (client.poll("x"), client.tail("x"), client.steer("x", 1), client.cancel("x")):
        assert (await failure(call)).code == "job-not-found"


async def test_a_job_meets_middleware_and_runs_once_for_its_key(ext, client, gate):
    wrapped = []
    ext.tool(gate.wait, background=True, idempotency="keyed")
    ext.middleware(lambda call, proceed: wrapped.append(call.name) or proceed())
    submit = [client.submit("wait", idempotency_key="k") for _ in range(3)]
    [job_id] = set(await asyncio.gather(*submit))
    gate.open.set()
    await ended(client, job_id)
    gate.started.clear()
    assert await client.run_job("wait", idempotency_key="k") is None
    assert (wrapped, gate.started.is_set()) == (["wait", "wait"], False)


@pytest.mark.parametrize(
    ("how", "status", "code"),
    [("canceled", "canceled", "job-canceled"), ("timeout", "failed", "job-timeout")],
)
async def test_a_job_that_is_stopped_says_why(ext, client, how, status, code, gate, failure, skip):
    ext.tool(gate.wait, background=True)
    job_id = await client.submit("wait", timeout=30 if how == "timeout" else None)
    await gate.started.wait()
    skip(30)
    for _ in range(jobs.MAX_STEERING if how == "canceled" else 0):
        await client.steer(job_id, "unread")
    if how == "canceled":
        assert (await failure(client.steer(job_id, 1))).code == "job-steer-queue-full"
        await client.cancel(job_id)
    job = await ended(client, job_id)
    assert (job["status"], job["terminationReason"], gate.ended.is_set()) == (status, how, True)
    stopped = await failure(client.follow(job_id))
    assert (stopped.code, stopped.details) == (code, {"outcome": "unknown"})


async def test_stopping_the_call_that_follows_a_job_cancels_the_job(ext, client, gate, failure):
    signal = Signal()
    ext.tool(gate.wait, background=True)
    job_id = await client.submit("wait")
    await gate.started.wait()
    signal.abort()
    assert (await failure(client.follow(job_id, signal=signal))).code == "job-canceled"
    await gate.ended.wait()


async def test_jobs_are_capped_and_delivered_ones_go_first(ext, client, monkeypatch, gate, failure):
    monkeypatch.setattr(jobs, "MAX_JOBS", 3)
    monkeypatch.setattr(jobs, "MAX_RUNNING", 1)
    ext.tool(lambda: None, name="quick", background=True)
    ext.tool(gate.wait, background=True)
    ids = []
    for _ in range(3):
        ids.append(await client.submit("quick"))
        await client.cancel(ids[-1])
    await client.poll(ids[1])
    await client.submit("wait")
    assert (await failure(client.submit("wait"))).code == "capacity-exceeded"
    assert (await failure(client.poll(ids[1]))).code == "job-not-found"
    assert (await client.poll(ids[0]))["jobId"] == ids[0]
