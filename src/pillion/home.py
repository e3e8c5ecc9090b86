"""Where Pillion keeps a user's settings and state, and reading the files that people edit."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from pillion.errors import UsageError


def home() -> Path:
    """`$PILLION_HOME`, or the platform's per-user data directory. It may not exist yet."""
    if named := os.environ.get("PILLION_HOME"):
        return Path(named).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("pillion", appauthor=False)


def log_path() -> Path:
    """The file that takes extensions' tracebacks and printed output."""
    return home() / "extensions.log"


def read_text(path: Path) -> str:
    """A file that a person wrote, however their editor saved it."""
    try:
        return re.sub(r"\r\n?", "\n", decode(path.read_bytes()))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def decode(data: bytes) -> str:
    """Text in UTF-8, or in UTF-16 as PowerShell writes it."""
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return data.decode(encoding, "replace")


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in a file that people may edit. A missing or blank file is empty.

    Like Pi's `models.json`, it may have `//` comments and trailing commas.
    """
    try:
        data = _loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Fix the file or delete it.") from None
    if not isinstance(data, dict):
        raise UsageError(f"{path} must hold a JSON object. Fix the file or delete it.")
    return data


def _loads(raw: bytes) -> Any:
    text = raw.decode(json.detect_encoding(raw))
    with contextlib.suppress(ValueError):
        return json.loads(text)
    for extra in (r"//[^\r\n]*", r",(?=\s*[}\]])"):
        # Spaces take their place, so that an error still gives the right line and column.
        text = re.sub(rf'("(?:\\.|[^"\\])*+"?)|{extra}', lambda m: m[1] or " " * len(m[0]), text)
    return json.loads(text) if text.strip() else {}


def allowed_tools() -> set[str]:
    """Tools that the owner lets run without approval: `--allow`, and `allow` in the settings."""
    path = home() / "settings.json"
    saved = read_json(path).get("allow", [])
    if not isinstance(saved, list) or not all(isinstance(name, str) for name in saved):
        raise UsageError(f'"allow" in {path} must be a list of tool names. Fix the file.')
    return {*saved, *os.environ.get("PILLION_ALLOW", "").split(",")} - {""}
