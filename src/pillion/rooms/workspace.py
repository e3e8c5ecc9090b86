"""What a member says of the files on its machine."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from pathlib import Path

from pillion.operations.values import well_formed
from pillion.rooms.protocol import FileRef, Workspace, failure

REFERENCE_LENGTH = 256


def workspace_of(directory: str | os.PathLike[str] = ".") -> Workspace:
    """The name and branch of the repository that holds the directory, or else its own name."""
    start = Path(directory).absolute()
    root = next((path for path in (start, *start.parents) if (path / ".git").exists()), start)
    git, branch = root / ".git", ""
    with contextlib.suppress(OSError, ValueError):
        if git.is_file():  # a worktree or a submodule
            git = root / git.read_text("utf-8").removeprefix("gitdir:").strip()
        if found := re.match("ref: refs/heads/(.+)", (git / "HEAD").read_text("utf-8")):
            branch = found[1].strip()
    return Workspace(repo=well_formed(root.name)[:200], branch=branch[:200])


def file_ref(location: str | os.PathLike[str], cwd: str | os.PathLike[str] = ".") -> FileRef:
    """A reference to a URL, or to a file with its size and hash. It reads the whole file."""
    reference = _refer(location, cwd)
    if len(str(reference)) > REFERENCE_LENGTH:
        message = f"A reference, with any size and hash, must fit in {REFERENCE_LENGTH} characters."
        raise failure("limit_reached", message, recovery="Name it in the message's body instead.")
    return reference


def _refer(location: str | os.PathLike[str], cwd: str | os.PathLike[str]) -> FileRef:
    if isinstance(location, str) and re.match("[a-z][a-z0-9+.-]+://", location, re.I):
        return FileRef(location=location)
    path = Path(cwd, Path(location).expanduser()).absolute()
    try:
        if not path.is_file():  # reading a pipe or a device might never end
            raise failure("invalid_input", f"There is no file at {path}.")
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return FileRef(location=str(path), size=file.tell(), sha256=digest[:32])
    except OSError as error:
        raise failure("invalid_input", f"Cannot read {path}: {error.strerror}.") from None
