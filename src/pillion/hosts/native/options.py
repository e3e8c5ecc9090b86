"""What `pillion run` was asked to do."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pillion.packages import Entry

if TYPE_CHECKING:
    from pillion.extension.host import Mode
    from pillion.models.protocol import Model


@dataclass
class Options:
    """Fields mean what Pi's flags of the same name mean."""

    mode: Mode = "print"
    words: list[str] = field(default_factory=list)
    """Prompts and extensions' flags, which can be told apart only once those have loaded."""
    extensions: list[Entry] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)
    approve: bool | None = None

    model: Model | str | None = None
    api_key: str | None = field(default=None, repr=False)
    thinking: str | None = None

    resume_latest: bool = False
    resume: bool = False
    """Let the person pick a session. Only the terminal can."""
    session: str | None = None
    session_id: str | None = None
    session_dir: Path | None = None
    fork: str | None = None
    no_session: bool = False
    name: str | None = None

    tools: list[str] | None = None
    exclude_tools: list[str] = field(default_factory=list)
    no_tools: bool = False
    no_builtin_tools: bool = False

    system_prompt: str | None = None
    append_system_prompt: list[str] = field(default_factory=list)
    skills: list[Path] = field(default_factory=list)
    no_extensions: bool = False
    no_skills: bool = False
    no_context_files: bool = False
