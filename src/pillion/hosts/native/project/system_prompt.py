"""The system prompt in named sections, and the message that records a change to it or the tools."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from html import escape

from pillion.events import Json
from pillion.extension.tool import Tool
from pillion.hosts.native.project.project import Project
from pillion.messages import SystemMessage

PREAMBLE = (
    "You are a coding agent in Pillion. You help the user by reading and changing files and "
    "running commands. Look before you change anything, be brief, and name files by their paths."
)


def sections(project: Project, tools: Sequence[Tool], extra: Mapping[str, str]) -> dict[str, str]:
    """Nothing here changes from one request to the next unless it must, so caches hold."""
    rules = dict.fromkeys(f"- {rule}" for tool in tools for rule in tool.guidelines)
    files = [
        f'<instructions path="{escape(str(path))}">\n{text.strip()}\n</instructions>'
        for path, text in project.instructions.items()
    ]
    parts = {
        "rules": "\n".join(rules),
        "addendum": project.addendum.strip(),
        "project_context": "\n\n".join(files),
        "skills": _skills(project) if any(t.name in ("read", "bash") for t in tools) else "",
        "cwd": project.cwd.as_posix(),
        **extra,
    }
    tagged = {name: f"<{name}>\n{text}\n</{name}>" for name, text in parts.items() if text}
    return {"preamble": project.system.strip() or PREAMBLE, **tagged}


def _skills(project: Project) -> str:
    listed = [
        f"<skill><name>{escape(skill.name, False)}</name>"
        f"<description>{escape(skill.description, False)}</description>"
        f"<location>{escape(str(skill.path), False)}</location></skill>"
        for skill in project.skills.values()
        if skill.listed
    ]
    lead = "When a task fits a skill, read its file first. Paths in it start from its directory."
    return "\n".join([lead, *listed]) if listed else ""


def change(
    state: Json, wanted: Mapping[str, str], tools: Sequence[Tool], usable: Container[str]
) -> SystemMessage | None:
    """What takes the session from `state` to these sections and tools. None if it is there."""
    patch: Json = dict.fromkeys(name for name in state["sections"] if name not in wanted)
    patch |= {name: text for name, text in wanted.items() if state["sections"].get(name) != text}
    had = {tool["name"]: tool for tool in state["toolsAdded"]}
    now = {
        tool.name: {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
        }
        for tool in tools
    }
    fields = {
        "sections": patch,
        "toolsAdded": [tool for name, tool in now.items() if had.get(name) != tool],
        "toolsRemoved": [
            # One that nobody turned off comes back with its extension.
            {"name": name} if name in usable else {"name": name, "unavailable": True}
            for name, tool in had.items()
            if now.get(name) != tool
        ],
    }
    changed: Json = {name: value for name, value in fields.items() if value}
    return SystemMessage(content="", **changed) if changed else None
