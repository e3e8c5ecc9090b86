import subprocess
import sys

from pillion.cli.group import COMMANDS

PROGRAM = """
import contextlib, sys
from pillion.cli import main

for name in sys.argv[1:]:
    sys.argv[1:] = [name, "--help"]
    with contextlib.suppress(SystemExit):
        main()
    heavy = sys.modules.keys() & {"aiohttp", "pydantic", "rich"}
    assert not heavy, f"{name} imports {heavy}"
"""


def test_no_commands_help_waits_for_a_heavy_library():
    names = [name for name in COMMANDS if name != "pi"]  # that one becomes Pi
    done = subprocess.run([sys.executable, "-c", PROGRAM, *names], capture_output=True, text=True)
    assert done.stderr == ""
    assert all(f"Usage: pillion {name}" in done.stdout for name in names)
