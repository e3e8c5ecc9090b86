"""CPU time per turn of the agent loop, beside openai-agents, pydantic-ai and pi-agent-core.

A turn is a request and one call of a typed function. Pillion's figure covers building the agent,
and the whole pipeline. Over HTTP it streams, as Pi does; the other two take their cheaper path.
"""

import asyncio
import gc
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from bench import loop_agents

ROOT = Path(__file__).parents[1]
PI_MODULES = ROOT / ".tools/pi-1.11.0/node_modules"
ROUNDS = {10: 7, 200: 3}
"""By the length of the run. The short runs come first, and warm every library up."""
SAMPLE = 0.05
"""Seconds of CPU that a sample of short runs aims for."""

LIBRARIES = {
    "Pillion": loop_agents.pillion,
    "openai-agents": loop_agents.openai_agents,
    "pydantic-ai": loop_agents.pydantic_ai,
}

Sampler = Callable[[int], Awaitable[float]]
"""From a number of runs to the CPU seconds that they take."""


def in_python(run: loop_agents.Run) -> Sampler:
    async def sample(runs: int) -> float:
        gc.collect()  # no library pays for another's garbage
        start = time.process_time()
        for _ in range(runs):
            await run()
        return time.process_time() - start

    return sample


def in_node(node: subprocess.Popen[str], turns: int, url: str | None) -> Sampler:
    async def sample(runs: int) -> float:
        print(json.dumps({"turns": turns, "runs": runs, "url": url}), file=node.stdin, flush=True)
        return float(node.stdout.readline())

    return sample


async def compare(samplers: dict[str, Sampler], turns: int) -> dict[str, float]:
    """Each one's median milliseconds per turn, from rounds in which all take a turn."""
    runs = dict.fromkeys(samplers, 1)
    for name, sample in samplers.items() if turns == min(ROUNDS) else ():
        await sample(2)
        runs[name] = max(1, round(SAMPLE / await sample(1)))
    gc.collect()
    gc.freeze()  # nor does one pay to have the others' modules scanned
    times: dict[str, list[float]] = {name: [] for name in samplers}
    for _ in range(ROUNDS[turns]):
        for name, sample in samplers.items():
            times[name].append(await sample(runs[name]) / runs[name] / turns * 1000)
    return {name: statistics.median(each) for name, each in times.items()}


async def measure(node: subprocess.Popen[str], server: str) -> None:
    plain = loop_agents.plain_add()
    print(f"{'CPU ms per turn':34}{''.join(f'{n:>15}' for n in [*LIBRARIES, 'pi-agent-core'])}")
    for label, tool, url, targets in (
        ("in process", loop_agents.add, None, {10: 10, 200: 30}),
        ("in process, plain def", plain, None, {10: 10, 200: 30}),
        ("over HTTP", loop_agents.add, server, {10: 3, 200: 10}),
    ):
        for turns, target in targets.items():
            samplers = {name: in_python(make(turns, tool, url)) for name, make in LIBRARIES.items()}
            samplers["pi-agent-core"] = in_node(node, turns, url)
            times = await compare(samplers, turns)
            ratio = times["openai-agents"] / times["Pillion"]
            print(
                f"{f'{label}, {turns} turns':34}{''.join(f'{t:15.3f}' for t in times.values())}"
                f"   {ratio:.1f}x less than openai-agents "
                f"(target {target}x{'' if ratio >= target else ', MISSED'})",
                flush=True,
            )


def main() -> None:
    os.environ["no_proxy"] = "127.0.0.1"
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    node = shutil.which("node", path=f"{ROOT / '.tools/node/bin'}{os.pathsep}{os.environ['PATH']}")
    if node is None or not PI_MODULES.is_dir():
        sys.exit("This benchmark needs Node and Pi. Run it with `make bench`.")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    with (
        subprocess.Popen([sys.executable, "-m", "bench.loop_server"], **pipes) as server,
        subprocess.Popen([node, "bench/loop_pi.mjs", PI_MODULES], **pipes) as pi,
    ):
        url = server.stdout.readline().strip()
        asyncio.run(measure(pi, url))
        subprocess.run([sys.executable, "-m", "bench.loop_sizes", url], cwd=ROOT, check=True)
    subprocess.run([sys.executable, "-m", "bench.loop_steps", "1000"], cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
