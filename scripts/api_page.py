"""Write docs/api.md from the source's signatures and docstrings."""

import importlib
import re
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
# Each module, and the page that teaches it.
MODULES = {
    "pillion": "[Tools](tools.md), [Guards, commands and events](extensions.md)",
    "pillion.events": "[Events](extensions.md#events)",
    "pillion.messages": "[Sessions](sessions.md)",
    **dict.fromkeys(
        ["pillion.home", "pillion.atomic", "pillion.private"],
        "[Resources](extensions.md#resources)",
    ),
    "pillion.presentation": "[Secrets](tools.md#secrets)",
    "pillion.agent": "[`ask`, `step` and `Agent`](agent.md)",
    "pillion.models": "[Models](models.md)",
    "pillion.operations.remote": "[Daemons](daemon.md)",
    "pillion.rooms": "[Scripts and the client](rooms-client.md)",
    **dict.fromkeys(
        ["pillion.rooms.framing", "pillion.rooms.reports", "pillion.rooms.wake"],
        "[For another host](rooms-client.md#for-another-host)",
    ),
    "pillion.sessions": "[Sessions](sessions.md)",
    "pillion.testing": "[Testing](testing.md)",
}
ONLY = {
    "pillion.home": ["home"],
    "pillion.atomic": ["write"],
    "pillion.private": ["directory", "write"],
}
REACHED_THROUGH = {"Context": "pillion.extension.ui.UI"}  # as `ctx.ui`
GIVEN = re.compile("Context|UI|MountInfo|Conversation|Link|RoomView|Session|Driver|Run")
FOR_HOSTS = re.compile(r"(_|model_).*|(from|to)_wire|apply|take(_fault)?|returns|editable|watchers")


def summary(thing):
    text = thing.docstring.value.split("\n\n")[0] if thing.docstring else ""
    return " ".join(text.split())


def parameters(function):
    parts, keyword_only = [], False
    for each in function.parameters:
        if each.name in ("self", "cls"):
            continue
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        if each.kind.value == "keyword-only" and not keyword_only:
            parts.append("*")
        keyword_only |= bool(stars) or each.kind.value == "keyword-only"
        default = f"={each.default}" if each.default and not stars else ""
        parts.append(f"{stars}{each.name}{default}")
    return f"({', '.join(parts)})"


def line(name, thing):
    if thing.is_function:
        returns = "" if str(thing.returns) in ("None", "Any") else f" -> {thing.returns}"
        code = f"{'async ' * ('async' in thing.labels)}{name}{parameters(thing)}{returns}"
    else:
        code = f"{name}: {thing.annotation}" if thing.annotation else name
    return f"- `{code}` {summary(thing)}".rstrip()


def section(name, thing):
    """A class: its plain fields on one line, then each member that has more to say."""
    built = "__init__" in thing.members and thing["__init__"].lineno  # a dataclass's has no line
    title = name + parameters(thing["__init__"]) if built and not GIVEN.fullmatch(name) else name
    fields, members = [], []
    inherited = thing.inherited_members if name == "Context" else {}  # its base is no public name
    for key, member in (thing.members | inherited).items():
        if FOR_HOSTS.fullmatch(key):
            continue
        if member.docstring or member.is_function:
            members.append(line(key, member))
        elif member.annotation and (not built or "property" in member.labels):
            fields.append(line(key, member).removeprefix("- "))
    about = f"{summary(thing)} {'Has ' * bool(fields)}{', '.join(fields)}"
    return [f"\n### `{title}`\n", about.strip(), "", *members]


def public(module):
    """What a package offers, or the documented names that a module defines."""
    if module.path in ONLY:
        return {name: module[name] for name in ONLY[module.path]}
    if module.is_init_module:
        named = {name: module[name] for name in importlib.import_module(module.path).__all__}
        return {name: it.final_target if it.is_alias else it for name, it in named.items()}
    return {
        name: it
        for name, it in module.members.items()
        if not it.is_alias and (it.docstring or not it.is_attribute) and not name.startswith("_")
    }


def page():
    package = griffe.load("pillion", search_paths=[ROOT / "src"], allow_inspection=False)
    lines = ["# API reference", "", "Made from the source by `make docs`."]
    seen = set()
    for path, guide in MODULES.items():
        things = public(package.modules_collection[path])
        things = {name: it for name, it in things.items() if it.path not in seen}
        seen |= {it.path for it in things.values()}
        lines += [f"\n## `{path}`\n", f"See {guide}.\n"]
        lines += [line(name, it) for name, it in things.items() if not it.is_class]
        for name, it in things.items():
            if it.is_class:
                lines += section(name, it)
            if other := REACHED_THROUGH.get(name):
                lines += section(other.rpartition(".")[2], package.modules_collection[other])
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
