"""`pillion approve`: a person's answers to daemons' requests for approval."""

from __future__ import annotations

import contextlib
import getpass
import json
import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import click

from pillion.cli import options, printable, say
from pillion.cli.daemons import with_daemon
from pillion.errors import UsageError

if TYPE_CHECKING:
    from pillion.operations.approvals import Decision
    from pillion.operations.client import Client
    from pillion.operations.descriptor import Json

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    daemon: str
    about: Json
    schema: Json | None

    def __str__(self) -> str:
        from pillion.presentation.approval import approval_text

        about = self.about
        title = f"{about['operationName']}@{about['operationVersion']} ({about.get('effect')})"
        input = approval_text(about["input"], self.schema).replace("\n", "\n  ")
        return f"{self.daemon}: {title}, request {about['requestId']}\n  {input}".rstrip()


@click.command()
@click.argument("daemon", required=False)
@click.argument("request_id", metavar="[REQUEST]", required=False)
@click.option("--deny", is_flag=True, help="Deny the request.")
@click.option("--comment", help="Why, for the caller to read.")
def approve(daemon: str | None, request_id: str | None, deny: bool, comment: str | None) -> None:
    """Grant a REQUEST of a DAEMON, which is a name or a URL.

    With no REQUEST, ask about each that is waiting or, in a pipe, print them as JSON. With no
    DAEMON, do that for all of yours. A URL needs PILLION_APPROVER_TOKEN.
    """
    from pillion.presentation.redaction import redact

    if daemon and request_id:
        _resolve(daemon, request_id, "denied" if deny else "granted", comment)
        return
    if deny:
        raise UsageError("--deny needs a daemon and a request. `pillion approve` lists them.")
    requests = _pending(daemon) if daemon else _all_pending()
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        listed = [
            {"daemon": each.daemon, **each.about, "input": redact(each.about["input"], each.schema)}
            for each in requests
        ]
        click.echo(json.dumps(listed))
        return
    for request in requests:
        click.echo(printable(str(request)))
        choices = click.Choice(["yes", "no", "skip", "y", "n", "s"], case_sensitive=False)
        answer = click.prompt("Allow it? (yes, no, skip)", "skip", type=choices, show_choices=False)
        if not answer.startswith("s"):
            decision: Decision = "granted" if answer.startswith("y") else "denied"
            _resolve(request.daemon, request.about["requestId"], decision, comment)
    if not requests:
        options.show("Nothing is waiting for approval.")


def _all_pending() -> list[Request]:
    from pillion.operations.remote import running

    requests = []
    for handle in running():
        try:
            requests += _pending(handle.name)
        except UsageError as error:
            say(f"pillion: {error}")
    return requests


def _pending(daemon: str) -> list[Request]:
    from pillion.operations.approvals import PENDING, RESOLVE_PERMISSION
    from pillion.operations.remote import descriptors

    async def ask(client: Client) -> list[Request]:
        known = descriptors(await client.manifest())
        if (PENDING, 1) not in known:
            raise UsageError(f"{daemon} does not list its requests. Name the request too.")
        requests = []
        listed = await client.invoke(PENDING, permissions=[RESOLVE_PERMISSION])
        for about in listed if isinstance(listed, list) else ():
            match about:
                case {
                    "requestId": str(),
                    "operationName": str(name),
                    "operationVersion": int(version),
                    "input": _,
                }:
                    found = known.get((name, version))
                    schema = found.schemas.input_schema if found else None
                    requests.append(Request(daemon, about, schema))
        return requests

    return _as_approver(daemon, ask)


def _resolve(daemon: str, request_id: str, decision: Decision, comment: str | None) -> None:
    user = None
    with contextlib.suppress(OSError, KeyError):  # a container's user may have no name
        user = getpass.getuser()
    _as_approver(
        daemon,
        lambda client: client.resolve(request_id, decision, decided_by=user, comment=comment),
    )
    options.show(f"{decision.capitalize()}.")


def _as_approver(daemon: str, work: Callable[[Client], Awaitable[T]]) -> T:
    token = os.environ.get("PILLION_APPROVER_TOKEN") if "://" in daemon else None
    if "://" in daemon and not token:
        raise UsageError("Set PILLION_APPROVER_TOKEN to that daemon's approver token.")
    return with_daemon(daemon, lambda client: work(client.approver()), token)
