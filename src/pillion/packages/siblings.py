"""Which files may not share a process, because one could be given the other's module."""

from __future__ import annotations

import re
from pathlib import Path


def clash(first: str, second: str) -> bool:
    """Whether two targets each import a different neighbour of the same name."""
    ours, theirs = _neighbours(Path(first)), _neighbours(Path(second))
    shared = {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]}
    return bool(shared and shared & _used(Path(first), ours) & _used(Path(second), theirs))


def _neighbours(target: Path) -> dict[str, Path]:
    """What the target can import because of where it lies: beside it, and beside its package."""
    if not target.is_absolute():
        return {}
    root = target.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return {
        path.stem: path
        for directory in dict.fromkeys([root, target.parent])
        for path in directory.glob("*")
        if path.suffix in ("", ".py") and path.stem.isidentifier()
    }


def _used(target: Path, neighbours: dict[str, Path]) -> set[str]:
    """Neighbours named on a line that imports, which also finds `import_module("name")`."""
    # A package imports itself relatively, without naming itself.
    used = {n for n, path in neighbours.items() if path.is_dir() and target.is_relative_to(path)}
    queue = [target, *(neighbours[name] for name in used)]
    for path in queue:
        for file in path.rglob("*.py") if path.is_dir() else [path]:
            try:
                lines = file.read_bytes().decode(errors="replace").replace("\\\n", "").splitlines()
            except OSError:
                continue  # the import will say what is wrong
            words = re.findall(r"\w+", " ".join(line for line in lines if "import" in line))
            new = (neighbours.keys() & words) - used
            used |= new
            queue += [neighbours[name] for name in new]
    return used
