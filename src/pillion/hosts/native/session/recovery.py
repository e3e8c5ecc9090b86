"""Retries and summaries: how a conversation gets past a failed request or a full context."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Literal

from pillion import models
from pillion.abort import Signal
from pillion.errors import UsageError
from pillion.events import Json, SessionBeforeCompactEvent, SessionCompactEvent
from pillion.extension.bridge import unless_aborted
from pillion.hosts.native.model_choice import window_of
from pillion.hosts.native.session.state import SessionState
from pillion.messages import AssistantMessage, Message
from pillion.models.protocol import Request
from pillion.sessions import compaction, usage
from pillion.sessions.context import Item

MAX_DELAY_MS = 60_000

Reason = Literal["manual", "threshold", "overflow"]


class Cancelled(UsageError):
    """A person or an extension called it off."""


class Recovery:
    def __init__(self, state: SessionState) -> None:
        self._state = state
        self.compacting = False
        self.waiting = Signal()
        """Aborting it gives up the retry that is being waited for."""
        self._attempt = 0
        self._overflowed = False

    def prompted(self) -> None:
        self._overflowed = False

    def replied(self, reply: AssistantMessage) -> None:
        if reply.stop_reason not in ("error", "aborted"):
            self._overflowed &= reply.stop_reason == "length"
            self.end_retries(None)

    def will_retry(self, reply: AssistantMessage) -> bool:
        retry = self._state.settings.retry
        allowed = retry.enabled and self._attempt < retry.max_retries
        return reply.stop_reason == "error" and allowed and models.is_transient(reply)

    def end_retries(self, error: str | None) -> None:
        attempt, self._attempt = self._attempt, 0
        if attempt:
            self._state.report(
                "auto_retry_end", success=not error, attempt=attempt, finalError=error
            )

    async def after_run(self, reply: AssistantMessage, signal: Signal) -> bool:
        """Whether to ask the model again."""
        state = self._state
        if self.will_retry(reply):
            return await self._wait_to_retry(reply, signal)
        self.end_retries(reply.error_message)
        if not state.settings.compaction.enabled:
            return False
        failed = reply.stop_reason in ("error", "length")
        if not failed or not models.is_overflow(reply, window_of(state.model)):
            await self.compact_if_due(signal)
            return False
        if self._overflowed:
            problem = "The context is still too long after a compaction. Use a larger model."
            self._report_end("overflow", errorMessage=problem)
            return False
        self._overflowed = True
        self._hide_last_reply()
        return await self._try_to_compact("overflow", signal)

    async def _wait_to_retry(self, reply: AssistantMessage, signal: Signal) -> bool:
        self._attempt += 1
        delay = self._delay(self._attempt)
        self.waiting = Signal()
        self._state.report(
            "auto_retry_start",
            attempt=self._attempt,
            maxAttempts=self._state.settings.retry.max_retries,
            delayMs=delay,
            errorMessage=reply.error_message,
        )
        self._hide_last_reply()
        unsubscribe = signal.subscribe(self.waiting.abort)
        waited = await unless_aborted(asyncio.sleep(delay / 1000, True), self.waiting, False)
        unsubscribe()
        if not waited:
            self.end_retries("Retry cancelled")
        return waited

    def _delay(self, attempt: int) -> int:
        return min(self._state.settings.retry.base_delay_ms << min(attempt - 1, 20), MAX_DELAY_MS)

    def _hide_last_reply(self) -> None:
        """It stays in the file, but neither it nor its calls' results are in the context."""
        items = list(self._state.session.context())
        last = max((i for i, item in enumerate(items) if item.role == "assistant"), default=None)
        for item in items[last:] if last is not None else ():
            if item.role in ("assistant", "toolResult"):
                self._state.store_aloud("context_edit", targetId=item.entry["id"], replacement=None)

    # Compaction

    async def compact_if_due(self, signal: Signal) -> None:
        state, settings = self._state, self._state.settings.compaction
        wanted = settings.enabled and window_of(state.model) and not signal.aborted
        if wanted and usage.context_tokens(state.session) > self._room():
            await self._try_to_compact("threshold", signal)

    def _room(self) -> int:
        """The tokens that a request may hold. The defaults would leave a small model none."""
        window = window_of(self._state.model) or 128_000
        reserve = self._state.settings.compaction.reserve_tokens
        return window - reserve if reserve < window else window * 3 // 4

    def _cut(self) -> compaction.Cut | None:
        keep = self._state.settings.compaction.keep_recent_tokens
        return compaction.find_cut(self._state.session, min(keep, self._room() // 2))

    async def _try_to_compact(self, reason: Reason, signal: Signal) -> bool:
        if self._cut():
            with contextlib.suppress(UsageError):  # `compaction_end` has told of it
                return bool(await self.compact(reason, signal))
        return False

    async def compact(self, reason: Reason, signal: Signal, focus: str | None = None) -> Json:
        self.compacting = True
        self._state.report("compaction_start", reason=reason)
        try:
            result = await self._compact(reason, signal, focus)
        except Cancelled:
            self._report_end(reason, aborted=True)
            raise
        except UsageError as error:
            self._report_end(reason, errorMessage=f"Compaction failed: {error}")
            raise
        finally:
            self.compacting = False
        self._report_end(reason, result=result, willRetry=reason == "overflow")
        return result

    def _report_end(self, reason: str, **outcome: object) -> None:
        self.compacting = False
        defaults = {"reason": reason, "aborted": False, "willRetry": False}
        self._state.report("compaction_end", **defaults | outcome)

    async def _compact(self, reason: Reason, signal: Signal, focus: str | None) -> Json:
        state, session = self._state, self._state.session
        state.answer_interrupted()
        if not (cut := self._cut()):
            raise UsageError("Nothing to compact: the whole conversation is recent.")
        event = SessionBeforeCompactEvent(cut.to_wire(), session.branch(), focus, reason)
        await state.emit(event, signal)
        if event.cancel or signal.aborted:
            raise Cancelled("Compaction cancelled.")
        if event.summary:
            summary = compaction.Summary(event.summary, from_extension=True)
        else:
            summary = await self.summarize(cut.older, signal, cut.previous, focus)
        entry = compaction.commit(session, summary, cut.first_kept_id)
        await state.emit(SessionCompactEvent(entry, summary.from_extension), signal)
        shown = ("summary", "firstKeptEntryId", "tokensBefore", "usage", "details")
        after = usage.estimated_tokens(session.context())
        return {key: entry[key] for key in shown if key in entry} | {"estimatedTokensAfter": after}

    async def summarize(
        self, items: Sequence[Item], signal: Signal, previous: Json, focus: str | None
    ) -> compaction.Summary:
        state = self._state
        model, retry = state.require_model(), state.settings.retry

        async def ask(messages: list[Message]) -> AssistantMessage:
            for attempt in range(retry.max_retries + 1 if retry.enabled else 1):
                if attempt:
                    await unless_aborted(asyncio.sleep(self._delay(attempt) / 1000), signal, None)
                request = Request(messages, thinking_level=state.thinking_level, signal=signal)
                async for delta in model.stream(request):
                    reply = delta.partial
                if signal.aborted:
                    raise Cancelled("The summary was stopped.")
                if not models.is_transient(reply):
                    break
            if reply.stop_reason != "stop" or not reply.text.strip():
                raise UsageError(reply.error_message or "The model gave no whole summary.")
            return reply

        return await compaction.summarize(items, ask, self._room(), previous, focus)
