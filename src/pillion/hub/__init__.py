"""The Hub: a server for Tandry protocol 1 that stores rooms and their mail."""

from typing import TYPE_CHECKING

from pillion.lazy import on_first_use

if TYPE_CHECKING:
    from pillion.hub.server import Hub, serve
    from pillion.hub.settings import Settings

__all__ = ["Hub", "Settings", "serve"]
__getattr__, __dir__ = on_first_use(
    __name__, {"Hub": "server", "serve": "server", "Settings": "settings"}
)
