"""Starting one of Pillion's servers so that it outlives whoever needed it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

# This go-between exits once the server serves, so that the server is in nobody's process tree.
_GO_BETWEEN = """
import subprocess, sys
server = subprocess.Popen(
    sys.argv[1:], stdout=subprocess.PIPE, start_new_session=True,
    creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
)
sys.exit(not server.stdout.readline())
"""


def start(
    arguments: Sequence[str], *, cwd: Path, env: Mapping[str, str], log: Path
) -> subprocess.Popen[bytes]:
    """Run `python -m` with these arguments, and add its stderr to `log`.

    The process that is returned ends with 0 once the server has printed its first line, and with
    1 if the server ends before that.
    """
    server = [sys.executable, "-P", "-m", *arguments]
    log.touch(0o600)
    with log.open("ab") as errors:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GO_BETWEEN, *server],
            cwd=cwd,
            env=_finding_pillion(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # or it would linger as a zombie
    return process


def _finding_pillion(env: Mapping[str, str]) -> Mapping[str, str]:
    """Under `--python`, Pillion is in a folder that the interpreter alone would not look in. And
    a relative PYTHONPATH would mean something else in the server's directory."""
    own = sysconfig.get_path("purelib")
    added = [each for each in sys.path if each != own and Path(each, "pillion.py").is_file()]
    added += map(os.path.abspath, filter(None, env.get("PYTHONPATH", "").split(os.pathsep)))
    return {**env, "PYTHONPATH": os.pathsep.join(added)} if added else env


def last_line(log: Path) -> str:
    """Where a server that did not start says why."""
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 1000))
        return file.read().decode(errors="replace").strip().rpartition("\n")[2]
    return "no log"
