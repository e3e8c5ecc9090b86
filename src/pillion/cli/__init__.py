"""The `pillion` command."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from pillion.errors import PillionError


def main() -> None:
    report_errors(_dispatch)


def _dispatch() -> None:
    # These start an agent, where every millisecond shows, so they do without click.
    if sys.argv[1:2] == ["pi"]:
        from pillion.cli.pi import run

        run(sys.argv[2:])
    elif sys.argv[1:2] == ["run"]:
        from pillion.cli.run import run as agent

        agent(sys.argv[2:])
    elif sys.argv[1:2] == ["pi-worker"]:
        from pillion.hosts.pi.__main__ import main as worker

        del sys.argv[1]
        worker()
    else:
        from pillion.cli.group import pillion

        pillion(prog_name="pillion")


def report_errors(command: Callable[[], object]) -> None:
    """Run a command, ending a fault that the user can mend with a sentence and no traceback."""
    try:
        try:
            command()
        finally:
            if sys.stdout and not sys.stdout.closed:
                sys.stdout.flush()  # here, where its failure can still be told
    except PillionError as error:
        say(f"pillion: {error}")
        sys.exit(1)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has had enough
            say(f"pillion: {_describe(error)}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries stdout again as it exits
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _describe(error: OSError) -> str:
    try:
        os.getcwd()  # noqa: PTH109 (pathlib is slow to import)
    except FileNotFoundError:
        return "The working directory has been deleted. Change to one that exists."
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}. Check the path, its permissions and the disk."


def say(line: str) -> None:
    """Tell the user, on stderr."""
    print(printable(line), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Names and messages come from other people's files, and must not drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
