"""Drawing for the shim, on a thread of its own, so that a busy tool never holds up its row."""

from __future__ import annotations

import queue
import threading
from collections import ChainMap
from typing import TYPE_CHECKING, Any

from pillion.events import Json
from pillion.extension import faults
from pillion.extension.host import Host
from pillion.hosts.pi.channel import Channel
from pillion.messages import CustomMessage

if TYPE_CHECKING:
    from rich.console import RenderableType


class Painter:
    def __init__(self, host: Host, channel: Channel) -> None:
        self.widgets: dict[str, RenderableType] = {}
        self._host, self._channel = host, channel
        self._frames: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        channel.off_loop["draw"] = self._accept

    def _accept(self, frame: Json) -> None:
        self._frames.put(frame)
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="painter", daemon=True)
            self._thread.start()

    def _serve(self) -> None:
        while frame := self._frames.get():
            try:
                self._channel.reply(frame, self._draw(frame["params"]))
            except BaseException as error:
                faults.log_traceback("Drawing failed", error)
                self._channel.reply(frame, None)

    def _draw(self, batch: Json) -> list[list[str] | None]:
        """None for an item leaves the shim's plain text in its place."""
        from pillion.presentation.drawing import Canvas

        canvas = Canvas(batch["theme"])
        drawn: list[list[str] | None] = []
        for item in batch["items"]:
            try:
                drawn.append(canvas.lines(self._picture(item), item["width"]))
            except Exception as error:
                faults.log_traceback(f"Drawing a {item['kind']} failed", error)
                drawn.append(None)
        return drawn

    def _picture(self, item: Json) -> Any:
        from pillion.presentation.rows import call_row, result_row

        runtime = self._host.runtime
        match item["kind"]:
            case "call":
                tool = runtime.tools[item["tool"]]
                return call_row(
                    tool.descriptor.name,
                    item.get("args"),
                    tool.signature.input_schema,
                    effect=tool.descriptor.effect,
                    cwd=str(self._host.cwd),
                    streaming=item["streaming"],
                )
            case "result":
                tool = runtime.tools[item["tool"]]
                return result_row(
                    item["text"],
                    item.get("details"),
                    is_error=item["isError"],
                    expanded=item["expanded"],
                    expand_key=item["expandKey"],
                    glyphs=tool.extension.glyphs,
                    render=tool.row.render if tool.row else None,
                )
            case "message":
                message = CustomMessage.model_validate(item["message"])
                renderers = ChainMap(*(each.message_renderers for each in runtime.extensions))
                return renderers[message.custom_type](message, item["expanded"])
            case "entry":
                entry = item["entry"]
                renderers = ChainMap(*(each.entry_renderers for each in runtime.extensions))
                return renderers[entry["customType"]](entry.get("data"), item["expanded"]) or ""
            case _:
                return self.widgets.get(item["key"], "")
