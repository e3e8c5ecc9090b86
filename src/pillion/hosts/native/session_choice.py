"""Which session a chat starts with, and where sessions are saved."""

from __future__ import annotations

import re
from pathlib import Path

from pillion.errors import UsageError
from pillion.hosts.native.options import Options
from pillion.sessions import Session, find, folder_for, listings


def folder(options: Options, cwd: Path) -> Path:
    return options.session_dir or folder_for(cwd)


def saved_in(options: Options, cwd: Path) -> Path | None:
    return None if options.no_session else folder(options, cwd)


def first_session(options: Options) -> Session:
    cwd, id = Path.cwd(), options.session_id
    here = folder(options, cwd)
    if id and not re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,128}[A-Za-z0-9])?", id, re.ASCII):
        raise UsageError("--session-id takes letters and digits, with . _ or - between them.")
    taken = next(here.glob(f"*Z_{id}.jsonl"), None) if id else None
    if options.fork:
        if taken:
            raise UsageError(f"The session {id} exists already. Give the fork another id.")
        source = Session.open(find(options.fork, here))
        return source.fork(source.leaf_id, cwd, here, id)
    path = find(options.session, here) if options.session else taken
    if options.resume_latest:
        path = next((listing.path for listing in listings(here, cwd)), None)
    if path is None:
        return Session.create(cwd, saved_in(options, cwd), id=id)
    return open_session(options, path, cwd)


def open_session(options: Options, path: Path, cwd: Path | None = None) -> Session:
    session = Session.open(path, cwd)
    if options.no_session:
        session.path = None
    return session
