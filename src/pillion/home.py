"""Where Pillion keeps a user's settings and state."""

from __future__ import annotations

import json
import os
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


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in a file that people may edit. A missing or blank file is empty."""
    try:
        data = json.loads(path.read_bytes().strip() or b"{}")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Fix the file or delete it.") from None
    if not isinstance(data, dict):
        raise UsageError(f"{path} must hold a JSON object. Fix the file or delete it.")
    return data


def allowed_tools() -> set[str]:
    """Tools that the owner lets run without approval: `--allow`, and `allow` in the settings."""
    path = home() / "settings.json"
    saved = read_json(path).get("allow", [])
    if not isinstance(saved, list) or not all(isinstance(name, str) for name in saved):
        raise UsageError(f'"allow" in {path} must be a list of tool names. Fix the file.')
    return {*saved, *os.environ.get("PILLION_ALLOW", "").split(",")} - {""}
