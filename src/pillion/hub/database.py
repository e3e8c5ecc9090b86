"""Opening whichever database `--db` names."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from pillion.errors import UsageError
from pillion.hub import sqlite
from pillion.hub.store import Store
from pillion.postgres import is_url

Db = str | os.PathLike[str]
"""A SQLite file's path, or a postgresql:// URL."""


def open_store(db: Db, *, create: bool = True) -> contextlib.AbstractAsyncContextManager[Store]:
    if is_url(db):
        from pillion.hub.postgres import store

        return store.open_store(str(db), create=create)
    if not create and not path_of(db).exists():
        raise UsageError(f"There is no Hub's database at {path_of(db)}. Name it with --db.")
    return sqlite.open_store(path_of(db))


def path_of(db: Db) -> Path:
    return Path(db).expanduser().resolve()


@contextlib.contextmanager
def sole_server(db: Db, wait: float = 0) -> Iterator[None]:
    """SQLite carries no events between processes, so a second server would leave members deaf."""
    if is_url(db):
        yield
        return
    (path := path_of(db)).parent.mkdir(0o700, parents=True, exist_ok=True)
    try:
        held = FileLock(f"{path}.lock", mode=0o600).acquire(timeout=wait)
    except Timeout:
        raise UsageError(f"Another Hub is serving {path}. Stop it, or name another --db.") from None
    with held:
        yield
