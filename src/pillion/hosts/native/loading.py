"""Fresh extension instances, for each session."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from pathlib import Path

from pillion.errors import LoadError, UsageError
from pillion.extension.api import Extension
from pillion.extension.lane import on_new_thread
from pillion.extension.loader import load
from pillion.extension.runtime import Runtime

BUILT_IN = tuple(f"pillion.bundled.{name}" for name in ("coding", "codemode", "tool_search"))


class Loader:
    def __init__(self) -> None:
        self._ours: set[str] = set()
        """The modules that the last load ran as extensions' own code."""

    async def load(self, runtime: Runtime, targets: Sequence[str]) -> set[Extension]:
        """Add the built-in extensions, which it returns, and then these. One fault fails all."""
        for name in self._ours:
            sys.modules.pop(name, None)
        before = set(sys.modules)
        built_in: set[Extension] = set()
        try:
            for target in dict.fromkeys([*BUILT_IN, *targets]):
                extensions = await on_new_thread("load", functools.partial(load, target))
                runtime.add(extensions, replaceable=target in BUILT_IN)
                built_in.update(extensions if target in BUILT_IN else ())
        except UsageError as error:
            raise LoadError(str(error)) from None
        finally:
            fresh = sys.modules.keys() - before
            self._ours = {name for name in fresh if _is_extension_code(name, targets)}
        return built_in


def _is_extension_code(name: str, targets: Sequence[str]) -> bool:
    """Libraries stay imported: many cannot be imported twice."""
    members = getattr(sys.modules.get(name), "__dict__", {})
    if any(f"{name}.".startswith(f"{target}.") for target in (*BUILT_IN, *targets)):
        return True
    file = str(members.get("__file__"))
    if file.endswith(".py") and "site-packages" not in file and not name.startswith("pillion."):
        beside = (Path(target).parent for target in targets if Path(target).is_absolute())
        if name.partition(".")[0] not in sys.stdlib_module_names and any(
            map(Path(file).is_relative_to, beside)
        ):
            return True
    packages = {target.partition(".")[0] for target in targets}
    return name.partition(".")[0] in packages and Extension in map(type, members.values())
