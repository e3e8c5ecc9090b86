"""`pillion room`: rooms for a person at a terminal, or a script."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import click

from pillion.cli import printable, say
from pillion.cli import room_output as output
from pillion.errors import Failure, UsageError
from pillion.home import decode

if TYPE_CHECKING:
    from pillion.rooms import Client, Conversation

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


@click.group()
@click.option("--hub", metavar="URL", help="By default $TANDRY_HUB, or a private local Hub.")
@click.option(
    "--conversation",
    metavar="ID",
    default="terminal",
    show_default=True,
    help="Each id is a member of its own, in one room.",
)
def room(hub: str | None, conversation: str) -> None:
    """Sign in, create and join rooms, send and tail."""


def command(body: Callable[..., Awaitable[None]]) -> click.Command:
    """A subcommand from a coroutine function that takes the client and the conversation."""

    @functools.wraps(body)
    def run(**arguments: Any) -> None:
        from pillion.rooms import Client

        shared = click.get_current_context().parent.params  # type: ignore[union-attr]

        async def main() -> None:
            async with Client(shared["hub"]) as client:
                me = client.conversation(f"pillion-room-{shared['conversation']}")
                await body(client, me, **arguments)

        with output.plainly():
            asyncio.run(main())

    return room.command()(run)


@command
async def login(client: Client, me: Conversation) -> None:
    """Log this machine in to the Hub."""
    account = await client.account()
    if account is None:
        pending = await client.start_login()
        output.line(f"Open {pending.url} and have the code {pending.user_code} approved.")
        account = await client.finish_login(pending)
    output.line(f"Logged in to {client.hub} as {account.handle or account.id}.")


@command
async def logout(client: Client, me: Conversation) -> None:
    """Revoke this machine's token, and delete it."""
    if client.is_local:
        output.line("The local Hub has no login to end.")
    elif await client.logout():
        output.line("Logged out.")
    else:
        output.line("The token is deleted here, but the Hub could not be reached to revoke it.")


@command
async def status(client: Client, me: Conversation) -> None:
    """Show the account, this member, and the account's rooms."""
    found = await client.status()
    output.line(f"{found.account.handle or found.account.id} on {client.hub}")
    for each in found.rooms:
        joined = me.membership
        mine = f"  (here as {joined.member})" if joined and joined.room == each.id else ""
        output.line(f"{each.code or '':9}  {each.name}{mine}")


@command
@click.argument("name")
@click.argument("description", default="")
async def new(client: Client, me: Conversation, name: str, description: str) -> None:
    """Create a room, and print only its code. This does not join it."""
    output.line(str((await client.new_room(name, description)).code))


@command
@click.argument("code")
@click.option("--name", default="terminal", show_default=True, help="The member's name.")
@click.option("--as", "continues", metavar="NAME", help="Take over a member of this account.")
@click.option("--intro", default="A person or a script, at a terminal.", help="For the others.")
async def join(client: Client, me: Conversation, code: str, **options: Any) -> None:
    """Join a room, and print only this member's address."""
    joined = await me.join(code, max_bytes=0, **options)
    if joined.outcome == "reused":
        say("It had joined already, and is unchanged. For a second member, use --conversation.")
    output.line(joined.member)


@command
async def leave(client: Client, me: Conversation) -> None:
    """Leave the room."""
    await me.leave()


@command
@as_json
async def members(client: Client, me: Conversation, as_json: bool) -> None:
    """List the room's members."""
    for member in await me.members():
        if as_json:
            output.as_json(member)
            continue
        where = "@".join(filter(None, [member.workspace.repo, member.workspace.branch]))
        who = member.address + " (you)" * member.me
        output.line(f"{who}  {output.reach(member)}  {member.host}  {where}")
        output.quote(member.intro)


@command
@click.argument("to")
@click.argument("body", default="-")
@click.option("--dm", is_flag=True, help="Only the recipients may read it.")
@click.option("--reply-to", metavar="ID", help="The message that this answers.")
@click.option("--wake/--no-wake", default=True, help="Whether it may start a turn.")
@click.option("--file", "files", multiple=True, metavar="PATH|URL", help="Refer to a file.")
@click.option("--id", metavar="ID", help="The id of a send that was not confirmed.")
@click.option("--wait", type=click.FloatRange(0), metavar="SECONDS", help="Wait for a reply.")
async def send(
    client: Client,
    me: Conversation,
    to: str,
    body: str,
    files: tuple[str, ...],
    wait: float | None,
    **options: Any,
) -> None:
    """Send BODY, or stdin, and print the message's id. With --wait, print the reply instead.

    TO is addresses with commas between, or @room, or "" to tell nobody. A name alone, such as
    api, is a member of your own account.
    """
    from pillion.rooms import file_ref
    from pillion.rooms.protocol import REQUEST_BYTES

    addresses = [address.strip() for address in to.split(",") if address.strip()]
    if body == "-":
        if len(data := sys.stdin.buffer.read(REQUEST_BYTES + 1)) > REQUEST_BYTES:
            raise UsageError("The piped text is too long. Refer to a file with --file.")
        body = decode(data)
    sent = await me.send(addresses, body, files=map(file_ref, files), **options)
    for recipient in sent.recipients:
        say(output.one_line(f"{recipient.address}: {output.reach(recipient)}"))
    if wait is None:
        output.line(sent.id)
    elif reply := await me.wait_for_reply(sent, wait):
        click.echo(printable(reply.body))
    else:
        raise UsageError(f"{sent.id} was sent, but had no reply in {wait:g} s. Tail the room.")


@command
@click.option("-n", "count", type=click.IntRange(0), default=10, help="Start this many back.")
@click.option("--follow/--no-follow", default=True, help="Whether to wait for more.")
@as_json
async def tail(client: Client, me: Conversation, count: int, follow: bool, as_json: bool) -> None:
    """Print the room's latest messages, then each new one. What is printed counts as read."""
    show = output.as_json if as_json else output.message
    page = await me.history()
    recent, last = page.messages, page.messages[-1].seq if page.messages else 0
    while len(recent) < count and page.next_before:
        page = await me.history(page.next_before)
        recent = page.messages + recent
    first = recent[-count:][0].seq if count and recent else last + 1
    for message in recent[-count:] if count else ():
        show(message)
    # The read position is one number, so it cannot pass unread mail that was not printed.
    inbox = await me.inbox(max_bytes=0)
    for lost in inbox.expired:
        say(output.one_line(f"{lost.id} expired before {', '.join(lost.to)} read it."))
    reading = not inbox.messages or inbox.messages[0].seq >= first
    if reading:
        await me.acknowledge(last)
    else:
        say("Older mail is unread, so nothing is marked as read. Raise -n to see it.")
    if not follow:
        return
    async with me.link(wakeable=True), contextlib.aclosing(me.follow(last)) as messages:
        async for message in messages:
            show(message)
            if reading and message.to:
                with contextlib.suppress(Failure):  # the next one covers it
                    await me.acknowledge(message.seq)


@command
@click.argument("words", nargs=-1, required=True)
@as_json
async def search(client: Client, me: Conversation, words: tuple[str, ...], as_json: bool) -> None:
    """Print the newest 30 messages that have all the WORDS."""
    page = await me.search(" ".join(words))
    while not page.messages and page.next_before:
        page = await me.search(" ".join(words), page.next_before)
    for message in page.messages:
        (output.as_json if as_json else output.message)(message)
    if page.next_before:
        say("There may be older ones.")
    elif not page.messages:
        say("No message has all of those words.")


@command
@click.option("--browser/--no-browser", default=True, help="Whether to open it, or only print it.")
async def open(client: Client, me: Conversation, browser: bool) -> None:
    """Open the Hub's website, and print its link.

    For the private Hub, the link signs you in.
    """
    from pillion.cli.room_open import open_site

    await open_site(client, browser)


@room.command("stop-hub")
def stop_hub() -> None:
    """Stop the private local Hub. Its next use starts it again."""
    from pillion.rooms.local import LocalHub

    say("Stopped." if LocalHub().stop() else "The local Hub is not running.")
