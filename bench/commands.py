"""The commands, as whole processes: each `--help`, and tools from a shell beside FastMCP's."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from pillion.cli.group import COMMANDS
from pillion.testing.scratch import scratch_directory, scratch_env

BIN = Path(sys.executable).parent
TOOLS = Path(__file__).with_name("mcphost_tools.py")
SERVER = ["--command", f"{sys.executable} {TOOLS}"]
ARGUMENTS = '{"number": 7, "label": "bug"}'


def milliseconds(rounds: int, *commands: list[object], says: str = "", tools: int = 0) -> list[int]:
    """Interleaved medians, after one round that warms the caches."""

    def once(program: object, *arguments: object) -> float:
        start = time.perf_counter()
        output = subprocess.check_output([BIN / program, *arguments], stderr=subprocess.DEVNULL)
        assert says in output.decode(), output[:500]
        return (time.perf_counter() - start) * 1000

    os.environ["EXTRA_TOOLS"] = str(tools)
    taken = [[once(*command) for command in commands] for _ in range(rounds + 1)][1:]
    return [round(statistics.median(each)) for each in zip(*taken, strict=True)]


def beside(title: str, ours: int, theirs: int) -> None:
    print(f"{title:34}{ours:6} ms   FastMCP {theirs:5} ms   {theirs / ours:.1f}x as fast")


def main() -> None:
    # `pillion pi --help` is Pi's own.
    helps = [["pillion", name, "--help"] for name in COMMANDS if name != "pi"]
    *each, top, theirs = milliseconds(3, *helps, ["pillion", "--help"], ["fastmcp", "--help"])
    beside("--help", top, theirs)
    for took, command in sorted(zip(each, helps, strict=True), reverse=True):
        beside(f"  {command[1]} --help", took, theirs)
    listing = ["pillion", "tools", TOOLS], ["fastmcp", "list", *SERVER, "--json"]
    beside("Listing 3 tools", *milliseconds(3, *listing, says="lookup"))
    print(f"{'Listing 500':34}{milliseconds(1, listing[0], says='_496', tools=497)[0]:6} ms")
    calling = (
        ["pillion", "call", TOOLS, "lookup", ARGUMENTS],
        ["fastmcp", "call", *SERVER, "--target", "lookup", "--input-json", ARGUMENTS, "--json"],
    )
    beside("Calling one", *milliseconds(3, *calling, says="Login is slow"))
    print(f"{'The demo':34}{milliseconds(1, ['pillion', 'demo'])[0]:6} ms")


if __name__ == "__main__":
    with scratch_directory() as home:
        env = scratch_env(home) | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
        os.environ.clear()
        os.environ.update(env)
        os.chdir(home)
        main()
