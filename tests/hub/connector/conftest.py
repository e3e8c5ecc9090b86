import base64
import hashlib
import html
import json
import re
import runpy
import secrets
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from yarl import URL

WEB = runpy.run_path(str(Path(__file__).parents[1] / "web" / "conftest.py"))
site, w, cheap_hashes = WEB["site"], WEB["w"], WEB["cheap_hashes"]

BACK = "http://127.0.0.1:1/back"


def destination(page):
    return html.unescape(re.search('content="0; url=([^"]*)"', page.html)[1])


class App:
    """An OAuth and MCP client that sends whatever a test says."""

    def __init__(self, session, url):
        self.session, self.url, self.verifier = session, url, secrets.token_urlsafe(48)
        self.id, self.tokens = None, {}

    async def request(self, path, method="POST", **options):
        async with self.session.request(method, self.url + path, **options) as response:
            text = await response.text()
        data = json.loads(text) if text.startswith("{") else {}
        return SimpleNamespace(status=response.status, headers=response.headers, json=data)

    async def register(self, **metadata):
        usual = {"client_name": "Chatty", "redirect_uris": [BACK]}
        answer = await self.request("/oauth/register", json=usual | metadata)
        self.id = answer.json.get("client_id")
        return answer

    def asks(self, **changes):
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest())
        query = {
            "client_id": self.id,
            "response_type": "code",
            "redirect_uri": BACK,
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
            "state": "a b&c",
        }
        return "/connect?" + urlencode({k: v for k, v in (query | changes).items() if v})

    async def answered(self, person, answer="approve"):
        return URL(destination(await person.post(self.asks(), answer=answer))).query

    async def exchange(self, **form):
        answer = await self.request("/oauth/token", data={"client_id": self.id} | form)
        if answer.status == 200:
            self.tokens = answer.json
        return answer.json.get("error")

    async def redeem(self, code, **changes):
        form = {"code": code, "code_verifier": self.verifier, "redirect_uri": BACK}
        return await self.exchange(grant_type="authorization_code", **form | changes)

    async def refresh(self, token=None):
        token = token or self.tokens["refresh_token"]
        return await self.exchange(grant_type="refresh_token", refresh_token=token)

    async def post(self, frame, token=None, **headers):
        headers = {
            "Authorization": f"Bearer {token or self.tokens['access_token']}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        } | headers
        body = frame if isinstance(frame, bytes) else json.dumps({"jsonrpc": "2.0", **frame})
        return await self.request("/mcp", data=body, headers=headers)

    async def works(self, token=None):
        status = (await self.post({"id": 1, "method": "ping"}, token)).status
        assert status in (200, 401)
        return status == 200

    async def __call__(self, tool, /, **arguments):
        params = {"name": tool, "arguments": arguments}
        result = (await self.post({"id": 1, "method": "tools/call", "params": params})).json
        [block], data = result["result"]["content"], result["result"]["structuredContent"]
        assert data["text"] == block["text"]
        assert ("error" in data) == result["result"]["isError"]
        return data

    async def join(self, room, **arguments):
        """A function that calls tools as the new chat."""
        joined = await self("join", room=room["code"], intro="A chat.", **arguments)

        def chat(tool, /, **arguments):
            return self(tool, conversation=chat.handle, **arguments)

        chat.handle, chat.address = joined["conversation"], joined["member"]
        return chat


@pytest.fixture
def leads_to():
    return destination


@pytest.fixture
def app(session):
    """`await app(w)` has registered. `await app(w, "ada")` has ada's grant too."""

    async def app(w, handle=None):
        app = App(session, w.hub.url)
        await app.register()
        if handle:
            app.person = await w.person(handle)
            assert await app.redeem((await app.answered(app.person))["code"]) is None
        return app

    return app
