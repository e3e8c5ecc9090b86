"""The process that the shim spawns. It says which environment each extension needs, then serves
those that fit this one."""

from __future__ import annotations

import gc
import os
import sys
from pathlib import Path
from typing import Any

from pillion.hosts.pi.pipes import PROTOCOL, Pipes


def main() -> None:
    gc.disable()  # until the extensions have loaded: importing makes next to no garbage
    pipes = Pipes()
    if "--early" in sys.argv:
        _warm_up()
    frame = pipes.read()
    if frame and frame["method"] == "plan":
        if env := frame["params"].pop("env", None):
            os.environ.clear()  # Pi takes out a token that its children must not have
            os.environ.update(env)
        pipes.write({"id": frame["id"], **_plan(**frame["params"])})
        frame = pipes.read()
    if frame:
        from pillion.hosts.pi.worker import serve

        serve(pipes, frame)


def _warm_up() -> None:
    """Pi is still starting, so do now what any extension would need."""
    sys.argv.remove("--early")
    import pillion.hosts.pi.worker  # noqa: F401
    from pillion import Extension

    def sample(text: str) -> str:
        """Its schema makes pydantic load the rest of itself."""
        return text

    (extension := Extension("sample")).tool(sample)
    extension.tools["sample"].check()


def _plan(
    protocol: int, base: str, extensions: list[dict[str, Any]], **_: object
) -> dict[str, Any]:
    if protocol != PROTOCOL:
        return {"error": "Pi's copy of the shim is from another Pillion. Run `pillion update`."}
    from pillion.packages import Entry, plan

    planned = plan([Entry(each["source"], each.get("python")) for each in extensions], Path(base))
    groups = [
        {"members": group.members, "command": None if group.own else group.command(__package__)}
        for group in planned.groups
    ]
    return {"result": {"groups": groups, "errors": planned.errors}}


if __name__ == "__main__":
    main()
