"""`pillion pi`: the user's own Pi, with Python extensions."""

from __future__ import annotations

from itertools import islice
from pathlib import Path
from typing import NoReturn

from pillion.cli import say
from pillion.errors import UsageError
from pillion.hosts.pi import launch
from pillion.packages import Entry, plan
from pillion.packages.planning import anchored

HELP = """\
Usage: pillion pi [-e SOURCE]... [--python PYTHON] [--allow TOOL]... [Pi's arguments]

  Run the Pi on PATH with Python extensions.

Options:
  -e, --extension SOURCE  A .py file, directory, module, bundled name, package or git+ URL.
                          Pi's own kinds of extension go to Pi.
  --python PYTHON         Run them in this interpreter, not in an environment of Pillion's.
  --allow TOOL            Let this tool run without approval.

Everything else goes to Pi.
"""


def run(arguments: list[str]) -> NoReturn:
    ours, rest = _split(arguments)
    if arguments[:1] in (["--help"], ["-h"]):
        print(HELP)
    pi = launch.find_pi()
    launch.find_node(pi)
    python = ours["--python"][-1] if ours["--python"] else None
    if python and not ours["--extension"]:
        raise UsageError("--python is for the extensions that -e names. Add one, or leave it out.")
    entries = [Entry(source, python) for source in ours["--extension"]]
    groups, errors = plan(entries, Path.cwd(), say=say)
    if errors:
        raise UsageError("\n".join(errors.values()))
    # Absolute, because a resumed session may have another working directory.
    entries = [anchored(entry, Path.cwd()) for entry in entries]
    variables = launch.variables(entries, ours["--allow"])
    if pi.node and any(group.own for group in groups):
        variables |= launch.head_start()
    launch.become([pi.path, *rest], variables)


def _split(arguments: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The values of our options, and Pi's arguments in their order."""
    ours: dict[str, list[str]] = {"--extension": [], "--python": [], "--allow": []}
    rest: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        option, equals, value = argument.partition("=")
        name = "--extension" if option == "-e" else option
        if argument == "--":
            rest += [argument, *remaining]
        elif argument in launch.VALUE_OPTIONS:
            rest += [argument, *islice(remaining, 1)]
        elif name in ours:
            value = value if equals else next(remaining, "")
            if not value or value.startswith("-"):
                raise UsageError(f"{option} needs a value. See `pillion pi --help`.")
            if name == "--extension" and launch.is_pis_own(value):
                rest += [option, value]
                continue
            ours[name].append(value)
            # The shim stands where the option stood, or a flag before it would take the next word
            # as its value. Pi loads a path once, however often it is named.
            if name == "--extension" or (rest and rest[-1].startswith("--")):
                rest += ["-e", str(launch.SHIM)]
        else:
            rest.append(argument)
    return ours, rest
