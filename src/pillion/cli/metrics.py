"""`pillion metrics`: how a daemon's operations have been used."""

from __future__ import annotations

import json
import re
import sys
import time
from typing import TYPE_CHECKING, Any

import click

from pillion.cli import printable, say
from pillion.cli.daemons import with_daemon
from pillion.errors import UsageError

if TYPE_CHECKING:
    from pillion.operations.client import Client
    from pillion.operations.descriptor import Json

GROUPS = {
    "tool": "toolName",
    "source": "source",
    "session": "callerSessionId",
    "outcome": "outcome",
    "error": "errorCode",
    "day": "day",
    "hour": "hour",
}
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@click.command()
@click.argument("daemon")
@click.option(
    "--by",
    multiple=True,
    default=["tool"],
    type=click.Choice(list(GROUPS), case_sensitive=False),
    help="Group by this. It repeats. By default, by tool.",
)
@click.option("--since", metavar="AGE", help="Only calls this recent, such as 30m, 24h or 7d.")
@click.option("--tool", metavar="NAME", help="Only this operation's calls.")
@click.option("--limit", type=click.IntRange(1, 1000), default=100, help="At most this many rows.")
def metrics(
    daemon: str, by: tuple[str, ...], since: str | None, tool: str | None, limit: int
) -> None:
    """Count the calls of a DAEMON, which is a name or a URL. In a pipe, print JSON."""
    from pillion.operations.remote import descriptors

    by = tuple(dict.fromkeys(by))
    query: Json = {"groupBy": [GROUPS[group] for group in by], "limit": limit}
    query |= {"since": _ago(since)} if since else {}
    query |= {"toolName": tool} if tool else {}

    async def ask(client: Client) -> Any:
        known = descriptors(await client.manifest())
        for name, _ in known:
            prefix = name.removesuffix(".recordClientEvent")
            if prefix != name and (found := known.get((f"{prefix}.query", 2))):
                claim = found.permissions
                return await client.invoke(found.name, query, version=2, permissions=claim)
        raise UsageError(f"{daemon} keeps no metrics. Start it with `pillion serve --metrics`.")

    answer = with_daemon(daemon, ask)
    if not sys.stdout.isatty():
        click.echo(json.dumps(answer))
        return
    try:
        _draw(by, answer["rows"])
    except (KeyError, TypeError, ValueError):
        raise UsageError(f"{daemon} gave malformed metrics. Pipe this to see them.") from None
    if answer.get("truncated"):
        say(f"There are more than {limit} rows. Raise --limit, or narrow it with --since.")


def _ago(age: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,9})([smhd])", age.strip().lower())):
        raise UsageError("--since takes a number and s, m, h or d, such as 24h.")
    return max(0, round((time.time() - int(match[1]) * SECONDS[match[2]]) * 1000))


def _draw(by: tuple[str, ...], rows: list[Json]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    figures = (Column(title, justify="right") for title in ("calls", "failed", "mean ms", "> 1 s"))
    table = Table(*by, *figures, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        keys = (Text(printable(str(row["key"][GROUPS[group]] or "-"))) for group in by)
        mean = "-" if row["avgDurationMs"] is None else f"{row['avgDurationMs']:,.1f}"
        slow = row["durationHistogram"]["gt1000"]
        table.add_row(*keys, f"{row['count']:,}", f"{row['failureCount']:,}", mean, f"{slow:,}")
    Console().print(table if rows else "No calls have been recorded.")
