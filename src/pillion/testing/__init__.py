"""Test extensions and agents offline: a scripted model, a host in this process, and real Pi."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pillion.lazy import on_first_use

if TYPE_CHECKING:
    from pillion.testing.driver import Dialog, Driver, Run
    from pillion.testing.host import Host
    from pillion.testing.mcp import Mcp
    from pillion.testing.model import scripted
    from pillion.testing.native import Native
    from pillion.testing.pi import Pi
    from pillion.testing.scratch import PiSetup
    from pillion.testing.script import Call, Reply, call
    from pillion.testing.server import ModelServer

__all__ = [
    "Call",
    "Dialog",
    "Driver",
    "Host",
    "Mcp",
    "ModelServer",
    "Native",
    "Pi",
    "PiSetup",
    "Reply",
    "Run",
    "call",
    "scripted",
]

# Names load on first use: every pytest run imports this package for its plug-in.
_MODULES = {
    "Call": "script",
    "Dialog": "driver",
    "Driver": "driver",
    "Host": "host",
    "Mcp": "mcp",
    "ModelServer": "server",
    "Native": "native",
    "Pi": "pi",
    "PiSetup": "scratch",
    "Reply": "script",
    "Run": "driver",
    "call": "script",
    "scripted": "model",
}

if not TYPE_CHECKING:
    __getattr__, __dir__ = on_first_use(__name__, _MODULES)
