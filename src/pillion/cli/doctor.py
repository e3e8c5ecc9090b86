"""`pillion doctor`: what is installed, and what is wrong."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator

import click
from uv import find_uv_bin

from pillion import __version__
from pillion.cli import agents, scopes
from pillion.cli.options import show
from pillion.cli.survey import Findings, clashes, survey
from pillion.errors import UsageError
from pillion.home import allowed_tools, home, log_path
from pillion.hosts.mcp.agents.tools import Agent
from pillion.hosts.pi import install, launch, places
from pillion.packages.record import Record

Line = tuple[str, str]
"""A verdict, and what it is about."""

OK, NOTE, FAULT = "ok", "--", "FAULT"


@click.command()
@click.option("-l", "--local", is_flag=True, help="Load this project's extensions, trusted or not.")
def doctor(local: bool) -> None:
    """Check Pi, Node, uv and each installed extension. Exits with 1 if anything is wrong."""
    loaded: list[tuple[str, Findings]] = []
    checks: list[Callable[[], Iterator[Line]]] = [_pillion, _uv, _pi]
    checks += [functools.partial(_installed, place, local, loaded) for place in scopes.in_use()]
    checks += [functools.partial(_agent, agent) for agent in agents.in_use()]
    checks.append(lambda: _together(loaded))
    faults = 0
    for check in checks:
        for verdict, text in _lines(check):
            faults += verdict == FAULT
            show(f"{verdict:<5} {text}")
    sys.exit(1 if faults else 0)


def _lines(check: Callable[[], Iterator[Line]]) -> Iterator[Line]:
    try:
        yield from check()
    except (UsageError, OSError) as error:
        yield FAULT, str(error)


def _pillion() -> Iterator[Line]:
    yield OK, f"Pillion {__version__}, in {sys.executable}"
    yield NOTE, f"Settings and environments are in {home()}"
    yield NOTE, f"Tracebacks and printed output go to {log_path()}"
    if allowed := sorted(allowed_tools()):
        yield NOTE, f"These run without approval: {', '.join(allowed)}"


def _uv() -> Iterator[Line]:
    try:
        yield OK, f"uv {launch.version_of(find_uv_bin())}"
    except OSError:
        yield FAULT, "uv, which comes with Pillion, is missing. Install Pillion again."


def _pi() -> Iterator[Line]:
    if agents.in_use() and not scopes.in_use():
        return  # only Claude Code or Codex is in use
    if not scopes.in_use() and not shutil.which("pi"):
        yield NOTE, f"Pi is not on PATH. `pillion run` does without it; or use {launch.GET_PI}."
        return
    pi = launch.find_pi()
    pi = pi._replace(version=pi.version or launch.version_of(pi.path))
    if not pi.version:
        raise UsageError(f"{pi.path} gives no version. Install Pi with {launch.GET_PI}.")
    launch.require_version(pi)
    yield OK, f"Pi {pi.version}, at {pi.path}"
    if node := launch.find_node(pi):
        yield OK, f"Node {node}"


def _installed(local: bool, asked: bool, loaded: list[tuple[str, Findings]]) -> Iterator[Line]:
    record = Record.read(places.folder(local=local))
    update = "`pillion update -l`" if local else "`pillion update`"
    if install.stale_files(record.folder):
        yield FAULT, f"The shim in {record.folder} is not this Pillion's. Run {update}."
    else:
        yield OK, f"The {scopes.label(local)} shim, in {record.folder}"
    if not scopes.may_run(local, asked=asked):
        yield NOTE, scopes.UNTRUSTED
        return
    if python := record.python or os.environ.get("PILLION_PYTHON"):
        if not _has_pillion(python):
            yield FAULT, f"Pi would run {python}, which is gone or lacks Pillion. Run {update}."
    elif not shutil.which("pillion"):
        yield FAULT, "Pi needs `pillion` on PATH for this project. Use `uv tool install`."
    for source, found in survey(record.installed, record.folder).items():
        where = record.locate(source)
        loaded.append((where, found))
        if found.error:
            yield FAULT, f"{found.error} Or run `pillion uninstall {'-l ' * local}{where}`."
        else:
            yield OK, f"{', '.join(found.names)} loads, from {where}"


def _agent(agent: Agent) -> Iterator[Line]:
    for right, text in agents.check(agent):
        yield {True: OK, None: NOTE, False: FAULT}[right], text


def _has_pillion(python: str) -> bool:
    command = [python, "-P", "-c", "import pillion"]
    return (
        bool(shutil.which(python)) and not subprocess.run(command, capture_output=True).returncode
    )


def _together(loaded: list[tuple[str, Findings]]) -> Iterator[Line]:
    if not (scopes.in_use() or agents.in_use()):
        yield NOTE, "No extension is installed"
    for tool, first, second in clashes(loaded):
        yield FAULT, f"{first} and {second} both have a tool {tool}. Rename one, or uninstall one."
