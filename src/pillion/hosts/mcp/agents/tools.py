"""Claude Code's and Codex's own tools, under the names and inputs that guards know from Pi."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from pillion.extension.host import Annotations

Json = dict[str, Any]
Agent = Literal["claude", "codex"]

TITLES: dict[Agent, str] = {"claude": "Claude Code", "codex": "Codex"}
SERVER = "pillion"
OURS = f"mcp__{SERVER}__"
EVERY = "*"


class Like(NamedTuple):
    """Pi's tools that do the same, and Pi's word for each field that is called otherwise."""

    names: tuple[str, ...]
    fields: Mapping[str, str] = {}


_PATH = {"file_path": "path"}
LIKE: dict[Agent, dict[str, Like]] = {
    "claude": {
        "Bash": Like(("bash",)),
        "Monitor": Like(("bash",)),
        "PowerShell": Like(("powershell",)),
        "Read": Like(("read",), _PATH),
        "Write": Like(("write",), _PATH),
        "Edit": Like(("edit",), _PATH),
        "MultiEdit": Like(("edit",), _PATH),
        "NotebookEdit": Like(("edit",), {"notebook_path": "path"}),
        "Grep": Like(("grep",), {"-i": "ignoreCase", "-C": "context", "head_limit": "limit"}),
        "Glob": Like(("find",)),
        "ToolSearch": Like(("tool_search",)),
    },
    "codex": {
        "Bash": Like(("bash",)),
        "apply_patch": Like(("write", "edit")),
        "view_image": Like(("read",)),
    },
}

_HARMLESS: Annotations = {"readOnlyHint": True, "destructiveHint": False, "openWorldHint": False}
_WEB: Annotations = {"readOnlyHint": True, "destructiveHint": False, "openWorldHint": True}
# These touch only the conversation. A subagent's calls are judged one by one.
_CLAUDE = """Agent AskUserQuestion EnterPlanMode ExitPlanMode Skill TaskCreate TaskGet TaskList
    TaskStop TaskUpdate TodoWrite"""
_CODEX = "request_user_input spawn_agent tool_search update_plan"
HINTS: dict[Agent, dict[str, Annotations]] = {
    "claude": dict.fromkeys(_CLAUDE.split(), _HARMLESS) | {"WebFetch": _WEB, "WebSearch": _WEB},
    "codex": dict.fromkeys(_CODEX.split(), _HARMLESS),
}

_IN_SHELL = {"claude": ("grep", "find", "ls"), "codex": ("read", "grep", "find", "ls")}


def in_pis_words(agent: Agent) -> set[str]:
    """Pi's names for the host's own tools."""
    return {name for like in LIKE[agent].values() for name in like.names}


def has(agent: Agent, name: str) -> bool:
    """Whether a guard may mean one of the host's tools by this name, which is not Pi's."""
    return name in HINTS[agent] or (name.startswith("mcp__") and not name.startswith(OURS))


def hides(agent: Agent, name: str) -> bool:
    """Whether the host does this tool's work through its shell, as a rule."""
    return name in _IN_SHELL[agent]


def blind(agent: Agent, guard: object, name: str) -> str:
    return (
        f"The guard {guard} names {name!r}, but {TITLES[agent]} does that work in its shell, "
        "where only a guard on 'bash' sees it."
    )


def matcher(agent: Agent, guarded: Collection[str]) -> str | None:
    """The host's tools that need the hook, as a regular expression. None if there are none."""
    if EVERY in guarded:
        return ".*"
    like = LIKE[agent]
    names = {name for name, known in like.items() if not set(known.names).isdisjoint(guarded)}
    names |= set(guarded) - {*like, *in_pis_words(agent)}
    # Not re.escape, some of whose escapes Rust refuses.
    words = sorted(re.sub(r"[^\w-]", ".", name) for name in names)
    return f"^({'|'.join(words)})$" if words else None


def as_pi(agent: Agent, name: str, input: Json) -> list[tuple[str, Json]]:
    """The calls that Pi would make to the same effect. It raises if `input` makes no sense."""
    like = LIKE[agent].get(name)
    if like is None or (name == "Monitor" and "command" not in input):
        return [(name, dict(input))]
    if name == "apply_patch":
        return _patched(input["command"])
    # A renamed field comes last, so that a stray `path` cannot stand in for the true one.
    given = {key: value for key, value in input.items() if key not in like.fields}
    given |= {pi: input[key] for key, pi in like.fields.items() if key in input}
    [tool] = like.names
    if tool in ("bash", "powershell") and isinstance(given.get("timeout"), int | float):
        given["timeout"] /= 1000
    if name == "NotebookEdit":
        given["edits"] = [{"oldText": "", "newText": given.pop("new_source", "")}]
    elif tool == "edit":
        edits = given["edits"] if name == "MultiEdit" else [given]
        given["edits"] = [
            {"oldText": each["old_string"], "newText": each["new_string"]} for each in edits
        ]
        given = {key: given[key] for key in given if key not in ("old_string", "new_string")}
    needed = {"bash": "command", "powershell": "command", "grep": "pattern", "find": "pattern"}
    if tool != "tool_search" and not isinstance(given.get(field := needed.get(tool, "path")), str):
        raise ValueError(f"{name} has no {field}")
    return [(tool, given)]


def as_host(agent: Agent, name: str, input: Json, before: Json, after: Json) -> Json | None:
    """`input` with a guard's edits, or None if they cannot be put in the host's terms."""
    theirs = {pi: key for key, pi in LIKE[agent].get(name, Like(())).fields.items()}
    edited = dict(input)
    for key in before.keys() | after.keys():
        if key not in after:
            edited.pop(theirs.get(key, key), None)
        elif key not in before or before[key] != after[key]:
            edited[theirs.get(key, key)] = after[key]
    if agent == "codex" and edited.keys() != input.keys():
        return None  # it would drop the new field
    try:
        return edited if [each for _, each in as_pi(agent, name, edited)] == [after] else None
    except (KeyError, TypeError, ValueError):
        return None


_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to):(.*)")


def _patched(patch: str) -> list[tuple[str, Json]]:
    """A `write` for each file that is added, deleted or moved onto, and an `edit` for the rest."""
    files: list[tuple[str, str, list[str]]] = []
    body: list[str] = []
    for line in patch.replace("\r\n", "\n").split("\n"):
        if "***" not in line:
            body.append(line)
        # Codex trims a line before it looks for a header, so an indented one counts.
        elif header := _HEADER.fullmatch(line.strip()):
            body = body if header[1] == "Move to" else []
            files.append((header[1], header[2].strip(), body))
        elif not line.startswith("***"):
            body.append(line)
    if not files:
        raise ValueError("the patch names no file")
    return [
        ("edit", {"path": path, "edits": _hunks(lines)})
        if action == "Update File"
        else ("write", {"path": path, "content": _side(lines, "+ ")})
        for action, path, lines in files
    ]


def _hunks(lines: list[str]) -> list[Json]:
    hunks: list[list[str]] = [[]]
    for line in lines:
        if line.startswith("@@"):
            hunks.append([])
        else:
            hunks[-1].append(line)
    return [{"oldText": _side(h, "- "), "newText": _side(h, "+ ")} for h in hunks if any(h)]


def _side(lines: list[str], marks: str) -> str:
    return "".join(f"{line[1:]}\n" for line in lines if line and line[0] in marks)
