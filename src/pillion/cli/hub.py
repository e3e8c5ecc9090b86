"""`pillion hub`: serve rooms, and manage the accounts of a Hub that may be running."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pillion.cli import options, say
from pillion.errors import Failure, UsageError

if TYPE_CHECKING:
    from pillion.hub.database import Db
    from pillion.hub.store import Job, T

PORT = 8799

db_option = click.option(
    "--db",
    metavar="PATH|URL",
    help="A SQLite file or a postgresql:// URL. "
    "By default $PILLION_HUB_DB, or else hub/hub.db in $PILLION_HOME.",
)


@click.group(invoke_without_command=True)
@options.host
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=PORT,
    show_default=True,
    help="0: any free one.",
)
@db_option
@click.pass_context
def hub(context: click.Context, host: str, port: int, db: str | None) -> None:
    """Run a Hub for rooms. Its settings are the PILLION_HUB_* variables."""
    if context.invoked_subcommand:
        return
    import asyncio

    from pillion.hub.server import run, serve
    from pillion.hub.store import set_fact
    from pillion.hub.web import passes

    async def main() -> None:
        async with serve(_named(db), host=host, port=port) as running:
            site = running.settings.url or running.url.replace("//0.0.0.0:", "//127.0.0.1:")
            await running.store.write(lambda tx: set_fact(tx, "url", site))  # for `link`
            click.echo(running.url)
            if path := await running.store.write(passes.for_setup):
                say(f"Set up this Hub at {site.rstrip('/')}{path}")
            await asyncio.Event().wait()

    with _plainly():
        run(main())


@hub.command()
@click.argument("handle")
@click.option("--label", default="Token", help="Its name in the account's list of devices.")
@db_option
def token(handle: str, label: str, db: str | None) -> None:
    """Print a new token for HANDLE, making the account if need be."""
    from pillion.hub import accounts

    click.echo(_run(db, lambda tx: accounts.token_for(tx, handle, label[:100]), create=True))


@hub.command()
@click.argument("handle")
@click.option("--admin", is_flag=True, help="Also make HANDLE an administrator.")
@db_option
def link(handle: str, admin: bool, db: str | None) -> None:
    """Print a one-time link with which HANDLE sets a password."""
    from pillion.hub.settings import Settings
    from pillion.hub.store import fact
    from pillion.hub.web import passes

    served_at = _run(db, lambda tx: fact(tx, "url"))
    site = Settings.from_env().url or served_at or f"http://127.0.0.1:{PORT}"
    path = _run(db, lambda tx: passes.for_recovery(tx, handle, admin))
    click.echo(site.rstrip("/") + path)


@hub.command("accounts")
@db_option
def list_accounts(db: str | None) -> None:
    """List the accounts."""
    from pillion.hub import accounts

    for account in _run(db, accounts.listing):
        state = "disabled" if account["disabled_at"] else f"devices: {account['devices']}"
        click.echo(f"{account['handle'] or account['id']:24}  {state}")


@hub.command()
@click.argument("handle")
@db_option
def disable(handle: str, db: str | None) -> None:
    """Lock HANDLE out. Its tokens are revoked, its links closed, and it gets no new ones."""
    from pillion.hub import accounts

    _run(db, lambda tx: accounts.set_disabled(tx, handle, True))
    say(f"Disabled {handle}.")


@hub.command()
@click.argument("handle")
@db_option
def enable(handle: str, db: str | None) -> None:
    """Let a disabled HANDLE log in again."""
    from pillion.hub import accounts

    _run(db, lambda tx: accounts.set_disabled(tx, handle, False))
    say(f"Enabled {handle}.")


@hub.command()
@click.argument("code")
@click.argument("handle")
@db_option
def approve(code: str, handle: str, db: str | None) -> None:
    """Log the device that shows CODE in as HANDLE. The account is made if need be."""
    from pillion.hub import accounts

    _run(db, lambda tx: accounts.decide_login(tx, code, handle))
    say(f"Approved, as {handle}.")


@hub.command()
@click.argument("code")
@db_option
def deny(code: str, db: str | None) -> None:
    """Refuse the device that shows CODE."""
    from pillion.hub import accounts

    _run(db, lambda tx: accounts.decide_login(tx, code, None))
    say("Denied.")


@hub.command()
@click.argument("file", type=click.Path(path_type=Path))
@db_option
def backup(file: Path, db: str | None) -> None:
    """Write a snapshot of the Hub to a new FILE. The Hub may be running."""
    from pillion.hub import transfer

    _finish(transfer.backup(_named(db), file))
    say(f"Backed up to {file}.")


@hub.command()
@click.argument("file", type=click.Path(path_type=Path))
@db_option
def restore(file: Path, db: str | None) -> None:
    """Fill an empty database from the backup in FILE."""
    from pillion.hub import transfer

    _finish(transfer.restore(file, _named(db)))
    say("Restored. Tokens that were revoked after the backup work again.")


@hub.command("skip-ahead")
@db_option
def skip_ahead(db: str | None) -> None:
    """Make sure that no seq is reused. Run it after a recovery by other means than `restore`."""
    from pillion.hub import transfer

    _run(db, transfer.skip_ahead)
    say("Every room has skipped ahead.")


@hub.command()
@click.argument("url")
@db_option
def move(url: str, db: str | None) -> None:
    """Move a stopped Hub from SQLite to PostgreSQL. The database at URL must be empty."""
    from pillion.hub import transfer

    _finish(transfer.move(_named(db), url))
    say("Moved. Start the Hub with the new --db.")


def _named(db: str | None) -> Db:
    from pillion.home import home

    if db is None and (group := click.get_current_context().parent):
        db = group.params.get("db")
    if db is None:
        return os.environ.get("PILLION_HUB_DB") or home() / "hub" / "hub.db"
    return db


def _run(db: str | None, job: Job[T], *, create: bool = False) -> T:
    from pillion.hub import transfer
    from pillion.hub.database import open_store

    async def main() -> T:
        async with open_store(_named(db), create=create) as store:
            await store.read(transfer.refuse_if_moved)
            return await store.write(job)

    return _finish(main())


def _finish(work: Coroutine[Any, Any, T]) -> T:
    import asyncio

    with _plainly():
        return asyncio.run(work)


@contextlib.contextmanager
def _plainly() -> Iterator[None]:
    try:
        yield
    except Failure as error:
        raise UsageError(f"{error.message} {error.recovery}") from None
    except UnicodeEncodeError:
        raise UsageError("An argument is not valid UTF-8. Type it again.") from None
