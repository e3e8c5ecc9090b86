import asyncio
import contextlib
import io
import json
import os
from subprocess import CompletedProcess
from unittest import mock

import pytest

from pillion.cli.run import parse
from pillion.errors import UsageError
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.modes import printing
from pillion.hosts.native.streams import Streams
from pillion.testing.native import NativeSetup


class InProcess(NativeSetup):
    def run(self, *args):
        argv, streams = self.argv(*args), Streams(io.BytesIO(), io.BytesIO(), io.StringIO(), None)
        with mock.patch.dict(os.environ, self.env, clear=True), contextlib.chdir(self.cwd):
            try:
                chat = Chat(parse(argv[argv.index("run") + 1 :]))
                status = asyncio.run(printing.run(chat, streams, ""))
            except UsageError as error:
                streams.say(str(error))
                status = 1
        out, err = streams.stdout.getvalue().decode(), streams.stderr.getvalue()
        return CompletedProcess(argv, status, out, err)


@pytest.fixture
def inside(closing):
    """Like `setup`, but `.run(...)` stays in this process, which spares it the imports."""
    return lambda *sources, **options: closing(InProcess(*sources, **options))


@pytest.fixture
def setup(closing):
    """`setup(*sources, **options)` prepares `pillion run`, for `.run(...)` or `.spawn(...)`."""
    return lambda *sources, **options: closing(NativeSetup(*sources, **options))


@pytest.fixture
def settings(tmp_path):
    """`cwd=settings(...)` with `--approve` gives either host these settings."""

    def write(**values):
        (tmp_path / "project/.pi").mkdir(parents=True, exist_ok=True)
        (tmp_path / "project/.pi/settings.json").write_text(json.dumps(values))
        return tmp_path / "project"

    return write
