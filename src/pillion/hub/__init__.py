"""The Hub: a server for Tandry protocol 1 that stores rooms and their mail."""

from pillion.hub.server import Hub, serve
from pillion.hub.settings import Settings

__all__ = ["Hub", "Settings", "serve"]
