"""Real Claude Code and Codex. What they are made to do is in scenarios.py."""

import subprocess
import sys
from pathlib import Path

import pytest

from pillion.testing.scratch import scratch_directory

# Its own network, with only loopback, and its own processes, which all end with the scenario.
APART = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]


@pytest.mark.timeout(300)  # past the patience of a scenario, whose failure shows the screen
@pytest.mark.parametrize("agent", ["claude", "codex"])
@pytest.mark.parametrize("scenario", ["headless", "review", "interactive"])
def test_the_real_host_runs_tools_guards_and_rooms(scenario, agent):
    script = Path(__file__).with_name("scenarios.py")
    with scratch_directory() as home:  # short, since both hosts keep sockets there
        subprocess.run([*APART, sys.executable, script, scenario, agent, home], check=True)
