"""A client for rooms, in which conversations message and wake each other. Start at `Client`."""

from pillion.rooms.client import Client
from pillion.rooms.conversation import Conversation
from pillion.rooms.link import Cleared, Connected, Dropped, Ended, Frame, Link, MailExpired
from pillion.rooms.membership import Membership
from pillion.rooms.protocol import (
    EVERYONE,
    Account,
    Expired,
    FileRef,
    Inbox,
    Joined,
    Login,
    Member,
    Message,
    Page,
    Recipient,
    Room,
    Sent,
    Status,
    Unread,
    Workspace,
    failure,
    slug,
)
from pillion.rooms.view import RoomView
from pillion.rooms.workspace import file_ref, workspace_of

__all__ = [
    "EVERYONE",
    "Account",
    "Cleared",
    "Client",
    "Connected",
    "Conversation",
    "Dropped",
    "Ended",
    "Expired",
    "FileRef",
    "Frame",
    "Inbox",
    "Joined",
    "Link",
    "Login",
    "MailExpired",
    "Member",
    "Membership",
    "Message",
    "Page",
    "Recipient",
    "Room",
    "RoomView",
    "Sent",
    "Status",
    "Unread",
    "Workspace",
    "failure",
    "file_ref",
    "slug",
    "workspace_of",
]
