"""Asking the owner whether a gated tool may run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pillion.errors import Failure
from pillion.events import Json
from pillion.extension.context import Context
from pillion.extension.tool import Tool
from pillion.extension.ui import ask

if TYPE_CHECKING:
    from pillion.extension.runtime import Runtime

TIMEOUT = 120


async def refusal(runtime: Runtime, tool: Tool, input: Json, ctx: Context) -> Failure | None:
    """None if the call is approved. Silence, a stop and an error all deny."""

    def allowed() -> bool:
        return not runtime.allowed.isdisjoint((tool.name, tool.descriptor.name))

    async def show() -> bool:
        if allowed():  # by the answer to a dialog that was ahead of this one
            return True
        answer = await runtime.host.approve(tool, runtime.normalize(tool.name, input))
        if answer == "always":
            runtime.allowed.add(tool.name)
        return answer != "deny"

    if allowed():
        return None
    if not ctx.has_ui:
        return Failure(
            "approval-required",
            f"{tool.name} needs a person's approval, and nobody can be asked here.",
            recovery=runtime.host.how_to_allow.format(tool=tool.name),
            category="authorization",
        )
    with runtime.catching("The approval dialog"):
        if await ask(ctx.ui, show, False, TIMEOUT):
            return None
    return Failure(
        "approval-denied",
        f"{tool.name} was not approved, so it did not run.",
        recovery="Do not try again unless the user asks.",
        category="authorization",
    )
