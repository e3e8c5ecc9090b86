"""Going on with a command in an extension's own environment."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NoReturn

from pillion.cli import say
from pillion.errors import UsageError
from pillion.hosts.pi.launch import become
from pillion.packages import Entry, plan


def enter(command: str, entry: Entry, request: dict[str, Any], *arguments: str) -> NoReturn:
    """Become that module of `inside`. Its first argument is `request` with the `targets`."""
    planned = plan([entry], Path.cwd(), say=say)
    if planned.errors:
        raise UsageError(planned.errors[entry.source])
    [group] = planned.groups
    first = json.dumps({"targets": [target for _, target in group.members], **request})
    become([*group.command(f"pillion.cli.inside.{command}"), first, *arguments], dict(os.environ))
