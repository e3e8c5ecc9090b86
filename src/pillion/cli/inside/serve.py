"""The daemon's process."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import sys
from typing import Any

from pillion.cli import report_errors, say
from pillion.cli.inside import leave, take_stdout
from pillion.extension.loader import load
from pillion.home import allowed_tools
from pillion.hosts.daemon.instance import AlreadyRunning
from pillion.hosts.daemon.serving import Settings, serve


def main(targets: list[str], allow: list[str], **settings: Any) -> int:
    out = take_stdout()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("pillion").setLevel(logging.INFO)

    def ready(url: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(out, f"{url}\n".encode())

    # Taken out, so that no tool, and no program that one runs, can pass them on by accident.
    for name in ("db", "token", "approver_token"):
        settings[name] = os.environ.pop(f"PILLION_{name.upper()}", None)
    extensions = [each for target in targets for each in load(target)]
    try:
        serve(extensions, targets[0], Settings(allow=[*allow, *allowed_tools()], **settings), ready)
    except AlreadyRunning as running:
        ready(str(running))
        say(f"pillion: {targets[0]} is being served already, so this one exits.")
    return 0


if __name__ == "__main__":
    report_errors(lambda: leave(main(**json.loads(sys.argv[1]))))
