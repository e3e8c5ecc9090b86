"""`pillion serve` as a process: its files, its name, its start and its end."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from pillion import UsageError, background
from pillion.cli import group
from pillion.operations.remote import connect, daemon_name, discover, handles, link, running

SOURCE = """
    import asyncio, os
    from pathlib import Path
    from pillion import Extension

    print("noise")
    ext = Extension("My Shop", version="1.2")
    HERE = Path(__file__).parent

    @ext.lifespan
    def note_the_end():
        yield
        (HERE / "closed").touch()

    @ext.tool(effect="read")
    def pid() -> int:
        return os.getpid()

    ext.tool(lambda name: os.environ.get(name), name="variable")

    @ext.tool(background=True)
    async def wait() -> str:
        (HERE / "started").touch()
        while not (HERE / "go").exists():
            await asyncio.sleep(0.005)
        return "finished"

    @ext.tool(effect="destructive", permissions=["db"])
    def drop(table: str, password: str = "") -> str:
        return "dropped"
"""


@pytest.fixture
def shop(write_extension):
    yield write_extension(SOURCE, "shop.py")
    for handle in running():  # this test's own runtime directory
        if handle.source:
            os.kill(handle.pid, signal.SIGKILL)


@pytest.fixture
async def client(exits):
    return await exits.enter_async_context(connect("My Shop"))


def ends(process):
    return asyncio.to_thread(process.wait, 60)


async def pillion(*arguments):
    command = [sys.executable, "-m", "pillion", *arguments]
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
    return await asyncio.to_thread(subprocess.run, command, **options)


async def test_a_daemon_is_found_by_private_files_and_is_the_only_one_of_its_name(
    shop, launch, client, write_extension
):
    first, second = launch(shop, wait=False), launch(shop, wait=False)
    [url] = {process.stdout.readline().strip() for process in (first, second)}
    [handle] = running()
    assert (handle.name, handle.url, await client.invoke("pid")) == ("my-shop", url, handle.pid)
    assert await ends(second if handle.pid == first.pid else first) == 0
    assert re.fullmatch(r"[0-9a-f]{64}\n", handle.token_path.read_text())
    for path in (handles.handle_path("my-shop"), *handle.token_path.parent.iterdir()):
        assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert (await discover())["my-shop"]["version"] == "1.2"
    other = launch(write_extension(SOURCE, "other.py"))
    assert await ends(other) == 1
    assert f"running from {shop}" in other.stderr.read()


async def test_after_sigkill_a_client_fails_clearly_then_finds_the_next_daemon(
    shop, launch, client, failure, until, tmp_path
):
    first = launch(shop)
    token, job = running()[0].token_path.read_text(), await client.submit("wait")
    await until((started := tmp_path / "started").exists)
    started.rename(tmp_path / "job")
    call = asyncio.create_task(failure(client.invoke("wait")))
    await until(started.exists)
    first.kill()
    assert ((await call).details, await ends(first)) == ({"outcome": "unknown"}, -signal.SIGKILL)
    assert handles.handle_path("my-shop").exists()
    for _ in range(link.TRIPS_AFTER + 1):
        assert (await failure(client.invoke("pid"))).code == link.UNSENT
    second = launch(shop)
    assert await client.invoke("pid") == second.pid
    assert running()[0].token_path.read_text() == token
    assert (await client.poll(job))["terminationReason"] == "orphaned"


async def test_sigterm_lets_running_calls_finish_and_takes_no_more(
    shop, launch, client, failure, until, tmp_path
):
    process = launch(shop, "--drain=60")
    call = asyncio.create_task(client.invoke("wait"))
    await until((tmp_path / "started").exists)
    process.terminate()
    await until(lambda: not running())
    refused = await failure(client.invoke("pid"))
    assert (refused.code, refused.retryable) == ("operation-unavailable", True)
    (tmp_path / "go").touch()
    assert (await call, await ends(process), process.stderr.read()) == ("finished", 0, "noise\n")
    assert (tmp_path / "closed").exists()


async def test_a_call_that_outlasts_the_drain_is_stopped(shop, launch, client, failure, until):
    process = launch(shop, "--drain=0")
    call = asyncio.create_task(failure(client.invoke("wait")))
    await until(shop.with_name("started").exists)
    process.send_signal(signal.SIGINT)
    assert ((await call).details, await ends(process)) == ({"outcome": "unknown"}, 0)


async def test_an_idle_daemon_exits_but_not_while_a_job_runs(ext, serve, gate, shop, launch):
    process = launch(shop, "--idle=0.05", wait=False)
    ext.tool(gate.wait, background=True)
    served = await serve(ext)
    await served.client().submit("wait")
    idle = asyncio.create_task(served.daemon.idle_for(0.001))
    assert (await ends(process), running(), idle.done()) == (0, [], False)
    gate.open.set()
    await idle


async def test_a_started_daemon_outlives_its_clients_group_and_yields_only_to_a_newer(shop, exits):
    script = f"""if True:
        import asyncio, os, signal
        from pillion.operations.remote import connect
        client = connect("my-shop", start={str(shop)!r}, start_timeout=60)
        print(asyncio.run(client.invoke("pid")), flush=True)
        os.killpg(0, signal.SIGKILL)
    """
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, process_group=0)
    old = int(ran.stdout)
    assert '"idle": 1800' in psutil.Process(old).cmdline()[-1]

    async def pid(version):
        async with connect("my-shop", start=shop, start_timeout=60, version=version) as client:
            return await client.invoke("pid")

    assert [await pid("1.1"), await pid("1.2")] == [old, old]
    shop.write_text(shop.read_text().replace("1.2", "1.10"))
    assert await pid("1.10") != old


def test_a_server_finds_pillion_where_its_starter_did(tmp_path, monkeypatch):
    """As under `--python`, which puts a stand-in for Pillion in a folder of its own."""
    (tmp_path / "pillion.py").write_text("import sys; sys.exit('It is the stand-in.')")
    monkeypatch.syspath_prepend(tmp_path)
    log = tmp_path / "log"
    assert background.start(["pillion"], cwd=tmp_path, env=os.environ, log=log).wait() == 1
    assert background.last_line(log) == "It is the stand-in."


def test_a_relative_pythonpath_holds_in_a_servers_own_directory(tmp_path, monkeypatch):
    (tmp_path / "server.py").write_text("print('up')")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    env = os.environ | {"PYTHONPATH": "."}
    assert background.start(["server"], cwd=elsewhere, env=env, log=tmp_path / "log").wait() == 0


async def test_a_daemon_that_cannot_start_says_why(write_extension, failure):
    broken = write_extension(SOURCE.replace("yield", "yield 1 / 0"))
    async with connect("my-shop", start=broken, start_timeout=60) as client:
        failed = await failure(client.invoke("pid"))
    assert "did not start" in failed.message
    assert "ZeroDivisionError" in failed.message


async def test_a_port_in_use_or_a_spoilt_token_is_one_sentence(shop):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = await pillion("serve", str(shop), f"--port={taken.getsockname()[1]}")
    assert (ran.returncode, ran.stdout) == (1, "")
    assert re.fullmatch(
        r"noise\npillion: Cannot listen on .* Choose another --port.*\n", ran.stderr
    )
    (handles.state_dir("my-shop") / "token").write_text("short\n")
    assert "64 lowercase hex digits" in (await pillion("serve", str(shop))).stderr


async def test_given_and_granted_tokens_cannot_approve(shop, launch, client, failure, tmp_path):
    process = launch(shop, f"--grant={tmp_path / 'ci.token'}=", PILLION_TOKEN="given")
    assert await client.invoke("variable", {"name": "PILLION_TOKEN"}) is None
    codes = []
    for token in ("given", (tmp_path / "ci.token").read_text()):
        async with connect(process.url, token=token, approver_token=token) as remote:
            codes.append(
                (await failure(remote.invoke("drop", {"table": "t"}, permissions=["db"]))).code
            )
            assert (await failure(remote.resolve("any", "granted"))).code == "permission-denied"
    assert codes == ["approval-required", "permission-denied"]


@pytest.mark.parametrize(
    "fields",
    [
        {"host": "192.0.2.1"},
        {"port": "80"},
        {"port": 70_000},
        {"pid": 0},
        {"pid": 2**22 + 1},
        {"tokenPath": None},
        {"mode": 0o666},
        "{",
        "[" * 9999,
    ],
    ids=lambda fields: str(fields)[:20],
)
def test_a_bad_handle_counts_as_absent(fields):
    path = handles.handle_path("x")
    path.parent.mkdir(parents=True)
    good = {"host": "127.0.0.1", "port": 1, "pid": os.getpid(), "tokenPath": "token"}
    path.write_text(json.dumps(good))
    assert len(running()) == 1
    path.write_text(fields if isinstance(fields, str) else json.dumps(good | fields))
    path.chmod(0o666 if "mode" in fields else 0o600)
    assert running() == []


async def test_a_scan_skips_a_daemon_that_is_silent_or_has_no_token(ext, serve, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfordinary\r\n")
    os.mkfifo(tmp_path / "fifo")
    port = (await serve(ext)).port
    handles.handle_path("x").parent.mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        places = {"good": (port, "token"), "locked": (port, "fifo")}
        for name, (at, token) in (places | {"mute": (silent.getsockname()[1], "token")}).items():
            handle = {"host": "127.0.0.1", "port": at, "pid": os.getpid()}
            handle["tokenPath"] = str(tmp_path / token)
            handles.handle_path(name).write_text(json.dumps(handle))
        assert list(await discover()) == ["good"]


@pytest.mark.parametrize("name", ["../up", "Ünï", "日本", "x" * 99, ".", "a/b\\c"])
def test_any_extensions_name_makes_a_safe_one(name):
    assert handles.NAME.fullmatch(daemon_name(name))
    assert daemon_name(daemon_name(name)) == daemon_name(name)


# The commands


async def printed(*arguments, **environment):
    """What `pillion` prints, without the cost of a process."""
    runner = CliRunner(env=environment, catch_exceptions=False)
    return (await asyncio.to_thread(runner.invoke, group.pillion, arguments)).stdout


async def test_approve_lists_grants_and_denies(shop, launch, client, failure):
    process = launch(shop)
    input, claim = {"table": "orders", "password": "s3cret"}, {"permissions": ["db"]}
    for _ in range(2):
        await failure(client.invoke("drop", input, **claim))
    first, second = listed = json.loads(await printed("approve"))
    assert (first["daemon"], first["input"]["table"]) == ("my-shop", "orders")
    assert "s3cret" not in str(listed)
    assert await printed("approve", "my-shop", first["requestId"]) == "Granted.\n"
    capability = await client.approval(first["requestId"])
    assert await client.invoke("drop", input, approval_capability=capability, **claim) == "dropped"
    denial = ("approve", process.url, second["requestId"], "--deny", "--comment=Never.")
    token = running()[0].approver_token_path.read_text()
    assert await printed(*denial, PILLION_APPROVER_TOKEN=token) == "Denied.\n"
    assert "Never." in (await failure(client.approval(second["requestId"]))).message
    with pytest.raises(UsageError, match="It may have expired or been answered"):
        await printed(*denial, PILLION_APPROVER_TOKEN=token)


async def test_on_a_terminal_approve_asks_and_metrics_draws(
    shop, launch, client, failure, terminal
):
    launch(shop, "--metrics")
    asked = await failure(client.invoke("drop", {"table": "a\x1b[2Jb"}, permissions=["db"]))
    command = f"{sys.executable} -m pillion"
    screen = terminal(["sh", "-c", f"{command} approve; {command} metrics my-shop; cat"])
    assert "table: a\\x1b[2Jb" in screen.wait_for("Allow it?")
    screen.type("y")
    screen.press("Enter")
    assert await client.approval(asked.details["requestId"])
    screen.wait_for(lambda text: re.search(r"drop +1 +1 ", text))
    piped = await printed("metrics", "my-shop", "--by=error", "--tool=drop", "--since=1h")
    assert json.loads(piped)["rows"][0]["key"] == {"errorCode": "approval-required"}


def test_the_manuals_client_prints_what_the_page_says(launch, write_extension):
    page = (Path(__file__).parents[3] / "docs" / "daemon.md").read_text("utf-8")
    daemon, program = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    launch(write_extension(daemon))
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.stdout.splitlines(), ran.stderr) == (re.findall(r"^# (.*)", program, re.M), "")


async def test_a_second_signal_ends_a_daemon_whose_loop_is_blocked(
    write_extension, launch, client, failure, until
):
    quick = "    import time, pillion.hosts.daemon.serving as serving; serving.HURRIED = 0.01"
    source = quick + SOURCE.replace("await asyncio.sleep(0.005)", "time.sleep(1)")
    process = launch(shop := write_extension(source))
    call = asyncio.create_task(failure(client.invoke("wait")))
    await until(shop.with_name("started").exists)
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGTERM)
    assert (await call).details == {"outcome": "unknown"}
    assert await ends(process) > 128
