"""Keeping the answer to a DM private, whichever client sends it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from pillion.rooms.protocol import EVERYONE, Message, Page, failure

LATELY_PAGES = 10


async def in_confidence(
    pages: Callable[[int | None], Awaitable[Page]], me: str, addresses: list[str]
) -> bool:
    """Whether a message to these members may be the answer to a DM.

    Args:
        pages: Gives the correspondence of the member `me`, before a `seq`.
    """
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


def check_reply(original: Message, addresses: list[str], dm: bool) -> None:
    """Refuse a reply that the whole room could read although it is meant to be private."""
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
