"""What a Python extension costs in real Pi, beside the `mcp` SDK through Pi's own MCP client."""

import json
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import psutil

from pillion.testing import Pi, Reply, call
from pillion.testing.scratch import PiSetup

HERE = Path(__file__).parent
PI = HERE.parent / ".tools/pi-1.11.0/node_modules/.bin/pi"
TOOLS, LARGE = HERE / "pi_tools.py", HERE / "pi_large.py"
PLAIN_PI = [str(PI), "--model", "scripted/scripted"]
ROUNDS, CALLS, ROWS = 9, 100, 500

Terminal = runpy.run_path(str(HERE.parent / "tests" / "terminal.py"))["Terminal"]


def with_mcp(setup: PiSetup) -> PiSetup:
    peer = {"command": sys.executable, "args": ["-P", str(TOOLS)], "exposure": "direct"}
    (setup.agent_dir / "mcp.json").write_text(json.dumps({"mcpServers": {"peer": peer}}))
    return setup


def medians(samplers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Interleaved, after one round that warms the caches."""
    samples = [{name: sample() for name, sample in samplers.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in samples[1:]) for name in samplers}


def until_first_request(setup: PiSetup, argv: list[str], tools: int) -> float:
    requests = setup.model.requests
    requests.clear()
    start = time.perf_counter()
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*argv, "-p", "hello"], cwd=setup.cwd, env=setup.env, **quiet) as pi:
        while not requests and pi.poll() is None:
            time.sleep(0.001)
        elapsed = time.perf_counter() - start
    declared = [tool["function"]["name"] for tool in requests[0]["tools"]]
    assert sum("add_" in name or "search" in name for name in declared) == tools, declared
    return elapsed * 1000


def start_up() -> None:
    with (
        PiSetup(TOOLS, pi=PI) as ours,
        PiSetup(pi=PI) as installed,
        with_mcp(PiSetup(pi=PI)) as peer,
    ):
        install = [sys.executable, "-m", "pillion", "install", TOOLS]
        subprocess.run(install, env=installed.env, check=True, capture_output=True)
        ms = medians(
            {
                "no extension": lambda: until_first_request(ours, PLAIN_PI, 0),
                "mcp SDK": lambda: until_first_request(peer, PLAIN_PI, 15),
                "pillion pi -e": lambda: until_first_request(ours, ours.argv(), 15),
                "pillion install": lambda: until_first_request(installed, PLAIN_PI, 15),
            },
            ROUNDS,
        )
    bare = ms.pop("no extension")
    added = {name: time - bare for name, time in ms.items()}
    peer_added = added.pop("mcp SDK")
    print(f"Start-up added by 15 tools, to Pi's {bare:.0f} ms before its first request")
    print(f"  {'mcp SDK':18}{peer_added:7.0f} ms")
    for name, ours_added in added.items():
        print(f"  {name:18}{ours_added:7.0f} ms  {peer_added / ours_added:.1f}x less (target 3x)")


def calls() -> None:
    small = {"a": 1, "b": 2}
    cases = {"add_plain": small, "add_async": small, "search0": {"label": "bug"}}
    turn = [call("add_js", **small)]
    turn += [call(p + name, **args) for name, args in cases.items() for p in ("", "mcp__peer__")]
    with with_mcp(PiSetup(HERE / "pi_timer.js", TOOLS, pi=PI)) as setup:
        setup.model.add(*turn * CALLS, "Done.")
        setup.run("--no-session", "-p", "go", timeout=600).check_returncode()
        times = json.loads((setup.cwd / "times.json").read_text())
    assert "errors" not in times
    ms = {name: statistics.median(each) for name, each in times.items()}
    print(f"One call, median of {CALLS}; a JavaScript tool takes {ms['add_js']:.2f} ms")
    for name, label in zip(cases, ("small, plain def", "small, async def", "20 rows"), strict=True):
        ours, peer = ms[name], ms[f"mcp__peer__{name}"]
        target = " (target 2x)" if label.startswith("small") else ""
        print(
            f"  {label:18}{ours:7.2f} ms  mcp SDK {peer:.2f} ms  {peer / ours:.1f}x faster{target}"
        )


def until_shown(setup: PiSetup, argv: list[str], text: str) -> float:
    start = time.perf_counter()
    with Terminal(argv, cwd=setup.cwd, env=setup.env) as screen:
        screen.wait_for(text)
        return (time.perf_counter() - start) * 1000


def resume() -> None:
    """The same extension is loaded each time, so only the cost of drawing differs."""
    with PiSetup(TOOLS, pi=PI) as setup:
        setup.model.add(*[[call("search0", label="bug", limit=5)] * 10] * (ROWS // 10), "The end.")
        drawn, default = setup.home / "drawn.jsonl", setup.home / "default.jsonl"
        setup.run("--session", drawn, "-p", "go").check_returncode()
        default.write_text(drawn.read_text().replace('ame":"search0"', 'ame":"unknown"'))

        def show(session: Path, text: str) -> Callable[[], float]:
            copy = setup.home / "copy.jsonl"
            return lambda: until_shown(
                setup, setup.argv("--session", shutil.copy(session, copy)), text
            )

        ms = medians(
            {
                "first paint, Pi's own rows": show(default, "The end"),
                "first paint, our rows": show(drawn, "The end"),
                "our tables on screen": show(drawn, "number +title"),
            },
            ROUNDS,
        )
    print(f"Resuming {ROWS} tool rows under tmux (target: our rows do not delay the first paint)")
    for name, time_ms in ms.items():
        print(f"  {name:28}{time_ms:7.0f} ms")


def cpu(pi: Pi) -> tuple[float, float]:
    """Milliseconds so far, of Pi and of what it has started."""
    root = psutil.Process(pi.pid)
    own, *others = (1000 * sum(p.cpu_times()[:2]) for p in [root, *root.children(recursive=True)])
    return own, sum(others)


def launch(*sources: Path, **options: object) -> tuple[float, float]:
    with Pi(*sources, pi=PI, **options) as pi:
        pi.prompt("hello")
        assert not pi.errors, pi.errors
        return cpu(pi)


def launch_files(count: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, f"e{n}.py") for n in range(count)]
        for file in files:
            file.write_text(TOOLS.read_text().replace("name=name,", f"name='{file.stem}_' + name,"))
        return launch(*files)


def launch_session(turns: int) -> tuple[float, float]:
    with PiSetup(TOOLS, pi=PI) as setup:
        session = setup.home / "session.jsonl"
        setup.model.add(call("search0", label="bug", limit=1), "Done.")
        setup.run("--session", session, "-p", "go").check_returncode()
        *head, asked, answered, last = map(json.loads, session.read_text().splitlines())
        entries = [*head, *map(dict, [asked, answered] * turns), last]
        for n in range(len(head), len(entries)):
            entries[n] |= {"id": f"{n:08x}", "parentId": entries[n - 1]["id"]}
        session.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
        with Terminal(setup.argv("--session", session), cwd=setup.cwd, env=setup.env) as screen:
            screen.wait_for("Number +Title|number +title")
            return cpu(screen)


def turn(reply: object, *before: object) -> tuple[float, float]:
    with Pi(LARGE, pi=PI) as pi:
        pi.timeout = 600
        pi.request("set_auto_compaction", enabled=False)
        pi.start(call("give", rows=1), *before).wait()
        start = cpu(pi)
        pi.model.add(reply, "Done.")
        pi.prompt("go")
        assert not pi.errors and not any(event.get("isError") for event in pi.events)
        return tuple(after - before for before, after in zip(start, cpu(pi), strict=True))


def sizes() -> None:
    def streamed(pieces: int) -> Reply:
        return Reply(text="word " * pieces, chunk=5)

    def written(pieces: int) -> Reply:
        return Reply(calls=[call("take", rows=[{"text": "word " * 4 * pieces}])], chunk=20)

    row = {"text": "lorem ipsum " * 8}
    cases = {
        "Launch with 500 tools": lambda k: launch(LARGE, env={"TOOLS": str(50 * k)}),
        "Launch with 20 files of 15 tools": lambda k: launch_files(2 * k),
        "Resume 2,000 turns": lambda k: launch_session(200 * k),
        "Add 500 tools in a call": lambda k: turn(call("define", tools=50 * k)),
        "10 MB of guarded arguments": lambda k: turn(call("take", rows=[row] * 9000 * k)),
        "A 10 MB result": lambda k: turn(call("give", rows=10_000 * k)),
        "100,000 progress updates": lambda k: turn(call("count", to=10_000 * k)),
        "A reply in 10,000 pieces": lambda k: turn(streamed(1000 * k)),
        "The same with a handler": lambda k: turn(streamed(1000 * k), call("listen")),
        "A call in 2,000 pieces": lambda k: turn(written(200 * k)),
        "That call with a handler": lambda k: turn(written(200 * k), call("listen")),
    }
    print("CPU ms of Pi + the worker, at a tenth of the size and at the whole of it")
    for name, case in cases.items():
        print(f"  {name:34}", *("{:6.0f} +{:5.0f}  ".format(*case(k)) for k in (1, 10)), flush=True)


def main() -> None:
    print(f"Pi 1.11.0, mcp {version('mcp')}")
    for part in (start_up, calls, resume, sizes):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()


if __name__ == "__main__":
    main()
