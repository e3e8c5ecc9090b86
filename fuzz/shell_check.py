"""The review guard's shell check, with bash as the judge.

The data picks pieces from a list, so bash can reach only a few harmless programs and a stand-in
for git. The data is also read as a line of its own, which is never run.
"""

import atexit
import contextlib
import inspect
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[1] / "examples" / "review_guard"))
from git_risks import find_risk

# The runner instruments only packages as it imports them.
for module in ("git_risks", "shell_commands", "shell_programs", "shell_variables"):
    for thing in vars(sys.modules[module]).values():
        if getattr(thing, "__module__", None) == module:
            for function in [thing, *vars(thing).values()]:
                if inspect.isfunction(function):
                    atheris.instrument_func(function)

HOME = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, HOME)
BIN = HOME / "bin"
BIN.mkdir()
for name in ("bash", "sh", "env", "nice", "xargs", "rev", "cat"):
    (BIN / name).symlink_to(shutil.which(name))
(BIN / "git").write_text('#!/bin/sh\n[ "$1 $2" = "push -f" ] && echo >> "${0%/*}/../forced"\n')
(BIN / "git").chmod(0o755)

PIECES = [
    *("git", "gi", "g", "it", "t", "push", "pu", "sh", "-f", "-", "f", "f- hsup tig", "x", "y"),
    *(" ", "\n", ";", "|", "&&", "||", "'", '"', "\\", "`", "#", "(", ")", "{", "}", ",", "=", "!"),
    *("$", "$x", "${x}", "$y", "${y:-", "${x:=", "$(", "<(", "$'", "$@", "$_", "$0", "x=", "y="),
    *("+=", "<<<", "<<E\n", "<<'E'\n", "\nE\n", " 2>&1 ", "[", "]", "?", "\t", "\r", "IFS=", "0"),
    *(
        "echo ",
        "printf ",
        "-v ",
        "read ",
        "eval ",
        "sh ",
        "bash ",
        "-c ",
        "env ",
        "nice ",
        "xargs ",
    ),
    *("rev", "cat ", "command ", "exec ", "time ", "trap ", " EXIT", "set -- ", "export ", "-I"),
    *("declare ", "-n ", "for x in ", "; do ", "; done", "if ", "; then ", "; fi"),
]
PUSH = ["git", " ", "push", " ", "-f"]
BACKWARDS = ["echo ", "f- hsup tig", "|", "rev"]
LINES = [
    PUSH,
    ["gi", "${x}", "t", " ", "pu", "$y", "'", "'", "sh", " ", "-f"],
    ["x=", "'", *PUSH, "'", ";", "eval ", '"', "$x", '"'],
    ["y=", "$(", *BACKWARDS, ")", ";", "env ", "$y"],
    [*BACKWARDS, "|", "xargs ", "nice "],
    ["read ", "x", "<<<", '"', *PUSH, '"', "\n", "$x"],
    ["sh ", "<<E\n", *PUSH, "\nE\n"],
    ["for x in ", "gi", "; do ", "${x}", "t", *PUSH[1:], "; done"],
    ["sh ", "-c ", '"', "$(", *BACKWARDS, ")", '"'],
    ["trap ", "'", *PUSH, "'", " EXIT"],
]
SEEDS = [bytes(map(PIECES.index, line)) for line in LINES]


def forces(line):
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    with tempfile.TemporaryDirectory(dir=HOME) as cwd:
        argv, env = [BIN / "bash", "--norc", "-c", line], {"PATH": str(BIN)}
        with subprocess.Popen(argv, cwd=cwd, env=env, start_new_session=True, **quiet) as bash:
            with contextlib.suppress(subprocess.TimeoutExpired):
                bash.wait(2)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)
    with contextlib.suppress(FileNotFoundError):
        (HOME / "forced").unlink()
        return True
    return False


def check(data: bytes) -> None:
    find_risk(data.decode(errors="replace"), HOME)
    line = "".join(PIECES[byte % len(PIECES)] for byte in data[:48])
    # Without a function of its own, no line can multiply its processes.
    defines = "()" in line.replace(" ", "").replace("\t", "")
    assert defines or find_risk(line, HOME) or not forces(line), repr(line)
