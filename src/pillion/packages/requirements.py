"""Reading requirements and installed distributions."""

from __future__ import annotations

import platform
from collections.abc import Collection, Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pillion.errors import UsageError
from pillion.packages.cache import libraries
from pillion.packages.recipes import canonical

_NOT_THE_EXTENSION = {"__pycache__", "test", "tests", "docs", "examples", "conftest"}


def parse(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise UsageError(f"{text!r} is not a requirement. Write it like `httpx>=0.28`.") from None


def runtime_libraries(requirements: Iterable[str]) -> list[str]:
    """What stands in for `pillion`, with the extras that `requirements` ask of it."""
    extras = {"", *_extras(requirements)}
    while True:
        wanted = [each for each in map(parse, libraries()) if _applies(each, extras)]
        if (more := _extras(map(str, wanted))) <= extras:
            break
        extras |= more
    # uv builds environments; the process inside one has no use for it.
    return [
        str(each).partition(";")[0]
        for each in wanted
        if canonical(each.name) not in ("pillion", "uv")
    ]


def _extras(requirements: Iterable[str]) -> set[str]:
    ours = (parse(each) for each in requirements if canonical(each) == "pillion")
    return {extra for each in ours for extra in each.extras}


def _applies(requirement: Requirement, extras: Collection[str]) -> bool:
    marker = requirement.marker
    return marker is None or any(marker.evaluate({"extra": extra}) for extra in extras)


def python_fits(requires_python: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(platform.python_version(), prereleases=True)
    except InvalidSpecifier:
        raise UsageError(
            f"requires-python is {requires_python!r}, which is not a range. Write it like `>=3.12`."
        ) from None


def satisfied(requirements: Iterable[str]) -> bool:
    """Whether this interpreter has all of these, with their extras."""
    queue = [each for each in map(parse, requirements) if _applies(each, {""})]
    seen = set()
    for wanted in queue:
        name = canonical(wanted.name)
        try:
            found = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            return False
        fits = not wanted.url and wanted.specifier.contains(found.version, prereleases=True)
        if not fits and name != "pillion":
            return False
        for extra in wanted.extras:
            if (name, extra) not in seen:
                seen.add((name, extra))
                queue += [e for e in map(parse, found.requires or ()) if _applies(e, {extra})]
    return True


def extension_modules(distribution: metadata.Distribution) -> list[str]:
    """Those in the entry-point group `pillion.extensions`, else the top-level module."""
    if points := distribution.entry_points.select(group="pillion.extensions"):
        return list(dict.fromkeys(point.module for point in points))
    names = set((distribution.read_text("top_level.txt") or "").split())
    for file in distribution.files or ():
        if file.suffix == ".py":
            names.add(file.parts[0].removesuffix(".py"))
        elif file.suffix == ".pth":  # an editable install: the code is where this points
            for root in map(Path, filter(None, file.read_text("utf-8").splitlines())):
                if root.is_absolute():
                    names |= {path.stem for path in root.glob("*.py")}
                    names |= {path.parent.name for path in root.glob("*/__init__.py")}
    names = {name for name in names if name.isidentifier() and name not in _NOT_THE_EXTENSION}
    own = {name for name in names if canonical(name) == canonical(distribution.name)} or names
    if len(own) != 1:
        raise UsageError(
            f"Cannot tell which module of {distribution.name} is the extension. "
            'Name it in that package\'s entry-point group "pillion.extensions".'
        )
    return list(own)
