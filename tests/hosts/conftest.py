import runpy
import textwrap
from pathlib import Path

import pytest

REUSE = runpy.run_path(str(Path(__file__).with_name("reuse.py")))
PRELUDE = """\
import asyncio, os, sys, threading, time
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, SecretStr

from pillion import *

HERE = Path(__file__).parent


def until(name):
    while not (HERE / name).exists():
        time.sleep(0.005)


def note(text):
    with (HERE / "notes").open("a") as file:
        file.write(f"{text}\\n")


ext = Extension(Path(__file__).stem)
"""


@pytest.fixture
def here(tmp_path):
    """The directory of the test's extensions, which is `HERE` to them."""
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


@pytest.fixture
def extension(here):
    """Write an extension file, with the usual imports and `ext` ahead of its source."""

    def write(source, name="demo"):
        path = here / f"{name}.py"
        path.write_text(PRELUDE + textwrap.dedent(source), encoding="utf-8")
        return path

    return write


@pytest.fixture
def notes(here):
    """What the extensions have passed to `note` so far."""
    path = here / "notes"
    return lambda: path.read_text().splitlines() if path.exists() else []


running = {}


@pytest.fixture
def new_session(extension, tmp_path_factory):
    """`new_session(source, pi)` runs one extension in a Pi that other tests have used, or without
    `pi` in such a `pillion run`. That takes a fraction of the time of a launch."""

    def start(source, pi=None):
        # It is put back only if it gets this far, so one broken process fails one test.
        if (host := running.pop(pi, None)) is None:
            kind = REUSE["ReusablePi" if pi else "ReusableNative"]
            host = kind(tmp_path_factory.mktemp("reused"), pi=pi).__enter__()
        try:
            running[pi] = host.renew(extension(source))
        finally:
            if pi not in running:
                host.close()
        return host

    return start


def pytest_runtest_teardown(item, nextitem):
    while running and (nextitem is None or nextitem.path.parent != item.path.parent):
        running.popitem()[1].close()
