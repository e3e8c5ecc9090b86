"""`pillion serve`: an extension as a daemon."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from pillion.cli import options
from pillion.cli.entering import enter
from pillion.errors import UsageError
from pillion.packages import Entry
from pillion.postgres import SCHEMES

SECONDS = click.FloatRange(0, 1e9)


@click.command()
@click.argument("source")
@options.python
@options.port
@options.host
@options.allow_hosts
@options.allow
@click.option(
    "--grant",
    "grants",
    multiple=True,
    metavar="FILE=PERMISSION,...",
    help="Accept the token in FILE, made if need be, with only these permissions.",
)
@click.option(
    "--metrics",
    is_flag=True,
    envvar="PILLION_METRICS",
    help="Record each call's outcome and duration.",
)
@click.option("--metrics-prefix", default="metrics", help="Names the metrics operations.")
@click.option(
    "--db",
    envvar="PILLION_DB",
    metavar="URL",
    help="Keep receipts at this postgresql:// URL, so that a key runs once across replicas.",
)
@click.option("--idle", type=SECONDS, metavar="SECONDS", help="Exit after this long with no work.")
@click.option(
    "--drain",
    type=SECONDS,
    default=10,
    metavar="SECONDS",
    help="How long running calls may go on after SIGTERM. By default, 10.",
)
def serve(
    source: str,
    python: str | None,
    grants: tuple[str, ...],
    metrics: bool,
    metrics_prefix: str,
    db: str | None,
    **settings: Any,
) -> None:
    """Serve the tools of SOURCE as a daemon, named after the extension.

    It prints its base URL once it accepts requests.
    """
    if db is not None and not db.lower().startswith(SCHEMES):
        raise UsageError("--db takes a postgresql:// URL. Leave it out to keep receipts in a file.")
    settings["grants"] = dict(map(_grant, grants))
    settings["metrics"] = metrics_prefix if metrics else None
    os.environ["PILLION_DB"] = db or ""  # not an argument, since it may hold a password
    enter("serve", Entry(source, python), settings)


def _grant(text: str) -> tuple[str, list[str]]:
    file, equals, permissions = text.rpartition("=")
    if not (file and equals):
        raise UsageError("--grant takes a file and permissions, such as ci.token=issues:read.")
    names = [name.strip() for name in permissions.split(",") if name.strip()]
    return str(Path(os.path.expanduser(file)).absolute()), names  # noqa: PTH111 (never raises)
