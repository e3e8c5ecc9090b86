"""What a source string names."""

from __future__ import annotations

import importlib.util
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from pillion.errors import UsageError

NAME = r"[A-Za-z0-9][\w.-]*"


class Source(NamedTuple):
    kind: Literal["path", "project", "archive", "bundled", "module", "requirement"]
    value: str
    """An absolute real path, a dotted module name, or a requirement as uv reads it."""

    @property
    def on_disk(self) -> bool:
        return self.kind in ("path", "project", "archive")


def bundled(name: str) -> str | None:
    """The module of the bundled extension that has this name, if one has."""
    module = f"pillion.bundled.{name}"
    return module if name.isidentifier() and _importable(module) else None


def resolve(source: str, base: Path, *, foreign: bool = False) -> Source:
    """Never imports or fetches. With `foreign`, modules are another interpreter's."""
    if not source.strip() or not source.isprintable() or source.startswith("-"):
        raise UsageError(f"{source!r} is not an extension. Name a .py file, a package or a URL.")
    if module := bundled(source):
        return Source("bundled", module)
    if url := _url(source):
        return Source("requirement", url)
    path = Path(os.path.realpath(base / os.path.expanduser(source)))  # noqa: PTH111 (never raises)
    if found := _on_disk(path):
        return found
    if source.startswith("pypi:") or re.match(rf"{NAME}\s*(\[|[<>]|[=!~]=|@\s*\w+[+:])", source):
        return Source("requirement", source.removeprefix("pypi:"))
    dotted = all(part.isidentifier() for part in source.split("."))
    if dotted and not source.endswith(".py"):
        stem = base.joinpath(*source.split("."))
        if found := _on_disk(stem.with_suffix(".py").resolve()) or _on_disk(stem.resolve()):
            return found
        if foreign or _importable(source.partition(".")[0]):
            return Source("module", source)
    if path.is_dir():
        raise UsageError(f"{path} has no __init__.py or pyproject.toml. Name a .py file in it.")
    if path.exists():
        raise UsageError(f"{path} is not a Python file. Name a .py file, a package or a wheel.")
    if not re.fullmatch(NAME, source) or source.endswith((".py", ".whl", ".gz", ".js", ".ts")):
        raise UsageError(f"{path} does not exist. Check the path.")
    # A slip of the finger must not run a stranger's package, so fetching is asked for by name.
    advice = _near(source, base) or f"Check the name, or write pypi:{source} to fetch that package."
    raise UsageError(f"No file, module or bundled extension is called {source}. {advice}")


def _near(source: str, base: Path) -> str:
    from difflib import get_close_matches

    shipped = Path(__file__).parents[1].glob("bundled/*/__init__.py")
    names = [*(file.parent.name for file in shipped), *(file.stem for file in base.glob("*.py"))]
    close = get_close_matches(source.lower(), names, n=1, cutoff=0.8)
    return f"Did you mean {close[0]}?" if close else ""


def public(text: str) -> str:
    """The text without the passwords and tokens in its URLs."""
    return re.sub(r"(https?://)[^/@\s]+@", r"\1***@", text)


def _importable(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return False


def _url(source: str) -> str | None:
    if scp := re.fullmatch(r"(git@[\w.-]+):(.+)", source):
        return f"git+ssh://{scp[1]}/{scp[2]}"
    if not re.match(r"[a-z+]+://", source):
        return None
    archive = re.search(r"\.(whl|tar\.gz|zip)($|[?#])", source)
    source = source.replace(" ", "%20")
    return source if archive or source.startswith("git+") else f"git+{source}"


def _on_disk(path: Path) -> Source | None:
    if (path.suffix == ".py" and path.is_file()) or (path / "__init__.py").is_file():
        return Source("path", str(path))
    if (path / "pyproject.toml").is_file():
        return Source("project", str(path))
    if path.name.endswith((".whl", ".tar.gz")) and path.is_file():
        return Source("archive", str(path))
    return None
