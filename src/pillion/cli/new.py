"""`pillion new`: a starter extension and its test."""

from __future__ import annotations

import importlib.util
import keyword
import re
import shlex
from pathlib import Path

import click

from pillion.cli.options import show
from pillion.errors import UsageError

EXTENSION = '''\
from pillion import Block, Context, Extension, ToolCall

ext = Extension("{name}")


@ext.tool(effect="read")
def {stem}_greet(name: str) -> str:
    """Greet someone by name."""
    return f"Hello, {{name}}!"


@ext.guard("bash")
async def ask_before_sudo(call: ToolCall, ctx: Context) -> Block | None:
    """Ask the owner about commands that mention sudo."""
    command = call.input["command"]
    if "sudo" in command and not await ctx.ui.confirm("Run as root?", command):
        return Block("The owner did not allow sudo.")
    return None


@ext.command("{name}")
async def hello(args: str, ctx: Context) -> None:
    """Show that the extension is loaded."""
    await ctx.ui.notify("{name} is loaded.")
'''

TEST = """\
from pathlib import Path

import pytest

from pillion.testing import Host


@pytest.fixture
def host():
    with Host(Path(__file__).with_name("{stem}.py")) as host:
        yield host


def test_it_greets_by_name(host):
    assert host.call("{stem}_greet", name="Ada").text == "Hello, Ada!"


def test_sudo_runs_only_if_the_owner_agrees(host):
    host.answer(False, True)
    assert host.call("bash", command="sudo true").is_error
    assert not host.call("bash", command="sudo true").is_error
"""


@click.command()
@click.argument("name")
def new(name: str) -> None:
    """Write NAME.py, a starter extension, and test_NAME.py. NAME may have a directory."""
    directory, name = Path(name).parent, Path(name).name.removesuffix(".py")
    stem = name.replace("-", "_").lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", stem) or keyword.iskeyword(stem):
        raise UsageError(f"{name!r} cannot name a module. Use a short word such as `tracker`.")
    extension, test = directory / f"{stem}.py", directory / f"test_{stem}.py"
    for path in (extension, test):
        if path.exists() or path.is_symlink():
            raise UsageError(f"{path} exists already. Choose another name.")
    if (taken := importlib.util.find_spec(stem)) and taken.origin:
        raise UsageError(f"{stem}.py would hide the module {stem} from tests. Choose another name.")
    directory.mkdir(parents=True, exist_ok=True)
    for path, template in ((extension, EXTENSION), (test, TEST)):
        with path.open("x", encoding="utf-8") as file:
            file.write(template.format(name=name, stem=stem))
    quoted = shlex.quote(str(extension))
    show(f"Wrote {extension} and {test}. Try:")
    show(f"""  pillion call {quoted} {stem}_greet '{{"name": "Ada"}}'""")
    show(f"  pillion pi -e {quoted}")
    show(f"  pytest {shlex.quote(str(test))}")
