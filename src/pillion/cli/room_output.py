"""What `pillion room` prints. Members' text stays text."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

import click

from pillion.cli import printable
from pillion.errors import Failure, UsageError

if TYPE_CHECKING:
    from pillion.rooms import Message, Recipient
    from pillion.rooms.protocol import Shape


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """Turn a `Failure` into a sentence and a next step for someone at a shell."""
    try:
        yield
    except Failure as error:
        step = error.recovery or ""
        if error.code == "not_logged_in" and "TANDRY_" not in step:
            step = "Run `pillion room login`, or set TANDRY_TOKEN."
        elif error.code == "not_in_room":
            step = "Run `pillion room join CODE`."
        elif error.code == "already_in_room":
            step = "Run `pillion room leave`, or name another --conversation."
        elif error.code == "no_such_member":
            step = "See `pillion room members`."
        elif error.retry_after:
            step = f"Try again in {error.retry_after:g} s."
        elif id := error.details.get("id"):
            step = f"Run it again with `--id {id}`, and it will not arrive twice."
        raise UsageError(f"{error.message} {step}") from None


def reach(member: Recipient) -> str:
    if member.state == "online":
        return "online, busy" if member.busy else "online"
    return f"offline ({member.reason})" if member.reason else "offline"


def message(message: Message) -> None:
    to = "@room" if message.to_room else ", ".join(message.to)
    notes = [
        f"{datetime.fromtimestamp(message.created_at / 1000):%Y-%m-%d %H:%M:%S}",
        f"{message.sender} -> {to}" if to else message.sender,
        "joined" if message.kind == "intro" else "",
        "private" if message.visibility == "dm" else "",
        f"re {message.reply_to}" if message.reply_to else "",
        "deleted" if message.deleted_at else "",
        message.id,
    ]
    line("  ".join(filter(None, notes)))
    quote(message.body)
    for file in message.files:
        line(f"  file: {file.location}")


def quote(text: str) -> None:
    """Each line is marked, so that a member's text cannot pass for one of our own lines."""
    for each in text.splitlines():
        line(f"  | {each.expandtabs(4)}")


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def line(text: str) -> None:
    click.echo(one_line(text))


def as_json(shape: Shape) -> None:
    click.echo(json.dumps(shape.model_dump(by_alias=True, exclude_none=True)))
