"""The page on which a person lets an app into their rooms. It is OAuth's authorization endpoint."""

from __future__ import annotations

from aiohttp import web

from pillion.hub.connector.routing import endpoints
from pillion.hub.web.routing import Routes
from pillion.hub.web.visit import Visit

routes = Routes()


@routes.get("/connect")
@routes.post("/connect")
async def connect(visit: Visit) -> web.Response:
    """The request stays in the query and is checked both times, so nothing waits in the store."""
    oauth = await endpoints(visit)
    back = await oauth.authorize()
    if not oauth.provider.asked:
        # Anyone can register an address, so only a person's click leads to one.
        page = await visit.page("connect.html", name=None, back=back)
        page.set_status(400)
        return page
    if visit.request.method == "POST":
        return await visit.leave(await oauth.provider.answer(visit.form["answer"] == "approve"))
    client, asked = oauth.provider.asked
    return await visit.page(
        "connect.html",
        name=client.client_name,
        destination=asked.redirect_uri,
        query=visit.request.rel_url.raw_query_string,
    )
