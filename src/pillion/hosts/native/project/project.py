"""`Project`: the settings, instructions, skills and extensions that hold in one directory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pillion.errors import UsageError
from pillion.home import home, read_text
from pillion.hosts.native.options import Options
from pillion.hosts.native.project import skills, trust
from pillion.hosts.native.project.settings import read_settings
from pillion.hosts.pi import places as pi_places
from pillion.packages import Entry
from pillion.packages.planning import anchored
from pillion.packages.record import Record

_CONTEXT_FILES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


class Project:
    """Read afresh for each session. It imports no extension."""

    def __init__(self, cwd: Path, options: Options, approve: bool | None) -> None:
        if not cwd.is_dir():
            raise UsageError(
                f"The session's directory, {cwd}, is missing. Use --fork to go on in this one."
            )
        self.cwd, self.warnings = cwd, list[str]()
        decided = trust.decision(cwd) if approve is None else approve
        guarded = trust.guarded(cwd)
        self.trusted = not (guarded or (cwd / ".pi").exists()) if decided is None else decided
        if guarded and not self.trusted:
            skipped = ", ".join(map(str, guarded))
            self.warnings.append(
                f"This project is not trusted, so these were skipped: {skipped}. "
                "To load them, run with --approve."
            )
        # With nothing to guard, nothing of the project's is read, whatever appears meanwhile.
        loads = self.trusted and bool(guarded)
        folders = [home(), cwd / ".pi"] if loads else [home()]
        self.settings = read_settings(*(folder / "settings.json" for folder in folders))

        def nearest(name: str) -> list[str]:
            return [read_text(f / name) for f in folders if (f / name).is_file()][-1:]

        self.system = options.system_prompt or "".join(nearest("SYSTEM.md"))
        self.addendum = "\n\n".join(options.append_system_prompt or nearest("APPEND_SYSTEM.md"))
        self.instructions = {} if options.no_context_files else dict(self._context_files())

        places = [*(skills.project_folders(cwd) if loads else ()), *skills.user_folders()]
        places = options.skills + ([] if options.no_skills else places)
        self.skills = skills.discover(places, self.warnings.append)

        records = [
            pi_places.folder(local=False),
            *([cwd / ".pi/extensions/pillion"] if loads else []),
        ]
        installed = [] if options.no_extensions else [e for f in records for e in _installed(f)]
        self.extensions = list(dict.fromkeys([*options.extensions, *installed]))

    def add_skills(self, paths: Iterable[Path], warn: Callable[[str], object]) -> None:
        """Those of extensions, which give way to the user's own."""
        places = [self.cwd / os.path.expanduser(path) for path in paths]  # noqa: PTH111
        for place in places:
            if not place.exists():
                warn(f"An extension's skills were skipped: there is no {place}.")
        self.skills = skills.discover(places, warn) | self.skills

    def _context_files(self) -> Iterator[tuple[Path, str]]:
        for directory in (home(), *reversed(self.cwd.parents), self.cwd):
            for path in (directory / name for name in _CONTEXT_FILES):
                try:
                    if path.is_file():
                        yield path, read_text(path)
                        break
                except (OSError, UsageError) as error:
                    self.warnings.append(f"{path} was skipped. {error}")
                    break


def _installed(folder: Path) -> Iterator[Entry]:
    record = Record.read(folder)
    for entry in record.installed:
        try:
            yield anchored(entry, record.folder)
        except UsageError as error:
            raise UsageError(
                f"{error} It is listed in {folder}: remove it with `pillion uninstall`, "
                "or run with --no-extensions."
            ) from None
