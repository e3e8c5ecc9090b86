"""`ctx.model` in Pi: requests go through Pi's own providers and sign-in."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from pillion.abort import Signal
from pillion.errors import Unsupported
from pillion.extension.bridge import submit, unless_aborted
from pillion.hosts.pi.channel import Channel
from pillion.hosts.pi.pipes import FrameTooLarge
from pillion.messages import AssistantMessage, Delta

if TYPE_CHECKING:
    from pillion.models.protocol import Request

_KINDS = {"text": "text", "thinking": "thinking", "toolCall": "toolcall"}


class PiModel:
    def __init__(self, provider: str, id: str, channel: Channel) -> None:
        self.provider, self.id, self.channel = provider, id, channel

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        """The reply arrives whole, since older Pi offers extensions nothing else."""
        # A plain tool may be running its own event loop; the channel lives on the worker's.
        reply = await submit(self._complete(request), self.channel.loop)
        yield Delta("start", reply)
        for index, block in enumerate(reply.content):
            kind: Any = _KINDS[block.type]
            yield Delta(kind + "_start", reply, index)
            yield Delta(kind + "_delta", reply, index, getattr(block, block.type, ""))
            yield Delta(kind + "_end", reply, index)
        yield Delta("done", reply)

    async def _complete(self, request: Request) -> AssistantMessage:
        from pillion.models.history import split

        context = {
            "systemPrompt": split(request.messages)[0],
            "messages": [m.to_wire() for m in request.messages if m.role != "system"],
            "tools": [
                {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
                for tool in request.tools
            ],
        }
        failed = AssistantMessage(provider=self.provider, model=self.id, stop_reason="aborted")
        asked = self.channel.request(
            "complete", self.provider, self.id, context, request.thinking_level
        )
        try:
            reply = await unless_aborted(asked, request.signal or Signal(), None)
        except (Unsupported, FrameTooLarge) as error:
            failed.stop_reason, failed.error_message = "error", str(error)
            return failed
        return failed if reply is None else AssistantMessage.model_validate(reply)
