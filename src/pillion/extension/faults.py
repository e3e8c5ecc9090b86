"""Exceptions as bounded text without secrets: for the model, the owner and the log."""

from __future__ import annotations

import json
import logging
import os
import time
import traceback
from collections.abc import Collection
from pathlib import Path

from pillion.errors import Failure, PillionError
from pillion.presentation.redaction import environment_secrets, scrub_error
from pillion.presentation.text import clean, clip

MAX_MESSAGE_BYTES = 2000

log = logging.getLogger("pillion")
diagnostics = logging.getLogger("pillion.diagnostics")

concealed: set[str] = set()
"""Values that extensions have declared secret, for as long as this process lives."""


_scanned: tuple[object, set[str]] = (None, set())


def keys_in_environment() -> set[str]:
    """The credentials in environment variables that could not be in a result by chance."""
    global _scanned
    # Each call asks, so the variables are compared as they are held, which costs next to nothing.
    variables = getattr(os.environ, "_data", os.environ)
    if variables != _scanned[0]:
        _scanned = dict(variables), set(filter(_is_distinctive, environment_secrets()))
    return _scanned[1]


def _is_distinctive(value: str) -> bool:
    wordy = " " in value and len(value) < 64
    return len(value) >= 16 and not wordy and not os.path.exists(value)  # noqa: PTH110 (never raises)


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    log.propagate = False


def _harmless(text: str, known: Collection[str]) -> str:
    return clean(scrub_error(text, {*known, *concealed, *environment_secrets()}))


def describe(error: BaseException, known: Collection[str] = ()) -> str:
    """The exception's type and message. It raises if the exception's own `__str__` does."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, BaseExceptionGroup):
        text = "; ".join(describe(each, known) for each in error.exceptions[:10])
    elif isinstance(error, PillionError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return clip(_harmless(text, known), MAX_MESSAGE_BYTES)


def summarize(error: BaseException, known: Collection[str] = ()) -> str:
    """Like `describe`, but it never raises."""
    try:
        return describe(error, known)
    except Exception:
        return type(error).__name__


def log_traceback(message: str, error: BaseException, known: Collection[str] = ()) -> None:
    text = "".join(traceback.format_exception(error)).rstrip()
    log.error("%s\n%s", message, _harmless(text, known))


def classification_failed(original: BaseException, internal: Exception) -> Failure:
    """The last resort, when describing a failure has itself failed. It never raises."""
    record = {
        "ts": round(time.time() * 1000),
        "originalErrorKind": type(original).__name__,  # never its message, which is unchecked
        "internalFailureKind": type(internal).__name__,
        "internalFailureMessage": summarize(internal),
    }
    diagnostics.warning("%s", json.dumps(record), extra={"diagnostic": record})
    if os.environ.get("VEHICLE_CLIENT_DIAG") == "1":
        named = os.environ.get("VEHICLE_CLIENT_DIAG_PATH") or "~/.cache/vehicle/client-diag.log"
        try:
            path = Path(named).expanduser()
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
        except (OSError, RuntimeError) as error:
            log.warning("Cannot write diagnostics: %s", error)
    message = f"The call failed with {type(original).__name__}, which could not be described."
    return Failure("vehicle-client-classification-failed", message, category="unavailable")
