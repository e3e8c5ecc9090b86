"""`pillion room open`: the Hub's website, in a browser."""

from __future__ import annotations

import html
import webbrowser

import aiohttp
import click

from pillion.errors import UsageError
from pillion.rooms import Client
from pillion.rooms.local import LocalHub


async def open_site(client: Client, browser: bool) -> None:
    local = LocalHub()
    url = await _sign_in_link(local) if client.is_local else client.hub
    click.echo(url)
    if not browser:
        return
    if client.is_local:
        # Any user of the machine can read a browser's command line, so the link goes by a file.
        page = local.directory / "open.html"
        page.touch(0o600)
        page.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(url)}">')
        url = page.absolute().as_uri()
    webbrowser.open(url)


async def _sign_in_link(local: LocalHub) -> str:
    url, token = await local.address()
    try:
        async with (
            aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout(15)) as session,
            session.post("/local-link", data={"token": token}, headers={"Origin": url}) as answer,
        ):
            answer.raise_for_status()
            return url + str((await answer.json())["path"])
    except (aiohttp.ClientError, TimeoutError):
        raise UsageError(
            "The local Hub gave no link. Run `pillion room stop-hub`, and try again."
        ) from None
