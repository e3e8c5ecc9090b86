"""Connecting to PostgreSQL. A URL may hold a password, so nothing here ever repeats one."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

from pillion.errors import UsageError, how_to_install

if TYPE_CHECKING:
    from asyncpg import Connection

SCHEMES = ("postgresql://", "postgres://")
CONNECT_SECONDS = 5
# `to_regnamespace` asks a cache, which may date from before a lock was granted.
HAS_SCHEMA = "SELECT 1 FROM pg_namespace WHERE nspname = $1"


def is_url(db: str | os.PathLike[str]) -> bool:
    """Whether `--db` names PostgreSQL, and not a SQLite file."""
    text = os.fspath(db)
    if text.lower().startswith(SCHEMES):
        return True
    if text in ("", ":memory:") or re.search(r"://|\b(host|dbname|password)=", text):
        raise UsageError("Give --db a SQLite file's path, or a postgresql:// URL.")
    return False


def faults() -> tuple[type[Exception], ...]:
    """All that the driver raises."""
    try:
        import asyncpg
    except ImportError:
        raise UsageError(
            f"PostgreSQL needs asyncpg. {how_to_install('postgres')}. For an extension "
            "with an environment of its own, add asyncpg to its dependencies."
        ) from None
    return OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError


async def connect(url: str, timeout: float | None, **settings: str) -> Connection[Any]:
    """A connection whose commits are durable, and which waits `timeout` for each answer."""
    import asyncpg

    try:
        connection = await asyncpg.connect(
            url,
            timeout=CONNECT_SECONDS,
            command_timeout=timeout,
            statement_cache_size=1024,
            max_cached_statement_lifetime=0,
            server_settings={"application_name": "pillion", **settings},
        )
    except (ValueError, IndexError, OverflowError) as error:
        if isinstance(error, OSError):  # a refused certificate is both
            raise
        raise UsageError(
            "That is not a valid postgresql:// URL. Percent-encode any punctuation in its password."
        ) from None
    try:
        # Every other value waits for the local disk, and some for a standby as well.
        await connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'"
        )
    except BaseException:
        connection.terminate()
        raise
    return connection


def cause(error: Exception) -> str:
    """What went wrong, without the details in which the driver quotes rows and arguments."""
    if isinstance(error, TimeoutError):
        return "PostgreSQL did not answer in time"
    if isinstance(error, OSError):
        plain = type(error).__module__ == "builtins" and error.errno
        return os.strerror(error.errno or 0) if plain else error.strerror or "no connection"
    return getattr(error, "message", None) or type(error).__name__


def cannot_open(error: Exception) -> UsageError:
    return UsageError(f"Cannot use PostgreSQL: {cause(error)}. Check the URL and the server.")
