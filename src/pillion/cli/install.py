"""`pillion install`, `uninstall`, `update` and `list`."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

import click

from pillion.cli import agents, options, say, scopes
from pillion.cli.options import show
from pillion.cli.survey import Findings, clashes, survey, survey_one
from pillion.errors import UsageError
from pillion.home import allowed_tools, home, read_json
from pillion.hosts.mcp.agents.tools import TITLES, Agent
from pillion.hosts.pi import install as package
from pillion.hosts.pi import places
from pillion.hosts.pi.launch import become
from pillion.packages import files
from pillion.packages.cache import is_temporary, lasting_python
from pillion.packages.planning import Entry, anchored
from pillion.packages.recipes import canonical
from pillion.packages.record import ARCHIVES, Record, for_team
from pillion.packages.sources import resolve


@click.command()
@click.argument("source")
@options.local
@agents.option
@options.python
@click.option(
    "--allow", multiple=True, metavar="TOOL", help="Always let this tool run without approval."
)
def install(
    source: str, local: bool, host: Agent | None, python: str | None, allow: tuple[str, ...]
) -> None:
    """Make SOURCE load in plain `pi` and `pillion run`.

    It is a file, directory, bundled name, package or git URL. With -l, only files that a team can
    commit are written.
    """
    if not local:
        _continue_in_lasting_python()
    folder, here = _folder(local, host), Path.cwd()
    entry = anchored(Entry(source, python), here)
    kind = resolve(entry.source, here, foreign=bool(python)).kind
    # A wheel is copied in, so it may come from anywhere.
    stored = _as_stored(entry._replace(source="") if kind == "archive" else entry, folder, local)
    Record.read(folder)  # a broken one is refused before an environment is built
    found = survey_one(entry, upgrade=kind == "requirement")
    _check_allowed(allow, found)
    with files.locked(folder):
        record = Record.read(folder)
        replaced = _make_room(record, entry, found, None if host else local)
        if kind == "archive":
            stored = stored._replace(source=record.keep(Path(entry.source)))
        record.put(stored, found.names, replaced)
        if host:
            notes = agents.write(host, record, {record.locate(stored.source): found})
            found.warnings = agents.relevant(host, found.warnings) + notes
        else:
            package.write(record, None if local else sys.executable)
    if allow:
        _save_allowed(allow)
    for warning in found.warnings:
        say(f"pillion: {warning}")
    show(f"Installed {', '.join(found.names)} in {folder}. {_to_apply(host)}")
    if local:
        say(
            "Commit that folder; each person needs `pillion` on PATH.\n"
            "Headless Pi silently skips a project that is not trusted, guards included. "
            "Pass --approve there, or install a guard that matters without -l."
        )
        if not shutil.which("pillion") or is_temporary(shutil.which("pillion") or ""):
            say("`pillion` will not be on your own PATH. Install it with `uv tool install`.")


def _folder(local: bool, host: Agent | None) -> Path:
    return agents.folder(host, local=local) if host else places.folder(local=local)


def _to_apply(host: Agent | None) -> str:
    return f"Restart {TITLES[host]}." if host else "In a running Pi, type /reload."


def _continue_in_lasting_python() -> None:
    """If Pi's record named an interpreter in a cache, clearing that would block every tool."""
    if (python := lasting_python(say)) != sys.executable:
        become([python, "-P", "-m", "pillion", *sys.argv[1:]], dict(os.environ))


def _as_stored(entry: Entry, folder: Path, local: bool) -> Entry:
    if local:
        source, python = (each and for_team(each, folder.resolve(), Path.cwd()) for each in entry)
        return Entry(source or "", python)
    if entry.python and is_temporary(entry.python):
        raise UsageError(f"{entry.python} is in a cache, and may vanish. Name a lasting Python.")
    return entry


def _make_room(record: Record, entry: Entry, found: Findings, local: bool | None) -> list[Entry]:
    """The entries that this one is a new version of. Raises if it clashes with any other.

    `local` is None for a host that has no other record than this.
    """
    other = [
        each
        for each in scopes.in_use()
        if local not in (None, each) and scopes.may_run(each, asked=False)
    ]
    replaced: list[Entry] = []
    staying: list[tuple[str, Findings]] = []
    for each in [record, *(Record.read(places.folder(local=scope)) for scope in other)]:
        surveyed = survey(each.installed, each.folder)
        for installed, names in each.installed.items():
            source, theirs = each.locate(installed.source), surveyed.get(installed.source)
            theirs = theirs or Findings()
            shared = set(theirs.targets) & set(found.targets)
            gone = Path(source).is_absolute() and not Path(source).exists()
            # Such as a file that has moved, or a package now taken from somewhere else.
            same = source == entry.source or (names == found.names and (shared or gone))
            if same and each is record:
                replaced.append(installed)
            elif shared and each is record:
                raise UsageError(
                    f"{shared.pop()} is installed already, by {source}. Uninstall that first."
                )
            else:
                staying.append((source, theirs))
                if theirs.error:
                    say(f"pillion: {source} is installed but does not load. Run `pillion doctor`.")
    for tool, first, second in clashes([(entry.source, found), *staying]):
        if first == entry.source:
            raise UsageError(
                f"The tool {tool} is installed already, by {second}. Rename it, or uninstall that."
            )
    return replaced


def _check_allowed(allow: tuple[str, ...], found: Findings) -> None:
    known = found.tool_names | {tool["operation"] for tool in found.tools}
    for name in set(allow) - known:
        raise UsageError(f"--allow names {name}, but there is no such tool. See `pillion tools`.")
    if allow:
        allowed_tools()  # so that broken settings are refused before anything is written


def _save_allowed(allow: tuple[str, ...]) -> None:
    path = home() / "settings.json"
    with files.locked(path):
        settings = read_json(path)
        settings["allow"] = list(dict.fromkeys([*settings.get("allow", []), *allow]))
        files.write_json(path, settings)


@click.command()
@click.argument("name")
@options.local
@agents.option
def uninstall(name: str, local: bool, host: Agent | None) -> None:
    """Remove an extension, by the NAME or source that `pillion list` shows."""
    folder = _folder(local, host)
    with files.locked(folder):
        record = Record.read(folder)
        entry = _named(record, name)
        if entry is None and host:
            raise UsageError(
                f"No extension of {TITLES[host]} is called {name}. See `pillion list`."
            )
        if entry is None:
            elsewhere = _named(Record.read(places.folder(local=not local)), name)
            advice = ("Leave out -l" if local else "Add -l") if elsewhere else "See `pillion list`"
            raise UsageError(f"No {scopes.label(local)} extension is called {name}. {advice}.")
        if host:
            record.remove([entry])
            agents.write(host, record, {})
        else:
            package.remove(record, entry)
    show(f"Uninstalled {record.locate(entry.source)}. {_to_apply(host)}")


def _named(record: Record, name: str) -> Entry | None:
    """It must work for a file that is gone, so nothing here looks at the source itself."""
    path = Path(os.path.realpath(os.path.expanduser(name)))  # noqa: PTH111 (never raises)

    def by_source(source: str) -> bool:
        copied = source.endswith(f"/{ARCHIVES}/{path.name}")
        return copied or name == source or record.locate(source) == str(path)

    def by_name(source: str) -> bool:
        return canonical(source.removeprefix("pypi:")) == canonical(name) != "" and "/" not in name

    installed = record.installed
    matches = [entry for entry in installed if by_source(entry.source)] or [
        entry for entry, names in installed.items() if name in names or by_name(entry.source)
    ]
    if len(matches) > 1:
        raise UsageError(f"Several extensions are called {name}. Name one by its source.")
    return matches[0] if matches else None


@click.command()
@click.argument("name", required=False)
@options.local
def update(name: str | None, local: bool) -> None:
    """Upgrade environments and git sources, and refresh Pi's copy of the shim.

    NAME picks one installed extension, or any other source whose environment is cached.
    """
    scoped = [True] if local else scopes.in_use()
    hosts = {} if local else agents.in_use()
    if False in scoped or hosts:
        _continue_in_lasting_python()
    updated: dict[str, Findings] = {}
    for place in scoped:
        if scopes.may_run(place, asked=local):
            updated |= _update(place, name)
        else:
            say(scopes.UNTRUSTED)
    for host in hosts:
        with files.locked(folder := _folder(False, host)):
            updated |= _upgrade(record := Record.read(folder), name)
            for note in agents.write(host, record, updated):
                say(f"pillion: {note}")
    if name and not updated:
        updated[name] = survey_one(Entry(name), upgrade=True)
    for source, found in updated.items():
        if not found.error:
            show(f"Updated {source}")
    if faults := [found.error for found in updated.values() if found.error]:
        raise UsageError("\n".join(faults))
    if not updated:
        show("There is nothing to update.")


def _update(local: bool, name: str | None) -> dict[str, Findings]:
    folder = places.folder(local=local)
    with files.locked(folder):
        record = Record.read(folder)
        if record.installed:
            package.write(record, None if local else sys.executable)
    return _upgrade(record, name)


def _upgrade(record: Record, name: str | None) -> dict[str, Findings]:
    chosen = _named(record, name) if name else None
    entries = [entry for entry in record.installed if not name or entry == chosen]
    surveyed = survey(entries, record.folder, upgrade=True)
    return {record.locate(source): found for source, found in surveyed.items()}


@click.command("list")
def list_installed() -> None:
    """List installed extensions, without loading them."""
    rows = []
    scoped = {scopes.label(local): places.folder(local=local) for local in scopes.in_use()}
    for label, folder in (scoped | agents.in_use()).items():
        record = Record.read(folder)
        for entry, names in record.installed.items():
            python = f"  (--python {record.locate(entry.python)})" if entry.python else ""
            rows.append((label, ", ".join(names), record.locate(entry.source) + python))
    width = max((len(names) for _, names, _ in rows), default=0)
    for label, called, source in rows:
        show(f"{label:<7}  {called:<{width}}  {source}")
    if not rows:
        say("No extension is installed. Add one with `pillion install FILE.py`.")
