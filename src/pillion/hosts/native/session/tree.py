"""Moving to another entry of the session."""

from __future__ import annotations

from pillion.abort import Signal
from pillion.events import SessionBeforeTreeEvent, SessionTreeEvent
from pillion.hosts.native.session.recovery import Recovery
from pillion.hosts.native.session.state import SessionState
from pillion.sessions.compaction import Summary
from pillion.sessions.context import items_of


async def move(
    state: SessionState, recovery: Recovery, target: str | None, summarize: bool, signal: Signal
) -> bool:
    session, old = state.session, state.session.leaf_id
    staying = {entry["id"] for entry in session.path_to(target)}
    left = [entry for entry in session.branch() if entry["id"] not in staying]
    event = SessionBeforeTreeEvent(
        {
            "targetId": target,
            "oldLeafId": old,
            "commonAncestorId": left[0].get("parentId") if left else old,
            "entriesToSummarize": left,
            "userWantsSummary": summarize,
        }
    )
    await state.emit(event, signal)
    if event.cancel:
        return False
    summary = None
    if summarize and event.summary:
        summary = Summary(event.summary, from_extension=True)
    elif summarize and (items := [item for entry in left for item in items_of(entry)]):
        summary = await recovery.summarize(items, signal, {}, None)
    state.move(target)
    entry = None
    if summary:
        entry = state.store("branch_summary", fromId=old or "root", **summary.fields())
    state.front.opened("tree")
    await state.emit(SessionTreeEvent(session.leaf_id, old, entry), signal)
    return True
