"""Editing a settings file in its own layout, so that undoing the edit gives back its bytes."""

from __future__ import annotations

import contextlib
import copy
import json
import re
import tomllib
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

from pillion.errors import UsageError
from pillion.hosts.mcp.agents.tools import SERVER

Table = MutableMapping[str, Any]

TTY = "unified_exec_tty"
_OURS = "# Pillion: no guard sees what the model types into a terminal"
_NO_TTY = f"{TTY} = false  {_OURS}\n"


def edit(path: Path, change: Callable[[Table], None], *, tty: bool = True) -> bytes | None:
    """The file after `change`. None if that makes no difference. `tty` is for Codex's config."""
    text = read(path)
    data = parse(path, text)
    before = copy.deepcopy(data)
    try:
        change(data)
    except (AttributeError, KeyError, TypeError):
        raise UsageError(
            f"{path} has hooks or servers in a form that is not known. Fix it."
        ) from None
    new = text.removeprefix("\ufeff")
    if path.suffix == ".toml":
        new = _with_tty(new if data == before else _toml(new, data), tty)
    elif data != before:
        indent = re.search(r"^([ \t]+)\"", text, re.MULTILINE)
        new = json.dumps(data, indent=indent[1] if indent else 2, ensure_ascii=False)
        new += "\n" * (text.endswith("\n") or not text)
    if new == text.removeprefix("\ufeff"):
        return None
    if "\r\n" in text:
        new = re.sub(r"\r?\n", "\r\n", new)
    mark = "\ufeff" * text.startswith("\ufeff")
    return (mark + new).encode(errors="backslashreplace")


def _toml(text: str, data: Table) -> str:
    """tomlkit takes a comment above a table for part of the one before it. So ours is added at the
    end and removed by its lines, unless that would not give `data`."""
    import tomlkit

    if server := data.get("mcp_servers", {}).get(SERVER):
        table = tomlkit.dumps({"mcp_servers": {SERVER: server.unwrap()}})
        new = f"{text}\n{table}" if text else table
    else:
        ours = rf"(?:\r?\n)?^\[mcp_servers\.{SERVER}(?:\.[^]]+)?\].*\n(?:[^#\[\r\n].*\n)*"
        new = re.sub(ours, "", text, flags=re.MULTILINE)
    with contextlib.suppress(ValueError):
        if tomllib.loads(new) == tomllib.loads(tomlkit.dumps(data)):
            return new
    return tomlkit.dumps(data)


def _with_tty(text: str, tty: bool) -> str:
    """Our line is known by its comment. A value that the owner has set stays, whichever it is."""
    if tty:
        line = rf"^(?:features\.)?{TTY} = false +{_OURS}\r?\n"
        # The header goes too if it is ours, and nothing has been put under it since.
        table = rf"(?:\r?\n)?^\[features\] +# Pillion\r?\n{line}(?=(?:\s|#.*\n)*(?:\[|\Z))"
        return re.sub(f"{table}|{line}", "", text, flags=re.MULTILINE)
    data = tomllib.loads(text)
    if not isinstance(features := data.get("features", {}), dict) or TTY in features:
        return text
    for new in (
        re.sub(r"(?m)^[ \t]*\[ *features *\].*\n", lambda header: header[0] + _NO_TTY, text),
        f"{text}\n[features]  # Pillion\n{_NO_TTY}",
        f"features.{_NO_TTY}{text}",
    ):
        with contextlib.suppress(ValueError):
            if tomllib.loads(new) == data | {"features": features | {TTY: False}}:
                return new
    return text


def read(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8, so it was left as it is. Fix it.") from None


def parse(path: Path, text: str) -> Table:
    import tomlkit.exceptions

    text = text.removeprefix("\ufeff")
    try:
        data = tomlkit.parse(text) if path.suffix == ".toml" else json.loads(text.strip() or "{}")
        if not isinstance(data, dict):
            raise ValueError("it is no object")
    except (ValueError, RecursionError, tomlkit.exceptions.TOMLKitError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Nothing was changed; fix it.") from None
    return data
