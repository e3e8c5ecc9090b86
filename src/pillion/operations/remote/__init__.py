"""Operations on a daemon, ours or Vehicle's. This imports aiohttp, so import it only when needed.

async with connect("billing") as billing:
    invoice = await billing.invoke("invoice", {"number": 7})
"""

from pillion.operations.remote.client import RemoteClient, connect, discover
from pillion.operations.remote.handles import daemon_name, running
from pillion.operations.remote.manifest import descriptors

__all__ = ["RemoteClient", "connect", "daemon_name", "descriptors", "discover", "running"]
