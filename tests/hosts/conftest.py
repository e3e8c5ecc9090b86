import textwrap

import pytest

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
