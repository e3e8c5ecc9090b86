"""`pillion check`: load an extension in each way that it will be loaded."""

from __future__ import annotations

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import click

from pillion.cli import options
from pillion.cli.options import show
from pillion.cli.survey import Findings, survey_one
from pillion.errors import LoadError
from pillion.hosts.pi import launch
from pillion.packages.planning import Entry, anchored
from pillion.presentation.notation import signature

TIMEOUT = 120


@click.command()
@click.argument("source")
@options.python
def check(source: str, python: str | None) -> None:
    """Import SOURCE in a fresh interpreter, list what it defines, and start it in Pi."""
    entry = Entry(source, python)
    found = survey_one(entry)
    show(f"ok  Python loads {', '.join(found.names)}")
    tools = [
        ["tool", tool["name"] + signature(tool["parameters"]), tool["description"]]
        for tool in found.tools
    ]
    for kind, name, description in tools + found.others:
        summary = description.partition("\n")[0]
        show(f"      {kind:<8} {name}  {summary}".rstrip())
    for warning in found.warnings:
        show(f"warning: {warning}")
    if not shutil.which("pi"):
        show(f"--  Pi is not on PATH, so it was not tried. Install it with {launch.GET_PI}.")
        return
    pi = launch.find_pi()
    if node := launch.find_node(pi):
        _load_natively()
        show(f"ok  Node {node} loads the shim")
    _start_in_pi(pi, anchored(entry, Path.cwd()), found)
    show(f"ok  Pi {pi.version or launch.version_of(pi.path)} loads the shim and starts it")


def _load_natively() -> None:
    """All but pillion.js, whose imports only Pi's loader can resolve."""
    modules = [file.as_uri() for file in launch.SHIM.glob("*.mjs")]
    script = "Promise.all(process.argv.slice(1).map((url) => import(url)))"
    done = subprocess.run(["node", "-e", script, *modules], capture_output=True, errors="replace")
    if done.returncode:
        reason = next((line for line in done.stderr.splitlines() if "Error" in line), "no reason")
        raise LoadError(f"Node cannot load the shim ({reason}). Install Pillion again.")


def _start_in_pi(pi: launch.Pi, entry: Entry, found: Findings) -> None:
    """A session with no prompt, in a Pi that has none of the user's settings."""
    flags = ["--mode", "rpc", "--offline", "--no-session", "--no-extensions", "--no-approve"]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            done = subprocess.run(
                [pi.path, *flags, "-e", launch.SHIM],
                env=launch.variables([entry]) | {"PI_CODING_AGENT_DIR": scratch},
                input=b'{"type": "get_state"}\n',
                capture_output=True,
                timeout=TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise LoadError(
                f"Pi had not started after {TIMEOUT} s. Look for a lifespan or a session_start "
                "handler that does not return."
            ) from None
    stderr = done.stderr.decode(errors="replace")
    events = [json.loads(line) for line in done.stdout.split(b"\n") if line.startswith(b'{"')]
    faults = [event["error"] for event in events if event["type"] == "extension_error"]
    faults += [
        line.removeprefix("Pillion: ")
        for line in stderr.splitlines()
        if line.startswith("Pillion: ") and not line.endswith(tuple(found.warnings))
    ]
    if faults:
        raise LoadError(f"In Pi: {faults[0]}")
    if done.returncode or not any(event["type"] == "response" for event in events):
        raise LoadError(f"Pi did not start ({stderr.strip()[-500:]}). Run `pillion doctor`.")
