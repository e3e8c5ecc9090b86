import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from uv import find_uv_bin

from pillion.testing import PiSetup

SCRIPTS = Path(sys.executable).parent
PRELUDE = "import os, sys, time\nfrom pillion import *\next = Extension({name!r})\n"


class User:
    """Someone at a shell, with a home of their own and a Pi whose model is scripted."""

    def __init__(self, setup):
        self.home, self.cwd, self.env = setup.home, setup.cwd, setup.env
        self.agent_dir = setup.agent_dir
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(self, *argv, ok=True, input=""):
        done = subprocess.run(
            list(map(str, argv)),
            cwd=self.cwd,
            env=self.env,
            input=input,
            capture_output=True,
            encoding="utf-8",
        )
        assert (done.returncode == 0) == ok, f"{argv}\n{done.stdout}\n{done.stderr}"
        assert "Traceback (most" not in done.stderr
        return done

    def pillion(self, *args, **options):
        return self.run("pillion", *args, **options)

    def refused(self, *args):
        """The one line with which a command fails."""
        [line] = self.pillion(*args, ok=False).stderr.splitlines()
        return line

    def ask(self, tool, *argv, **arguments):
        """What the model reads when it calls a tool in Pi, which is plain `pi` by default."""
        prompt = f"call {tool} {json.dumps(arguments)}"
        return self.run(
            *argv or ["pi"], "--model", "scripted/scripted", "-p", prompt
        ).stdout.strip()

    def write(self, name, text):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def extension(self, name, body="", *, head=""):
        """With no body, it has one tool that is called like the file and answers `hi`."""
        stem = Path(name.removesuffix("/__init__.py")).stem
        body = textwrap.dedent(body) or f"@ext.tool\ndef {stem}(): return 'hi'\n"
        return self.write(name, head + PRELUDE.format(name=stem) + body)

    def commit(self, directory="."):
        git = ["git", "-C", directory, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Change"]):
            self.run(*git, *command)


@pytest.fixture
def new_user(closing, latest_pi_path):
    def make(scripts=SCRIPTS):
        rest = [each for each in os.get_exec_path() if Path(each) != SCRIPTS]
        path = os.pathsep.join([str(scripts), *rest])
        return User(closing(PiSetup(pi=latest_pi_path, env={"PATH": path})))

    return make


@pytest.fixture
def user(new_user):
    return new_user()


@pytest.fixture(scope="session")
def uv():
    return find_uv_bin()
