import asyncio
import io
import itertools
import json
import subprocess
import sys
import threading
import time

import pytest

from pillion import Context, Extension, Failure, Row
from pillion.errors import LoadError
from pillion.extension.lane import Job
from pillion.extension.loader import load
from pillion.hosts.pi.launch import SHIM
from pillion.hosts.pi.pipes import FrameTooLarge, Pipes
from pillion.testing import Host, call

MIB = 2**20


@pytest.fixture
def ext():
    return Extension("demo")


@pytest.fixture
def clock(monkeypatch):
    """Time stands still, but for `clock(host, seconds)`."""
    now = [float(int(time.monotonic()))]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def advance(host, seconds):
        now[0] += seconds
        for _ in range(10):  # each is a few passes of the host's loop
            host.tools()

    return advance


def test_a_name_of_48_characters_is_kept_and_a_longer_one_is_cut(ext):
    for name in ("a" * 48, "b" * 49):
        ext.tool(lambda: None, name=name)
    kept, cut = ext.tools
    assert kept == "a" * 48
    assert len(cut) == 48 and cut.startswith("b" * 39 + "_")


@pytest.mark.parametrize("plain", [True, False])
async def test_a_returned_iterator_is_read_for_a_million_items(ext, plain):
    def zeros(count: int | None = None):
        return itertools.islice(itertools.repeat(0), count)

    async def later(count: int | None = None):
        return zeros(count)

    ext.tool(zeros if plain else later, name="zeros", effect="local-write")
    assert len(await ext.client().invoke("zeros", {"count": 10**6})) == 10**6
    for count in (10**6 + 1, None):
        with pytest.raises(Failure, match="over 1,000,000 items") as refused:
            await ext.client().invoke("zeros", {"count": count})
        assert refused.value.code == "response-too-large"
        assert refused.value.details == {"outcome": "succeeded"}


def test_the_model_reads_2000_bytes_of_an_exception(ext):
    @ext.tool
    def fail(size: int):
        raise OSError("x" * (size - len("OSError: ") - 1) + "!")

    with Host(ext) as host:
        assert "x!" in host.call("fail", size=2000).text
        assert "x!" not in host.call("fail", size=2001).text


def test_an_errors_own_words_hide_a_credential_that_they_label(ext):
    @ext.tool
    def fetch(wrapped: bool):
        text = f"401 from https://shop.test/?api_key={'s3' + 'cret'}99"
        raise Failure("upstream", text) if wrapped else OSError(text)

    with Host(ext) as host:
        for said in [*(host.call("fetch", wrapped=each).text for each in (True, False)), host.log]:
            assert "shop.test" in said and "s3cret" not in said


@pytest.mark.parametrize("past", [0, 1])
def test_a_refusal_lists_ten_issues(ext, past):
    @ext.tool
    def total(numbers: list[int]): ...

    with pytest.raises(Failure) as refused:
        asyncio.run(ext.client().invoke("total", {"numbers": ["x"] * (10 + past)}))
    details = refused.value.details
    assert (len(details["issues"]), "truncated" in details) == (10, bool(past))


def test_a_progress_value_may_be_as_large_as_an_output(ext):
    @ext.tool(max_response_bytes=40)
    async def work(size: int, ctx: Context):
        await ctx.report("x" * (size - 2))

    with Host(ext) as host:
        assert not host.call("work", size=40).is_error
        assert host.call("work", size=41).text.startswith("response-too-large")


def test_content_and_a_row_may_be_as_large_as_the_tool_says(ext):
    ext.tool(lambda size: "x" * size, name="say")
    ext.tool(lambda size: "x" * (size - 2), name="draw", row=Row(str, str))
    with Host(ext) as host:
        assert host.call("say", size=16_384).text == "x" * 16_384
        assert "omitted" in host.call("say", size=16_385).text
        assert [host.call("draw", size=2**15 + n).is_error for n in (0, 1)] == [False, True]


@pytest.mark.parametrize(("sent", "first"), [(32, 0), (33, 1)])
def test_a_burst_of_32_updates_passes_whole(ext, sent, first):
    @ext.tool
    async def count(ctx: Context):
        for n in range(sent):
            ctx.progress(n, 99)

    with Host(ext) as host:
        host.call("count")
    values = [update.details["presentation"]["view"]["value"] for update in host.updates]
    assert values == list(range(first, sent))


def test_after_its_burst_progress_gets_30_updates_a_second(ext, clock):
    bursts = asyncio.Queue()

    @ext.tool
    async def count(ctx: Context):
        while True:
            for n in range(32):
                ctx.progress(n, 99)
            await bursts.get()

    @ext.command
    async def more():
        bursts.put_nowait(None)

    with Host(ext) as host:
        host.start(call("count"))
        host.wait_for(lambda: len(host.updates) == 32)
        clock(host, 1)
        host.command("/more")
        clock(host, 0)
        assert len(host.updates) == 32 + 30


def test_two_minutes_of_silence_deny_an_approval(ext, clock):
    ext.tool(lambda: "wiped", name="wipe", effect="destructive")
    with Host(ext) as host:
        host.hold()
        running = host.start(call("wipe"))
        host.wait_for(lambda: host.dialogs)
        clock(host, 119.5)
        assert not running.done
        clock(host, 1)
        assert running.wait()[0].text.startswith("approval-denied")


def test_a_guard_has_20_seconds(ext, clock):
    @ext.guard
    async def ponder(call, ctx):
        await ctx.ui.notify("thinking")
        await asyncio.Event().wait()

    with Host(ext) as host:
        running = host.start(call("bash", command="true"))
        host.wait_for(lambda: host.notices)
        clock(host, 0)
        clock(host, 19.5)
        assert not running.done
        clock(host, 1)
        assert "did not answer within 20 s" in running.wait()[0].text


def test_pis_handlers_are_skipped_once_the_loop_has_been_silent_for_20_seconds():
    script = f"""
        import {{ mock }} from "node:test";
        import {{ PATIENCE_MS, Worker }} from {json.dumps((SHIM / "worker.mjs").as_uri())};
        mock.timers.enable({{ apis: ["setInterval", "Date"], now: 1 }});
        performance.now = () => Date.now();
        const never = new Promise(() => {{}});
        let outcome = "waiting";
        const worker = new Worker({{}}, [], [], {{ request: () => never }});
        worker.watch(never, PATIENCE_MS).catch(() => (outcome = "skipped"));
        for (const ms of [250, 20_000, 250]) {{  // the first tick asks for a sign of life
          mock.timers.tick(ms);
          await null;
          console.log(outcome);
        }}
    """
    said = subprocess.check_output(["node", "--input-type=module", "-e", script], text=True)
    assert said.split() == ["waiting", "waiting", "skipped"]


def test_a_set_up_in_pi_has_30_seconds():
    script = f"""
        import {{ mock }} from "node:test";
        import {{ Worker }} from {json.dumps((SHIM / "worker.mjs").as_uri())};
        mock.timers.enable({{ apis: ["setTimeout"] }});
        const ctx = {{ sessionManager: {{ getSessionId() {{}}, getSessionFile() {{}} }} }};
        const session = {{ ctx, answered: () => false, warn() {{}} }};
        const worker = new Worker(session, [], [], {{ request: () => new Promise(() => {{}}) }});
        worker.manifest = {{}};
        worker.start();
        for (const ms of [29_999, 1]) {{
          mock.timers.tick(ms);
          await new Promise(setImmediate);
          console.log(worker.ready);
        }}
    """
    said = subprocess.check_output(["node", "--input-type=module", "-e", script], text=True)
    assert said.split() == ["true", "false"]


def test_pi_has_10_seconds_to_start_a_run_once_our_handlers_are_done():
    script = f"""
        import {{ mock }} from "node:test";
        import {{ Session }} from {json.dumps((SHIM / "session.mjs").as_uri())};
        mock.timers.enable({{ apis: ["setTimeout"] }});
        const pi = {{ events: {{ emit() {{}}, on() {{}} }} }};
        const session = new Session(pi, {{ VERSION: "1.0.0", getAgentDir: () => "" }});
        session.ctx = {{ isIdle: () => true }};
        session.expectRun();
        let idle = false;
        session.idle({{ waitForIdle: () => (idle = true) }});
        await new Promise(setImmediate);
        session.preparing = new Promise((resolve) => setTimeout(resolve, 60_000));
        for (const ms of [10_000, 50_000, 9_999, 1]) {{
          mock.timers.tick(ms);
          await new Promise(setImmediate);
          console.log(idle);
        }}
    """
    said = subprocess.check_output(["node", "--input-type=module", "-e", script], text=True)
    assert said.split() == ["false", "false", "false", "true"]


def test_an_import_has_30_seconds(write_extension, monkeypatch):
    path = str(write_extension("from pillion import Extension\next = Extension('slow')"))
    ends_within = Job.ends_within

    def load_taking(seconds):
        monkeypatch.setattr(Job, "ends_within", lambda job, s: ends_within(job, s) and seconds < s)
        return load(path)

    assert [each.name for each in load_taking(29.9)] == ["slow"]
    with pytest.raises(LoadError, match="still running after 30 s"):
        load_taking(30.1)


def test_calls_wait_2_seconds_behind_a_plain_tool_that_was_stopped(ext, clock, closing):
    started, stopped, go = threading.Event(), threading.Event(), threading.Event()

    @ext.tool
    def stubborn(ctx: Context):
        ctx.on_cancel(stopped.set)
        started.set()
        go.wait()

    ext.tool(lambda: None, name="later")
    host = closing(Host(ext))
    try:
        host.start(call("stubborn"))
        started.wait()
        (stop := threading.Thread(target=host.abort)).start()  # it ends only once time moves
        stopped.wait()
        clock(host, 0)
        clock(host, 0.1)
        stop.join()
        running = host.start(call("later"))
        clock(host, 0)
        clock(host, 1.8)
        assert not running.done
        clock(host, 0.2)
        assert "stubborn was stopped but is still running" in running.wait()[0].text
    finally:
        go.set()


def test_only_a_key_that_cannot_recur_by_chance_is_hidden_in_results(ext, monkeypatch, tmp_path):
    values = ["k" * 16, "s" * 15, "correct horse battery", str(tmp_path)]
    ext.tool(lambda: values, name="show")
    with Host(ext) as host:
        for number, value in enumerate(values):
            monkeypatch.setenv(f"SHOP{number}_TOKEN", value)
        assert json.loads(host.call("show").text) == ["[REDACTED]", *values[1:]]


def test_the_log_is_set_aside_at_a_launch_once_it_is_over_5_mib(tmp_path):
    code = "import pathlib, sys, pillion.hosts.stdio as s; s.print_to(pathlib.Path(sys.argv[1]))"
    for size, left in [(5 * MIB, 5 * MIB), (5 * MIB + 1, 0)]:
        (log := tmp_path / "extensions.log").write_bytes(bytes(size))
        subprocess.run([sys.executable, "-c", code, log], check=True)
        assert log.stat().st_size == left
    assert (tmp_path / "extensions.old.log").stat().st_size == 5 * MIB


def test_a_process_that_goes_on_printing_has_its_log_set_aside_too(tmp_path):
    code = """if True:
        import pathlib, sys, time, pillion.hosts.stdio as stdio
        stdio.MAX_LOG_BYTES, stdio.LOG_CHECKED_EVERY = 10, 0.01
        log = stdio.print_to(pathlib.Path(sys.argv[1]))
        sys.stdout.write("lost, but this is kept\\n")
        while not (old := log.with_suffix(".old.log")).exists() or not old.read_text():
            time.sleep(0.005)
        print("later")
    """
    subprocess.run([sys.executable, "-c", code, tmp_path / "extensions.log"], check=True)
    assert (tmp_path / "extensions.log").read_text() == "later\n"
    assert (old := tmp_path / "extensions.old.log").read_text() == "s is kept\n"
    assert old.stat().st_mode & 0o077 == 0


def test_the_worker_writes_a_frame_of_64_mib_and_no_more():
    pipes = Pipes((io.BytesIO(), output := io.BytesIO()))
    text = "x" * (64 * MIB - len('{"a":""}'))
    pipes.write({"a": text})
    with pytest.raises(FrameTooLarge):
        pipes.write({"ab": text})
    assert output.tell() == 64 * MIB + 2


def test_the_shim_writes_a_frame_of_64_mib_and_no_more():
    script = f"""
        import {{ PythonProcess }} from {json.dumps((SHIM / "process.mjs").as_uri())};
        const answer = `head -n 1 >/dev/null; echo '{{"id":1}}'; cat`;
        const peer = new PythonProcess(["sh", "-c", answer]);
        const text = "x".repeat({64 * MIB} - '{{"id":1,"method":"a","params":""}}'.length);
        await peer.request("a", text);
        await peer.request("ab", text).catch((error) => console.log(error.message));
    """
    said = subprocess.check_output(["node", "--input-type=module", "-e", script], text=True)
    assert said == f"A message of {64 * MIB + 1} bytes is over the limit of 64 MiB.\n"


@pytest.mark.parametrize(
    "line",
    [b"{}", b"0", b"[1]", b"\xff", b'{"method":"ping"}', b'{"method":"cancel","params":[[]]}'],
)
def test_a_line_that_is_no_frame_is_skipped(line):
    pipes = Pipes((io.BytesIO(line + b'\n{"id":7}\n'), io.BytesIO()))
    assert [pipes.read(), pipes.read()] == [{"id": 7}, None]


def test_a_frame_that_cannot_be_read_leaves_nobody_waiting():
    lines = b'{"id":1,"method":5}\n{"id":2,"result":' + b"[" * 100_000 + b"\n"
    pipes = Pipes((io.BytesIO(lines), output := io.BytesIO()))
    assert pipes.read() == {"id": 2, "error": "The message is nested too deeply."}
    assert json.loads(output.getvalue()) == {"id": 1, "error": "The message is malformed."}


def test_a_program_that_writes_too_much_is_killed_and_gives_no_result(ext):
    @ext.tool
    async def python(code: str, ctx: Context):
        ran = await ctx.exec(sys.executable, ["-c", f"import sys, time; {code}"], max_bytes=MIB)
        return len(ran.stdout + ran.stderr)

    write = "sys.stdout.write('x' * 2**19); sys.stderr.write('x' * (2**19 + {}))"
    with Host(ext) as host:
        assert host.call("python", code=write.format(0)).value == MIB
        for code in (write.format(1), "print('x' * 2**21); time.sleep(999)"):
            assert host.call("python", code=code).text.startswith("output-too-large")
