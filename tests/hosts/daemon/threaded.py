"""A daemon on a thread of the test's own process, found by name as any other is."""

import asyncio
import contextlib

from anyio.from_thread import start_blocking_portal

from pillion.extension.loader import load
from pillion.hosts.daemon.daemon import Daemon
from pillion.hosts.daemon.instance import Instance
from pillion.hosts.daemon.serving import Settings, listening


@contextlib.contextmanager
def serving(path, **settings):
    """Gives its URL."""
    daemon = Daemon(load(str(path)))
    instance = Instance(daemon.extension.name, str(path))

    @contextlib.asynccontextmanager
    async def life():
        async with listening(daemon, instance, Settings(**settings)) as handle:
            instance.announce(handle)
            yield handle["url"]
            await daemon.drain(0, asyncio.Event())

    with (
        instance.locked(),
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(life()) as url,
    ):
        yield url
