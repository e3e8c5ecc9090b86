"""Where Pi keeps its settings and looks for extensions. `pillion run` reads these too."""

from __future__ import annotations

import os
from pathlib import Path

from pillion.home import read_json


def agent_dir() -> Path:
    return Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser().absolute()


def folder(*, local: bool) -> Path:
    return (Path.cwd() / ".pi" if local else agent_dir()) / "extensions" / "pillion"


def is_trusted(project: Path) -> bool:
    """Whether Pi would load this project's extensions without asking."""
    decisions = read_json(agent_dir() / "trust.json")
    for directory in (project, *project.parents):
        if isinstance(decision := decisions.get(str(directory)), bool):
            return decision
    return read_json(agent_dir() / "settings.json").get("defaultProjectTrust") == "always"
