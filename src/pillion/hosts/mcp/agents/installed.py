"""What is installed for Claude Code or Codex: a record of extensions, and what they guard."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from pillion.home import home
from pillion.hosts.mcp.agents.tools import EVERY, Agent, has, in_pis_words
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

    def served_by(self, source: str) -> list[str]:
        names: list[str] = self.record.data.get("served", {}).get(source, [])
        return names

    @property
    def hooked(self) -> set[str]:
        """The guarded names, less those of the server's own tools, which need no hook."""
        sources, agent = [entry.source for entry in self.record.installed], self.agent
        served = {name for source in sources for name in self.served_by(source)}
        # A tool of ours called `bash` must not take the guards off the host's own.
        only_ours = {name for name in served - in_pis_words(agent) if not has(agent, name)}
        return {name for source in sources for name in self.guarded_by(source)} - only_ours

    @property
    def guards_shell(self) -> bool:
        return not self.hooked.isdisjoint((EVERY, "bash"))

    @property
    def follows(self) -> bool:
        """Only rooms are worth a hook after every tool call."""
        return any("rooms" in names for names in self.record.installed.values())
