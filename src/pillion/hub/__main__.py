"""The private Hub of one OS user, as `pillion.rooms.local` starts it: `DIRECTORY RUN_ID`."""

from __future__ import annotations

import asyncio
import contextlib
import getpass
import json
import os
import re
import sys
from pathlib import Path

from pillion.errors import Failure, PillionError
from pillion.hub import accounts
from pillion.hub.call import digest
from pillion.hub.server import Hub, run, serve
from pillion.hub.store import Tx, fact, set_fact

LABEL = "This machine"


async def main(directory: Path, run_id: str) -> None:
    # The last one may still be on its way out.
    async with serve(directory / "local.db", wait=10) as hub:
        token = await hub.store.write(_sign_in)
        note, draft = directory / "local.json", directory / "local.json.draft"
        about = {"version": 1, "url": hub.url, "token": token, "pid": os.getpid(), "run": run_id}
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        draft.write_text(json.dumps(about))
        draft.replace(note)
        try:
            print(hub.url, flush=True)
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
            while True:
                await asyncio.sleep(min(1, hub.settings.idle_seconds))
                idle = hub.idle_seconds() >= hub.settings.idle_seconds
                # With no note or no token, nobody can reach it until another one starts.
                if idle or not note.exists() or not await _works(hub, token):
                    return
        finally:
            note.unlink(missing_ok=True)


async def _sign_in(tx: Tx) -> str:
    """A token in place of the last run's. The account is the same, whatever $USER says now."""
    handle = await fact(tx, "owner") or _user_handle()
    await set_fact(tx, "owner", handle)
    # An open tab may have offered its cookie to whoever took the last run's port.
    await accounts.revoke(tx, "label = ?1 OR id IN (SELECT device FROM sessions)", LABEL)
    return await accounts.token_for(tx, handle, LABEL)


async def _works(hub: Hub, token: str) -> bool:
    sql = "SELECT 1 FROM devices WHERE token_hash = ?1"
    return bool(await hub.store.read(lambda tx: tx.one(sql, digest(token))))


def _user_handle() -> str:
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        handle = re.sub("[^a-z0-9_]+", "_", getpass.getuser().lower())[:24]
        if accounts.is_claimable(handle):
            return handle
    return "owner"


if __name__ == "__main__":
    try:
        run(main(Path(sys.argv[1]), sys.argv[2]))
    except (PillionError, OSError) as error:
        sys.exit(error.message if isinstance(error, Failure) else str(error))
