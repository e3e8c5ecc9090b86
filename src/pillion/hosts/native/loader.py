"""Fresh extension instances, for each session."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from pathlib import Path

from pillion.errors import UsageError
from pillion.extension.api import Extension
from pillion.extension.lane import on_new_thread
from pillion.extension.loader import load
from pillion.extension.runtime import Runtime

BUILT_IN = tuple(f"pillion.bundled.{name}" for name in ("coding", "codemode", "tool_search"))


class Loader:
    def __init__(self) -> None:
        self._before = set(sys.modules)
        self._targets: set[str] = set()

    async def load(self, runtime: Runtime, targets: Sequence[str]) -> set[Extension]:
        """Add the built-in extensions, which it returns, and then these. One fault fails all."""
        since = sys.modules.keys() - self._before if self._targets else ()
        old = {name: sys.modules.pop(name) for name in since if self._is_extension_code(name)}
        self._targets.update(BUILT_IN, targets)
        built_in: set[Extension] = set()
        try:
            for target in dict.fromkeys([*BUILT_IN, *targets]):
                extensions = await on_new_thread("load", functools.partial(load, target))
                runtime.add(extensions, replaceable=target in BUILT_IN)
                built_in.update(extensions if target in BUILT_IN else ())
        except UsageError:
            sys.modules.update(old)  # the old instances go on, and may import these yet
            raise
        return built_in

    def _is_extension_code(self, name: str) -> bool:
        """Libraries stay imported: many cannot be imported twice."""
        members, top = getattr(sys.modules[name], "__dict__", {}), name.partition(".")[0]
        file = Path(str(members.get("__file__")))
        for target in self._targets:
            if f"{name}.".startswith(f"{target}."):
                return True
            if top == target.partition(".")[0] and Extension in map(type, members.values()):
                return True
            if file.suffix == ".py" and top != "pillion" and "site-packages" not in file.parts:
                beside = (directory / top for directory in Path(target).parents)
                if any(map(file.with_suffix("").is_relative_to, beside)):
                    return True
        return False
