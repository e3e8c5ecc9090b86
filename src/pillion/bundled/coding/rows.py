"""The rows of `edit` and `bash`: a diff, and the end of the output."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pillion import Row

if TYPE_CHECKING:
    from rich.console import RenderableType

STORED_LINES = 400
STORED_CHARACTERS = 20_000
MAX_BYTES = 6 * STORED_CHARACTERS + 4096  # JSON spends up to six bytes on a character

_DIFF_STYLES = {"+": "toolDiffAdded", "-": "toolDiffRemoved"}


def _project_diff(output: dict[str, Any]) -> dict[str, Any]:
    lines = output["diff"][:STORED_CHARACTERS].split("\n")[:STORED_LINES]
    return {"lines": lines, "total": output["diff"].count("\n") + 1}


def _render_diff(row: dict[str, Any], expanded: bool) -> RenderableType:
    lines = row["lines"] if expanded else row["lines"][:30]
    styled = [(line, _DIFF_STYLES.get(line[:1], "toolDiffContext")) for line in lines]
    return _text([*styled, *_hidden(row["total"] - len(lines), "more")])


def _project_output(output: dict[str, Any]) -> dict[str, Any]:
    text = output["output"].rstrip()
    lines = text[-STORED_CHARACTERS:].split("\n")[-STORED_LINES:]
    return {
        "lines": lines,
        "total": text.count("\n") + 1,
        "file": output.get("full_output_path"),
        "code": output.get("exit_code"),
    }


def _render_output(row: dict[str, Any], expanded: bool) -> RenderableType:
    lines = row["lines"] if expanded else row["lines"][-5:]
    # A progress bar redraws its line after each carriage return.
    styled = [(line.rstrip("\r").rpartition("\r")[2], "toolOutput") for line in lines]
    if code := row.get("code"):
        styled.append((f"Exited with code {code}", "error"))
    if row["file"]:
        return _text([*styled, (f"Full output: {row['file']}", "muted")], expanded)
    return _text([*_hidden(row["total"] - len(lines), "earlier"), *styled], expanded)


def _hidden(count: int, word: str) -> list[tuple[str, str]]:
    return [(f"… {count} {word} line{'s' * (count > 1)}", "muted")] if count > 0 else []


def _text(lines: list[tuple[str, str]], wrap: bool = True) -> RenderableType:
    from rich.text import Text

    text = Text("\n", tab_size=4, no_wrap=not wrap, overflow="fold" if wrap else "ellipsis")
    return text.join(Text(line, style) for line, style in lines)


DIFF = Row(_project_diff, _render_diff, MAX_BYTES)
OUTPUT = Row(
    _project_output,
    _render_output,
    MAX_BYTES,
    project_progress=lambda update: _project_output({"output": update["message"]}),
)
