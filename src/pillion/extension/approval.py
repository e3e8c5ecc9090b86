"""Asking the owner whether a gated tool may run."""

from __future__ import annotations

from pillion.errors import Failure
from pillion.events import Json
from pillion.extension.context import Context
from pillion.extension.tool import Tool
from pillion.extension.ui import ask

TIMEOUT = 120


async def decide(tool: Tool, input: Json, ctx: Context) -> bool | None:
    """The owner's answer. None if there is none: after silence, a stop or an error, or where
    nobody can be asked."""
    runtime = ctx._host.runtime

    def allowed() -> bool:
        return not runtime.allowed.isdisjoint((tool.name, *tool.allowed_as))

    async def show() -> bool | None:
        if allowed():  # by the answer to a dialog that was ahead of this one
            return True
        answer = await runtime.host.approve(tool, runtime.normalize(tool.name, input))
        if answer == "always":
            runtime.allowed.add(tool.name)
        return answer != "deny"

    if allowed():
        return True
    with runtime.catching("The approval dialog"):
        return await ask(ctx.ui, show, None, TIMEOUT)
    return None


def refusal(tool: Tool, ctx: Context) -> Failure:
    """The failure of a call that was not approved."""
    if not ctx.has_ui:
        return Failure(
            "approval-required",
            f"{tool.name} needs a person's approval, and nobody can be asked here.",
            recovery=ctx._host.how_to_allow.format(tool=tool.name),
            category="authorization",
        )
    return Failure(
        "approval-denied",
        f"{tool.name} was not approved, so it did not run.",
        recovery="Do not try again unless the user asks.",
        category="authorization",
    )
