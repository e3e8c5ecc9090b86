"""The pytest plug-in. Every pytest run loads it, so it imports nothing until a fixture is used."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pillion.testing import Host, Mcp, Native, Pi


@pytest.fixture
def pillion_host() -> Iterator[Callable[..., Host]]:
    """Start extensions in this process, with the arguments of `pillion.testing.Host`."""
    from pillion.testing import Host

    with contextlib.ExitStack() as started:
        yield lambda *sources, **options: started.enter_context(Host(*sources, **options))


@pytest.fixture
def pillion_pi() -> Iterator[Callable[..., Pi]]:
    """Start extensions in real Pi, with the arguments of `pillion.testing.Pi`."""
    from pillion.testing import Pi

    with contextlib.ExitStack() as started:
        yield lambda *sources, **options: started.enter_context(Pi(*sources, **options))


@pytest.fixture
def pillion_run() -> Iterator[Callable[..., Native]]:
    """Start extensions in `pillion run`, with the arguments of `pillion.testing.Native`."""
    from pillion.testing import Native

    with contextlib.ExitStack() as started:
        yield lambda *sources, **options: started.enter_context(Native(*sources, **options))


@pytest.fixture
def pillion_mcp() -> Iterator[Callable[..., Mcp]]:
    """Start extensions behind the MCP server, with the arguments of `pillion.testing.Mcp`."""
    from pillion.testing import Mcp

    with contextlib.ExitStack() as started:
        yield lambda *sources, **options: started.enter_context(Mcp(*sources, **options))
