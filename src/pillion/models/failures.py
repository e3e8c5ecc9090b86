"""Why a request failed: the wording, and what can be read back from it.

A reply is judged by its `error_message` alone, so one that Pi stored is judged the same way.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from pillion.messages import AssistantMessage
from pillion.operations.values import well_formed

MAX_DETAIL = 1000

_STATUS = r"(?:HTTP |[\w -]+ API error \()?(\d{3})\b"
_OVERFLOW = (
    r"context[_ ](?:length|window|size)[_ ]exceed"
    r"|(?:exceeds?|longer than|greater than|too large for)\b.{0,40}\bcontext"
    r"|maximum (?:context|prompt|allowed input) length"
    r"|(?:prompt|input) (?:is )?too long|prompt exceeds max length"
    r"|input token count.{0,40}exceeds|exceeded model token limit|too many tokens"
    r"|reduce the length of the messages|range of input length|request_too_large"
    r"|token limit exceeded|token count.{0,40}exceeds the limit|decoded body exceeds"
    r"|but the configured context size|maximum model length|`max_new_tokens` must be <="
)
_THROTTLED = r"rate.?limit|too many requests|throttl"
_QUOTA = r"insufficient_quota|(?<!/)billing|credit balance|out of budget|usage.?limit"
_TRANSIENT = (
    rf"{_THROTTLED}|overloaded|at capacity|unavailable|server.?error|internal.?error|api_error"
    r"|provider returned (?:an )?error|resource.?exhausted|insufficient_system_resource"
    r"|(?:connection|network).?(?:error|refused|reset|lost|closed)|fetch failed|socket hang up"
    r"|server.?busy|high demand|slow_down|upstream.{0,20}(?:error|failed)|schema_enforcement_failed"
    r"|ECONN|timed? ?out|stream ended|\b(?:429|50[0234]|52[0459])\b"
)
# Failures on our side. They may quote anything, and asking again does not help.
LOCAL = "The request was not completed"


class ProviderError(Exception):
    """A failed attempt. `summary` is our own wording; `detail` came from outside."""

    def __init__(
        self, summary: str, detail: str = "", *, hint: str = "", retry_after: float | None = None
    ) -> None:
        super().__init__(summary)
        self.summary = summary
        self.detail = detail
        self.hint = hint
        self.retry_after = retry_after

    def wording(self, secrets: Iterable[str]) -> str:
        """One bounded line, free of keys and of anything that a terminal would obey."""
        detail = re.sub(r"(?<=://)[^/\s]*@", "", self.detail)
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            detail = _without(secret, detail)
        if len(detail) > MAX_DETAIL:
            detail = detail[:MAX_DETAIL] + "…"
        detail = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", well_formed(detail)).strip()
        line = f"{self.summary}: {detail}" if detail else self.summary
        return f"{line.removesuffix('.')}. {self.hint}".rstrip()


def _without(secret: str, text: str) -> str:
    escaped = json.dumps(secret)[1:-1]
    forms = {secret, escaped, escaped.replace("/", "\\/")}
    if secret.isascii():
        forms |= {quote(secret), quote_plus(secret)}
    pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    # A stand-in key such as "x" must not eat the letters of other words.
    return re.sub(pattern if len(secret) >= 8 else rf"\b(?:{pattern})\b", "[redacted]", text)


def cut_short() -> ProviderError:
    return ProviderError("The stream ended before the reply was complete")


def reported(error: Any) -> ProviderError:
    """An error that arrived inside a successful response."""
    return ProviderError("The provider reported an error", explain(error))


def explain(error: Any) -> str:
    """The message in any provider's error object, with its codes."""
    if isinstance(error, list) and error:
        error = error[0]
    if not isinstance(error, dict):
        return str(error)
    inner = error.get("error") or error.get("Error")  # AWS uses capitals.
    message = error.get("message") or error.get("Message") or error.get("detail")
    if inner and not (message and isinstance(inner, str)):
        return explain(inner)
    message = message or json.dumps(error)
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
        message = f"{message}: {metadata['raw']}"  # OpenRouter keeps the upstream's words here.
    names = ("error", "type", "code", "Code", "status")
    codes = dict.fromkeys(str(error[name]) for name in names if error.get(name))
    return f"{message} ({', '.join(codes)})" if codes else str(message)


def explain_body(body: bytes) -> str:
    """The message in a response that is JSON, a web page or plain text."""
    text = body.decode("utf-8-sig", "replace").strip()
    if text.startswith("<"):
        import html

        title = re.search(r"(?i)<(?:title|h1)[^<>]*>([^<]+)", text)
        return f'a web page, "{html.unescape(title[1]).strip()}"' if title else "a web page"
    try:
        return explain(json.loads(text))
    except (ValueError, RecursionError):
        return text


def is_overflow(message: AssistantMessage, context_window: int | None = None) -> bool:
    """Whether the transcript was too long for the model, so that compacting it may help.

    Some servers cut a long prompt and say nothing. Give `context_window` to catch those too.
    """
    if message.stop_reason == "error":
        return _overflowed(message.error_message or "")
    prompt = message.usage.input + message.usage.cache_read + message.usage.cache_write
    if not context_window:
        return False
    if message.stop_reason == "length" and not message.usage.output:
        return prompt >= context_window * 0.99
    return prompt > context_window


def is_transient(message: AssistantMessage) -> bool:
    """Whether the same request may succeed later: a rate limit, an outage, a broken connection."""
    return message.stop_reason == "error" and worth_retrying(message.error_message or "")


def worth_retrying(text: str) -> bool:
    if text.startswith(LOCAL) or _says(_QUOTA, text) or _overflowed(text):
        return False
    if status := _status(text):
        return status in (408, 409, 429) or (status >= 500 and status != 501)
    return _says(_TRANSIENT, text)


def _overflowed(text: str) -> bool:
    if text.startswith(LOCAL) or _status(text) == 429 or _says(_THROTTLED, text):
        return False
    return _status(text) == 413 or _says(_OVERFLOW, text)


def _status(text: str) -> int | None:
    found = re.match(_STATUS, text)
    return int(found[1]) if found else None


def _says(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None
