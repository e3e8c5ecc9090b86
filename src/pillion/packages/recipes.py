"""What an environment must hold, read from a PEP 723 block or a package."""

from __future__ import annotations

import os
import re
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from pillion.errors import UsageError
from pillion.packages.sources import NAME, Source


class Recipe(NamedTuple):
    """Equal recipes share an environment."""

    requirements: tuple[str, ...] = ()
    requires_python: str = ""
    distribution: str = ""
    """The requirement that is the extension itself."""
    content: str = ""
    """A digest of the local file that the distribution's metadata comes from."""
    options: tuple[str, ...] = ()
    """For uv."""
    python: str = ""
    """An interpreter that the user named, whose packages are used and never changed."""


def recipe_for(source: Source, python: str | None, base: Path) -> Recipe | None:
    """None if Pillion's own environment will do."""
    named = interpreter(python, base) if python else ""
    if source.kind == "project":
        project = Path(source.value)
        file = project / "pyproject.toml"
        table = _toml(file.read_bytes().decode("utf-8-sig", "replace"), file).get("project", {})
        return Recipe(
            requires_python=str(table.get("requires-python", "")),
            distribution=f"-e {project.as_uri()}",
            content=_digest(file),
            python=named,
        )
    if source.kind == "archive":
        file = Path(source.value)
        return Recipe(distribution=file.as_uri(), content=_digest(file), python=named)
    if source.kind == "requirement":
        return Recipe(distribution=source.value, python=named)
    if named:
        return Recipe(python=named)
    if source.kind == "path":
        path = Path(source.value)
        return _from_block(path / "__init__.py" if path.is_dir() else path)
    return None


def canonical(requirement: str) -> str:
    """The normalised name that a requirement starts with."""
    name = re.match(NAME, requirement.strip())
    return re.sub(r"[-_.]+", "-", name[0]).lower() if name else ""


def interpreter(python: str, base: Path) -> str:
    """An absolute path, or a version for uv to find. Links stay: they are what makes a venv."""
    path = Path(os.path.abspath(base / os.path.expanduser(python)))  # noqa: PTH100, PTH111
    if re.fullmatch(r"\d+(\.\d+)*", python):
        return python
    if (path / "pyvenv.cfg").is_file():
        return str(path)
    import shutil

    if found := shutil.which(python if python == Path(python).name else path):
        return str(Path(found).absolute())
    raise UsageError(
        f"There is no Python at {python}. "
        "Give --python an interpreter, a virtual environment or a version."
    )


def _from_block(file: Path) -> Recipe | None:
    data = file.read_bytes()
    if b"/// script" not in data:
        return None
    lines = [line.decode("utf-8-sig", "replace").rstrip() for line in data.splitlines()]
    if "# /// script" not in lines:
        return None
    start = lines.index("# /// script") + 1
    comment = list(takewhile(lambda line: line[:1] in ("#", ""), lines[start:]))
    if "# ///" not in comment:
        raise UsageError(f"{file}:{start}: The PEP 723 block never ends. Close it with `# ///`.")
    # Padded, so that a TOML error gives the file's own line number.
    body = "\n" * start + "\n".join(line[1:] for line in comment[: comment.index("# ///")])
    block = _toml(body, file)
    try:
        dependencies, uv = block.get("dependencies", []), block.get("tool", {}).get("uv", {})
        if not isinstance(dependencies, list):
            raise TypeError
        sources = {canonical(name): table for name, table in uv.get("sources", {}).items()}
        sources.pop("pillion", None)
        requirements = {
            _lower(each.strip(), sources.get(canonical(each), {}), file.parent)
            for each in dependencies
        }
        options = [
            f"--{'default-index' if index.get('default') else 'index'}={index['url']}"
            for index in uv.get("index", [])
        ]
        options += [f"--exclude-newer={uv['exclude-newer']}"] if "exclude-newer" in uv else []
    except (AttributeError, KeyError, TypeError):
        raise UsageError(
            f"{file}:{start}: The PEP 723 block has a value of the wrong type. "
            "Make `dependencies` a list of strings, and each of [tool.uv.sources] one table."
        ) from None
    python = str(block.get("requires-python", ""))
    return Recipe(tuple(sorted(requirements)), python, options=tuple(options))


def _lower(requirement: str, source: dict[str, Any], directory: Path) -> str:
    """Apply an entry of [tool.uv.sources], lest the index's package of that name be taken."""
    if "path" in source:
        url = (directory / source["path"]).resolve().as_uri()
        if source.get("editable"):
            return f"-e {url}"
    elif "git" in source:
        ref = source.get("rev") or source.get("tag") or source.get("branch")
        url = f"git+{source['git'].removeprefix('git+')}" + (f"@{ref}" if ref else "")
    elif not (url := source.get("url", "")):
        return requirement
    url += f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    name = re.split(r"[<>=!~;(]", requirement)[0].strip()
    marker = requirement.partition(";")[2]
    return f"{name} @ {url}" + (f" ;{marker}" if marker else "")


def _toml(text: str, file: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} has invalid TOML: {error}. Fix it.") from None


def _digest(file: Path) -> str:
    import hashlib

    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
