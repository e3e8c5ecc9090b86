"""Keeping the answer to a DM private, whichever client sends it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from pillion.rooms.protocol import EVERYONE, Message, Page, failure

LATELY_PAGES = 10

Pages = Callable[[int | None], Awaitable[Page]]
"""Gives the sender's correspondence before a `seq`."""


async def goes_as_dm(
    me: str,
    addresses: list[str],
    dm: bool | None,
    reply_to: str | None,
    *,
    pages: Pages,
    message: Callable[[str], Awaitable[Message]],
) -> bool:
    """What to send as `dm`. It raises if the room could read what is meant to be private."""
    if reply_to and (dm or addresses == [EVERYONE]):
        _check_reply(await message(reply_to), addresses, bool(dm))
    if dm is None and not reply_to:
        return await _in_confidence(pages, me, addresses)
    return bool(dm)


async def _in_confidence(pages: Pages, me: str, addresses: list[str]) -> bool:
    """Whether a message to these members may be the answer to a DM."""
    if not addresses or addresses == [EVERYONE]:
        return False
    named, before = set(addresses), None
    for _ in range(LATELY_PAGES):
        page = await pages(before)
        theirs = [each for each in page.messages if named & {each.sender, *each.to}]
        kinds = {(each.sender == me, each.visibility) for each in theirs}
        if (False, "dm") in kinds:
            return True
        # Once it has written to them in public, an older DM is not what it answers.
        if (True, "room") in kinds or (before := page.next_before) is None:
            break
    return False


def _check_reply(original: Message, addresses: list[str], dm: bool) -> None:
    if original.visibility == "dm" and addresses == [EVERYONE]:
        raise failure(
            "invalid_input",
            "A reply to a DM is private, so it cannot go to the whole room. Nothing was sent.",
            recovery="Name nobody, to answer those in the DM, or send it as a new message.",
        )
    if original.visibility != "dm" and dm:
        raise failure(
            "invalid_input",
            "A reply to a room message is public, so it cannot be a DM. Nothing was sent.",
            recovery="Send the DM without replying to that message, or reply in public.",
        )
