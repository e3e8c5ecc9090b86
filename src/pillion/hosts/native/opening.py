"""The session and the model that a chat starts with."""

from __future__ import annotations

import re
from pathlib import Path

from pillion import models
from pillion.errors import UsageError
from pillion.hosts.native import choice
from pillion.hosts.native.conversation import Conversation
from pillion.hosts.native.options import Options
from pillion.models.protocol import Model
from pillion.sessions import Session, find, folder_for, listings
from pillion.sessions.context import selection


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


def choose_model(
    talk: Conversation, given: Model | None, level: str | None, fallback: Model | None
) -> list[str]:
    """What was given, else what the session used, else the default. Returns warnings."""
    settings, warnings = talk.settings, []
    used, used_level = selection(talk.session.branch())
    default = "/".join(filter(None, [settings.default_provider, settings.default_model]))
    model = given
    if fallback and used in (None, choice.name_of(fallback)):
        model = given or fallback
    for name in filter(None, [used, fallback, settings.default_model and default]):
        try:
            model = model or choice.find_model(name)
        except UsageError as error:
            warnings.append(f"{name} cannot be used. {error}")
    if model is None and (available := models.available()):
        model = choice.find_model(choice.name_of(available[0]))
    if model and warnings:
        warnings[-1] += f" Using {choice.name_of(model)}."
    level = level or (used_level if used_level in choice.LEVELS else None)
    usual = "medium" if getattr(model, "reasoning", False) else "off"
    talk.runtime.host.model = model
    talk.thinking_level = choice.clamp(level or settings.default_thinking_level or usual, model)
    return warnings
