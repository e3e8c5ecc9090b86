"""Finding the user's Pi, and handing this process over to it. Every import here delays Pi."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn

from pillion.errors import UsageError
from pillion.packages import Entry

SHIM = Path(__file__).parent / "shim"
OLDEST = "0.85.1"
GET_PI = "`npm install -g @earendil-works/pi-coding-agent`"

# Pi takes the next argument as the value of these, whatever it looks like.
VALUE_OPTIONS = frozenset(
    """--api-key --append-system-prompt --exclude-tools -xt --export --fork --model --models --name
    -n --prompt-template --provider --session --session-dir --session-id --skill --system-prompt
    --theme --thinking --tools -t""".split()  # noqa: SIM905
)


class Pi(NamedTuple):
    path: str
    version: str | None = None
    """From its package, since `pi --version` is slow. None behind a wrapper script."""
    node: str | None = None
    """The oldest Node that it runs on. None if it brings its own runtime."""


def find_pi() -> Pi:
    """The `pi` on PATH, if it is new enough."""
    path = shutil.which("pi")
    if path is None:
        raise UsageError(f"Pi is not on PATH. Install it with {GET_PI}.")
    pi = _describe(path)
    require_version(pi)
    return pi


def require_version(pi: Pi) -> None:
    if pi.version and _numbers(pi.version) < _numbers(OLDEST):
        raise UsageError(f"Pi {pi.version} is older than {OLDEST}. Upgrade it with {GET_PI}.")


def _describe(path: str) -> Pi:
    real = Path(path).resolve()
    beside = real.parent / "node_modules/@earendil-works/pi-coding-agent"  # npm's pi.cmd
    for directory in (beside, *real.parents[:3]):
        try:
            package = json.loads((directory / "package.json").read_bytes())
            if package["name"].endswith("/pi-coding-agent"):
                on_node = real.suffix.lower() in (".js", ".cmd")
                node = package.get("engines", {}).get("node", "").lstrip(">=^ ")
                return Pi(path, package["version"], node if on_node and node else None)
        except (OSError, ValueError, KeyError, TypeError):
            continue
    return Pi(path)


def find_node(pi: Pi) -> str | None:
    """The version of the Node on PATH, if Pi needs one and it is new enough."""
    if pi.node is None:
        return None
    advice = f"Install Node {pi.node} or later, and put it first on PATH."
    node = shutil.which("node")
    if node is None:
        raise UsageError(f"Pi needs Node, which is not on PATH. {advice}")
    version = _node_version(node)
    if _numbers(version) < _numbers(pi.node):
        raise UsageError(f"Node {version or 'at ' + node} cannot run Pi {pi.version}. {advice}")
    return version


def _node_version(node: str) -> str:
    try:  # most installations have their headers, which are quicker to ask
        header = (Path(node).resolve().parents[1] / "include/node/node_version.h").read_text()
        return ".".join(re.findall(r"#define NODE_(?:MAJOR|MINOR|PATCH)_VERSION (\d+)", header))
    except (OSError, IndexError):
        return version_of(node)


def version_of(program: str) -> str:
    import subprocess

    done = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True)
    found = re.search(rb"\d+\.\d+\.\d+", done.stdout)
    return found[0].decode() if found else ""


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def is_pis_own(source: str) -> bool:
    """Whether a value of `-e` names something that Pi loads itself."""
    if source.startswith(("builtin:", "npm:", "git:", "git@", "http://", "https://", "ssh://")):
        return not source.endswith((".whl", ".tar.gz"))
    if source.endswith((".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx", ".jsx")):
        return True
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (never raises)
    python = any((path / name).is_file() for name in ("__init__.py", "pyproject.toml"))
    marks = ("package.json", "index.js", "index.ts", "extensions", "skills", "prompts", "themes")
    return bool(source) and not python and any((path / name).exists() for name in marks)


def variables(entries: Iterable[Entry], allow: Iterable[str] = ()) -> dict[str, str]:
    """The environment in which `pi -e SHIM` loads these extensions."""
    listed = [entry._asdict() for entry in entries]
    allowed = filter(None, [os.environ.get("PILLION_ALLOW"), *allow])
    return os.environ | {
        "PILLION_PI": json.dumps({"format": 1, "python": sys.executable, "extensions": listed}),
        "PILLION_PYTHON": sys.executable,
        "PILLION_ALLOW": ",".join(allowed),
    }


def head_start() -> dict[str, str]:
    """The variables with which Node starts the worker ahead of Pi, and then forgets them."""
    own, early = os.environ.get("NODE_OPTIONS", ""), (SHIM / "early.mjs").as_uri()
    return {"NODE_OPTIONS": f"--import={early} {own}", "PILLION_NODE_OPTIONS": own}


def become(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Replace this process, so that signals and the exit status are the command's own."""
    sys.stdout.flush()
    if os.name == "nt":  # where exec returns to the shell at once
        import signal
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command, env=environment))
    os.execve(command[0], command, environment)
