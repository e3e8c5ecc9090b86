"""What is installed for Claude Code or Codex: a record of extensions, and what they guard."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from pillion.home import home
from pillion.hosts.mcp.agents.tools import EVERY, Agent
from pillion.packages.record import Record

TIMEOUT = 600
"""The seconds that the host gives a hook. Ours gives up first, since a late hook blocks nothing."""
HOOK = "pillion-hook.py"
"""The hook's name beside the record. A copy, since the package's own path changes with Python."""


def folder(agent: Agent) -> Path:
    return home() / "hosts" / agent


def hook_source() -> bytes:
    return Path(__file__).with_name("hook.py").read_bytes()


class Installed(NamedTuple):
    agent: Agent
    record: Record

    @classmethod
    def read(cls, agent: Agent) -> Installed:
        return cls(agent, Record.read(folder(agent)))

    def guarded_by(self, source: str) -> list[str]:
        """The names that an extension guarded when it last loaded. All, if that is not known."""
        names: list[str] = self.record.data.get("guarded", {}).get(source, [EVERY])
        return names

    @property
    def hooked(self) -> set[str]:
        """The guarded names, less those of the server's own tools, which need no hook."""
        names = {name for entry in self.record.installed for name in self.guarded_by(entry.source)}
        return names - set(self.record.data.get("served", []))

    @property
    def guards_shell(self) -> bool:
        return not self.hooked.isdisjoint((EVERY, "bash"))

    @property
    def follows(self) -> bool:
        """Only rooms are worth a hook after every tool call."""
        return any("rooms" in names for names in self.record.installed.values())
