"""Finding out what extensions define, without importing them into this process."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pillion.cli import say
from pillion.errors import LoadError
from pillion.home import log_path
from pillion.packages import Entry, Group, plan


@dataclass
class Findings:
    error: str | None = None
    targets: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    others: list[list[str]] = field(default_factory=list)
    """The kind, name and description of each guard, command, handler and flag."""
    warnings: list[str] = field(default_factory=list)

    @property
    def tool_names(self) -> set[str]:
        return {tool["name"] for tool in self.tools}


def survey(
    entries: Iterable[Entry], base: Path, *, start: bool = False, upgrade: bool = False
) -> dict[str, Findings]:
    """By source. With `start`, a session is started too, which may add tools."""
    planned = plan(entries, base, say=say, upgrade=_must_load if upgrade else None)
    found = {source: Findings(error) for source, error in planned.errors.items()}
    for group in planned.groups:
        found |= _survey_group(group, start)
    return found


def survey_one(entry: Entry, *, start: bool = False, upgrade: bool = False) -> Findings:
    """Raises if the extension does not load."""
    found = survey([entry], Path.cwd(), start=start, upgrade=upgrade)[entry.source]
    if found.error:
        raise LoadError(found.error)
    return found


def _must_load(group: Group) -> None:
    for found in _survey_group(group, start=False).values():
        if found.error:
            raise LoadError(f"{found.error} The new environment was not kept.")


def _survey_group(group: Group, start: bool) -> dict[str, Findings]:
    sources: dict[str, list[str]] = {}
    for source, target in group.members:
        sources.setdefault(source, []).append(target)
    request = json.dumps({"sources": sources, "start": start})
    done = subprocess.run(
        group.command("pillion.cli.inside.describe"), input=request.encode(), capture_output=True
    )
    ended = "".join(f" ({line})" for line in done.stderr.decode(errors="replace").splitlines()[-1:])
    crash = f"Python exited with status {done.returncode}{ended}"
    found = {each: Findings(f"{crash} before {each} loaded. See {log_path()}.") for each in sources}
    for line in done.stdout.split(b"\n"):
        if line.startswith(b'{"source":'):  # the interpreter's start-up may print
            reply = json.loads(line)
            found[reply["source"]] = Findings(**reply["findings"])
    return found


def clashes(found: Iterable[tuple[str, Findings]]) -> list[tuple[str, str, str]]:
    """Each tool name that two different extensions use, with their sources."""
    owners: dict[str, tuple[str, Findings]] = {}
    shared = []
    for source, findings in found:
        for name in sorted(findings.tool_names):
            first, theirs = owners.setdefault(name, (source, findings))
            if theirs.targets != findings.targets:  # a host loads one target once
                shared.append((name, first, source))
    return shared
