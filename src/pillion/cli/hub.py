"""`pillion hub`: serve rooms, and manage the accounts of a Hub that may be running."""

from __future__ import annotations

import asyncio
from pathlib import Path

import click

from pillion.cli import say
from pillion.cli.room import plainly
from pillion.errors import UsageError
from pillion.home import home
from pillion.hub import accounts
from pillion.hub.server import run, serve
from pillion.hub.sqlite import open_store
from pillion.hub.store import Job, T

db_option = click.option(
    "--db", metavar="PATH", help="The SQLite file. By default, hub/hub.db in $PILLION_HOME."
)


@click.group(invoke_without_command=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8799,
    show_default=True,
    help="0: any free one.",
)
@db_option
@click.pass_context
def hub(context: click.Context, host: str, port: int, db: str | None) -> None:
    """Run a Hub for rooms. Its settings are the PILLION_HUB_* variables."""
    if context.invoked_subcommand:
        return

    async def main() -> None:
        async with serve(_path(db), host=host, port=port) as running:
            click.echo(running.url)
            await asyncio.Event().wait()

    with plainly():
        run(main())


@hub.command()
@click.argument("handle")
@click.option("--label", default="Token", help="Its name in the account's list of devices.")
@db_option
def token(handle: str, label: str, db: str | None) -> None:
    """Print a new token for HANDLE, making the account if need be."""
    click.echo(_run(db, lambda tx: accounts.token_for(tx, handle, label[:100]), create=True))


@hub.command("accounts")
@db_option
def list_accounts(db: str | None) -> None:
    """List the accounts."""
    for account in _run(db, accounts.listing):
        state = "disabled" if account["disabled_at"] else f"devices: {account['devices']}"
        click.echo(f"{account['handle'] or account['id']:24}  {state}")


@hub.command()
@click.argument("handle")
@db_option
def disable(handle: str, db: str | None) -> None:
    """Revoke HANDLE's tokens, close its links and refuse it new ones."""
    _run(db, lambda tx: accounts.set_disabled(tx, handle, True))
    say(f"Disabled {handle}.")


@hub.command()
@click.argument("handle")
@db_option
def enable(handle: str, db: str | None) -> None:
    """Let a disabled HANDLE log in again."""
    _run(db, lambda tx: accounts.set_disabled(tx, handle, False))
    say(f"Enabled {handle}.")


@hub.command()
@click.argument("code")
@click.argument("handle")
@db_option
def approve(code: str, handle: str, db: str | None) -> None:
    """Log the device that shows CODE in as HANDLE, making the account if need be."""
    _run(db, lambda tx: accounts.decide_login(tx, code, handle))
    say(f"Approved, as {handle}.")


@hub.command()
@click.argument("code")
@db_option
def deny(code: str, db: str | None) -> None:
    """Refuse the device that shows CODE."""
    _run(db, lambda tx: accounts.decide_login(tx, code, None))
    say("Denied.")


def _path(db: str | None) -> Path:
    if db is None:
        db = click.get_current_context().parent.params.get("db")  # type: ignore[union-attr]
    if db is None:
        return home() / "hub" / "hub.db"
    if "://" in db or db in ("", ":memory:"):
        raise UsageError("A Hub keeps its mail in a SQLite file. Give --db that file's path.")
    return Path(db).expanduser().resolve()


def _run(db: str | None, job: Job[T], *, create: bool = False) -> T:
    path = _path(db)
    if not create and not path.exists():
        raise UsageError(f"There is no Hub's database at {path}. Name it with --db.")

    async def main() -> T:
        async with open_store(path) as store:
            return await store.write(job)

    with plainly():
        return asyncio.run(main())
