"""How a call is shown: rows on a terminal, JSON in a pipe."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from pillion.cli import say
from pillion.events import Json
from pillion.extension.tool import Tool
from pillion.messages import ToolResult

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text


class JsonOutput:
    def __init__(self, file: TextIO, tool: Tool) -> None:
        self.file, self.tool = file, tool

    def begin(self, input: Json) -> None:
        pass

    def update(self, partial: ToolResult) -> None:
        pass

    def clear(self) -> None:
        """Take any progress off the screen."""

    def end(self, result: ToolResult) -> None:
        if result.is_error:
            details = result.details if isinstance(result.details, dict) else {}
            value = {"error": {**details.get("failure", {}), "message": result.text}}
            say(f"pillion: {result.text}")
            if "log" in details:
                say(f"Traceback: {details['log']}")
        else:
            value = result.model_copy(update={"unredacted": None}).value  # pipes end up in logs
        print(json.dumps(value, ensure_ascii=False), file=self.file, flush=True)


class RowOutput(JsonOutput):
    def __init__(self, file: TextIO, tool: Tool) -> None:
        from rich.console import Console
        from rich.live import Live

        from pillion.presentation.drawing import Canvas

        super().__init__(file, tool)
        self._canvas, self._console = Canvas(), Console(file=file)
        # On the same screen, what the tool prints has to go above the bar.
        shared = sys.stderr.isatty()
        self._live = Live(
            console=self._console,
            transient=True,
            auto_refresh=False,
            redirect_stdout=shared,
            redirect_stderr=shared,
        )

    def begin(self, input: Json) -> None:
        from pillion.presentation.rows import call_row

        about, schema = self.tool.descriptor, self.tool.signature.input_schema
        row = call_row(about.name, input, schema, effect=about.effect, cwd=str(Path.cwd()))
        self._console.print(self._paint(row))

    def update(self, partial: ToolResult) -> None:
        self._live.start()
        self._live.update(self._result(partial), refresh=True)

    def clear(self) -> None:
        self._live.stop()

    def end(self, result: ToolResult) -> None:
        self._console.print(self._result(result))

    def _result(self, result: ToolResult) -> Text:
        from pillion.presentation.rows import result_row

        row = result_row(
            result.text,
            result.details,
            is_error=result.is_error,
            expanded=True,
            glyphs=self.tool.extension.glyphs,
            render=self.tool.row.render if self.tool.row else None,
        )
        return self._paint(row)

    def _paint(self, row: RenderableType) -> Text:
        from rich.text import Text

        return Text.from_ansi("\n".join(self._canvas.lines(row, self._console.width)))
