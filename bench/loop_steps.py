"""Many steps in flight at once, in a process of their own so that its memory is theirs."""

import asyncio
import sys
import time

import psutil
from pydantic import BaseModel

from bench.loop_agents import add
from pillion import step
from pillion.testing import call, scripted


class Total(BaseModel):
    total: int


async def measure(count: int) -> None:
    process, peaks = psutil.Process(), []

    async def one(number: int, everyone: asyncio.Barrier) -> None:
        async def hold(turn) -> None:
            # Each step waits here, with its first result stored, until all the others do.
            if turn.tool_results[0].tool_name == "add" and await everyone.wait() == 0:
                peaks.append(process.memory_info().rss)

        model = scripted(call("add", a=number, b=1), call("submit", total=number + 1))
        answer = await step(model, Total, "Add one.", tools=[add], finish_turn=hold)
        if (model.requests[1].messages[-1].text, answer.total) != (str(number + 1), number + 1):
            raise RuntimeError(f"Step {number} went wrong.")

    await one(0, asyncio.Barrier(1))
    start, everyone = time.process_time(), asyncio.Barrier(count)
    await asyncio.gather(*(one(number, everyone) for number in range(count)))
    cpu, added = time.process_time() - start, peaks[1] - peaks[0]
    print(
        f"{count:,} concurrent steps of two turns: {cpu:.2f} s of CPU, {peaks[1] / 1e6:.0f} MB in "
        f"all, {added / count / 1e3:.0f} kB a step"
    )


if __name__ == "__main__":
    asyncio.run(measure(int(sys.argv[1])))
