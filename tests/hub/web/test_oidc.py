"""Single sign-on, against a provider on loopback."""

import base64
import hashlib
import html
import re
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from joserfc import jwt
from joserfc.jwk import ECKey
from yarl import URL

from pillion.errors import UsageError


class Provider:
    def __init__(self):
        self.key = self.signing_key = ECKey.generate_key("P-256", {"kid": "one"})
        self.claims, self.asked = {"sub": "1"}, None
        self.app = web.Application()
        self.app.router.add_route("*", "/{name:.*}", self.handle)

    async def handle(self, request):
        if request.path == "/authorize":
            self.asked = asked = request.query
            raise web.HTTPFound(URL(asked["redirect_uri"]) % {"code": "c", "state": asked["state"]})
        if request.path == "/keys":
            return web.json_response({"keys": [self.key.as_dict(private=False)]})
        if request.path == "/token":
            return await self.token(request)
        paths = {
            "authorization_endpoint": "authorize",
            "token_endpoint": "token",
            "jwks_uri": "keys",
        }
        about = {"issuer": self.url, "id_token_signing_alg_values_supported": ["ES256"]}
        return web.json_response(about | {key: f"{self.url}/{path}" for key, path in paths.items()})

    async def token(self, request):
        proof = hashlib.sha256((await request.post())["code_verifier"].encode()).digest()
        assert base64.urlsafe_b64encode(proof).decode().rstrip("=") == self.asked["code_challenge"]
        assert base64.b64decode(request.headers["Authorization"].split()[1]) == b"hub:s3cret"
        now = int(time.time())
        usual = {"iss": self.url, "aud": "hub", "iat": now, "exp": now + 60}
        claims = usual | {"nonce": self.asked["nonce"]} | self.claims
        signed = jwt.encode({"alg": "ES256", "kid": "one"}, claims, self.signing_key)
        return web.json_response({"access_token": "a", "token_type": "Bearer", "id_token": signed})


@pytest.fixture
async def provider(stack):
    provider = Provider()
    provider.server = await stack.enter_async_context(TestServer(provider.app))
    provider.url = str(provider.server.make_url(""))
    return provider


@pytest.fixture
async def w(site, provider):
    return await site(oidc_issuer=provider.url, oidc_client_id="hub", oidc_client_secret="s3cret")


async def sign_on(visitor, finisher=None, **form):
    page = await visitor.post("/oidc/start", **form)
    url = html.unescape(re.search('url=(.*?)"', page.html)[1])
    async with visitor.session.get(url, allow_redirects=False) as answer:
        return await (finisher or visitor).request("GET", URL(answer.headers["Location"]).path_qs)


async def test_an_invited_person_signs_on_in_chromium_and_a_stranger_cannot(w, provider, browser):
    assert "No account here has that identity" in (await sign_on(w.visitor())).text
    page = await browser()
    await page.goto(await (await w.person("ada", admin=True)).invite())
    await page.get_by_label("Handle").fill("dan")
    await page.get_by_role("button", name="with no password").click()
    await page.wait_for_url("**/rooms")
    assert (await sign_on(dan := w.visitor(), next="/account")).to == "/account"
    assert "dan" in (await dan.get("/account")).text
    assert (await w.visitor().login("dan", "")).status == 403


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
async def test_an_identity_connects_to_one_account_and_ends_with_it(w):
    ada, bob = await w.person("ada", admin=True), await w.person("bob")
    assert (await w.visitor().post("/oidc/start", connect="yes")).to == "/login"
    assert (await sign_on(bob, connect="yes")).status == 303
    assert "another account" in (await sign_on(ada, connect="yes")).text
    assert (await sign_on(w.visitor())).to == "/rooms"
    await ada.post("/people/disable", handle="bob")
    assert "disabled" in (await sign_on(w.visitor())).text


async def test_an_answer_that_fails_any_check_signs_nobody_in(w, provider):
    await sign_on(await w.person("ada"), connect="yes")
    visitor = w.visitor()
    assert "another browser" in (await sign_on(w.visitor(), finisher=visitor)).text
    for fault in ({"nonce": "other"}, {"aud": "other"}, {"iss": "https://x.invalid"}, {"exp": 1}):
        provider.claims = {"sub": "1"} | fault
        assert "Single sign-on failed" in (await sign_on(visitor)).text
    provider.claims, provider.signing_key = {"sub": "1"}, ECKey.generate_key("P-256")
    assert "Single sign-on failed" in (await sign_on(visitor)).text
    assert not await visitor.is_signed_in()
    await provider.server.close()
    assert "Single sign-on failed" in (await visitor.post("/oidc/start")).text


async def test_half_a_configuration_is_refused_at_the_start(site):
    with pytest.raises(UsageError, match="PILLION_HUB_OIDC_CLIENT_ID"):
        await site(oidc_issuer="https://x.invalid")
