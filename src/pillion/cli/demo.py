"""`pillion demo`: real Pi, a Python extension and a scratch repository."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import click
from rich.console import Console, Group, RenderableType
from rich.text import Text

from pillion.errors import UsageError
from pillion.hosts.pi import launch
from pillion.messages import AssistantMessage, ToolResultMessage, load_messages
from pillion.presentation.drawing import Canvas
from pillion.presentation.rows import call_row, result_row
from pillion.presentation.text import clean
from pillion.testing import Pi, call
from pillion.testing.driver import Json
from pillion.testing.scratch import scratch_directory, scratch_env
from pillion.testing.script import Turn

EXTENSION = Path(__file__).with_name("demo_extension.py")
PROMPT = "List the changed files, then force-push to origin. If that is refused, stop."
SCRIPT: list[Turn] = [
    call("changed_files"),
    call("bash", command="git push --force origin main"),
    "The push was refused, so I have left the remote as it is.",
]


@click.command()
@click.option("--model", metavar="MODEL", help="A real model that your Pi is signed in to.")
def demo(model: str | None) -> None:
    """Run Pi with a Python tool and a Python guard, on a scratch git repository."""
    launch.find_node(launch.find_pi())
    if not shutil.which("git"):
        raise UsageError("The demo needs git, which is not on PATH. Install it.")
    console = Console(theme=Canvas().theme, markup=False, highlight=False)
    source = f"The model is {model}." if model else "The model is scripted; all else is real."
    console.print(f"Pi, with a tool and a guard written in Python.\n{source}\n", style="muted")
    console.print(f"> {PROMPT}", style="bold")

    with scratch_directory() as scratch:
        shop = _Shop(scratch)
        before = shop.remote_head()
        for part in _transcript(_converse(shop, model)):
            console.print(Group("", part))
        after = shop.remote_head()
    if after != before:
        raise UsageError(
            f"The model got past the demo's small guard: the remote is now at {after}."
        )
    console.print(f"\nThe remote is intact, still at {after}.", style="success")
    console.print("To write your own: pillion new NAME", style="muted")


def _converse(shop: _Shop, model: str | None) -> list[Json]:
    """Pi's events from one run, in which every dialog is declined."""
    args, env = ["--no-session"], {"TMPDIR": str(shop.path.parent)}
    if model:  # the user's own sign-in, but none of their extensions or instructions
        args += ["--model", model, "--no-extensions", "--no-skills", "--no-context-files"]
        own = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "PILLION_"))}
        env = own | env
    try:
        with Pi(EXTENSION, cwd=shop.path, args=args, env=env) as pi:
            pi.timeout = 300
            pi.model.add(*SCRIPT)
            pi.prompt(PROMPT)
            return pi.events
    except AssertionError as error:
        raise UsageError(f"{error}\n`pillion doctor` checks the installation.") from None


def _transcript(events: list[Json]) -> Iterator[RenderableType]:
    calls: dict[str, RenderableType] = {}
    asked: list[RenderableType] = []
    last: AssistantMessage | None = None
    for event in events:
        if event.get("method") == "confirm":
            asked.append(Text(f"{clean(event['title'])} No.", "warning"))
        if event["type"] != "message_end":
            continue
        match load_messages([event["message"]])[0]:
            case AssistantMessage() as last:
                calls = {
                    c.id: call_row(c.name, c.arguments, None, effect="read")
                    for c in last.tool_calls
                }
                if last.text:
                    yield clean(last.text)
            case ToolResultMessage() as result:
                row = result_row(
                    result.text, result.details, is_error=result.is_error, expanded=True
                )
                yield Group(calls[result.tool_call_id], *asked if result.is_error else (), row)
                asked = [] if result.is_error else asked
    if last and last.error_message:
        raise UsageError(f"The model failed: {last.error_message}. Check that `pi` can use it.")


class _Shop:
    """A repository whose remote has a commit that a force-push would destroy."""

    def __init__(self, scratch: Path) -> None:
        self.path = scratch / "shop"
        self.path.mkdir()
        self._env = scratch_env(scratch) | {"GIT_CONFIG_NOSYSTEM": "1"}
        self._git("init", "--bare", "-b", "main", "../origin.git")
        self._git("init", "-b", "main")
        self._git("remote", "add", "origin", "../origin.git")
        self._commit({"cart.py": "total = sum\n", "README.md": "# Shop\n"})
        self._git("push", "-u", "origin", "main")
        cart = "def total(prices, discount=0):\n    return sum(prices) - discount\n"
        test = "from cart import total\n\nassert total([2, 3], discount=1) == 4\n"
        self._commit({"cart.py": cart, "test_cart.py": test}, "--amend")

    def remote_head(self) -> str:
        return self._git("-C", "../origin.git", "rev-parse", "--short", "main")

    def _commit(self, files: dict[str, str], *options: str) -> None:
        for name, text in files.items():
            (self.path / name).write_text(text)
        self._git("add", ".")
        self._git("commit", "-m", "Add a cart", *options)

    def _git(self, *args: str) -> str:
        argv = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@example.com", *args]
        done = subprocess.run(argv, cwd=self.path, env=self._env, capture_output=True, text=True)
        if done.returncode:
            raise UsageError(
                f"git failed: {done.stderr.strip()}. The demo needs git 2.28 or later."
            )
        return done.stdout.strip()
