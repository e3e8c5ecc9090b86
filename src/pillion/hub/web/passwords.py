"""Hashing and checking passwords, off the event loop."""

from __future__ import annotations

import asyncio
import unicodedata
from concurrent.futures import ThreadPoolExecutor

from pillion.rooms.protocol import failure

SHORTEST, LONGEST = 12, 1024

# Each hash takes 64 MiB, so a crowd at the sign-in page waits its turn.
_threads = ThreadPoolExecutor(2, "hub-password")


async def hashed(password: str) -> str:
    if not SHORTEST <= len(password) <= LONGEST:
        raise failure("invalid_input", f"A password needs {SHORTEST} to {LONGEST:,} characters.")
    return await asyncio.wrap_future(_threads.submit(_hash, password))


async def is_right(password: str, stored: str | None) -> bool:
    return await asyncio.wrap_future(_threads.submit(_verify, password, stored))


def _hash(password: str) -> str:
    from argon2 import PasswordHasher

    return PasswordHasher().hash(_plain(password))


def _verify(password: str, stored: str | None) -> bool:
    from argon2 import PasswordHasher
    from argon2.exceptions import VerificationError

    if stored is None:
        _hash(password)  # so that the time taken does not tell which handles exist
        return False
    try:
        return PasswordHasher().verify(stored, _plain(password))
    except VerificationError:
        return False


def _plain(password: str) -> str:
    """Keyboards differ in how they spell an accented letter."""
    return unicodedata.normalize("NFKC", password)
