"""Conversations on disk, in Pi's version 3 format."""

from pillion.sessions.compaction import transcript
from pillion.sessions.folder import Listing, find, folder_for, listings
from pillion.sessions.session import Session

__all__ = ["Listing", "Session", "find", "folder_for", "listings", "transcript"]
