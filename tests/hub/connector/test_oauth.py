import asyncio
import sys

import pytest

from pillion.hub import accounts, throttle
from pillion.hub.connector import grants, provider

sqlite = pytest.mark.parametrize("backend", ["sqlite"])


async def test_a_code_needs_its_verifier_redirect_and_client_and_works_once(w, app):
    mine, other = await app(w), await app(w)
    answer = await mine.answered(await w.person("ada"))
    code, other.verifier = answer["code"], mine.verifier
    assert answer["state"] == "a b&c"
    assert await mine.redeem(code, code_verifier="x" * 43) == "invalid_grant"
    assert await mine.redeem(code, redirect_uri="http://127.0.0.1:1/x") == "invalid_request"
    assert await mine.redeem(code, client_id="\0") == "invalid_client"
    assert await other.redeem(code) == "invalid_grant"
    assert not await mine.works(code)
    assert await mine.redeem(code) is None and await mine.works()
    assert await mine.redeem(code) == "invalid_grant"
    assert not await mine.works()


async def test_refresh_tokens_rotate_and_reuse_ends_the_grant(w, app):
    ada = await app(w, "ada")
    first = ada.tokens
    assert first["expires_in"] == 900
    await w.sql("UPDATE oauth_secrets SET expires_at = expires_at - 900000")
    assert not await ada.works() and not await ada.works(first["refresh_token"])
    assert await ada.refresh(first["access_token"]) == "invalid_grant"
    assert await ada.refresh() is None and await ada.works()
    stored = str([chunk async for chunk in w.hub.store.dump()])
    assert "Chatty" in stored and "pha_" not in stored and "phr_" not in stored
    assert await ada.refresh(first["refresh_token"]) == "invalid_grant"
    assert not await ada.works() and await ada.refresh() == "invalid_grant"


@pytest.mark.parametrize("backend", ["postgres"])
async def test_any_node_serves_any_step_and_only_one_redeems_a_code(site, node, app):
    public = "https://hub.example/rooms"
    w, second = await site(url=public), await node(url=public)
    ada, twin = await app(w, "ada"), await app(w)
    ada.url = second.url
    assert await ada.refresh() is None and await ada.works()
    found = await ada.request("/.well-known/oauth-protected-resource/rooms/mcp", "GET")
    assert found.json["resource"] == f"{public}/mcp"
    found = await ada.request("/.well-known/oauth-authorization-server/rooms", "GET")
    assert found.json["issuer"] == public
    ada.id, ada.verifier = twin.id, twin.verifier
    code = (await twin.answered(ada.person))["code"]
    assert set(await asyncio.gather(ada.redeem(code), twin.redeem(code))) == {None, "invalid_grant"}


@sqlite
@pytest.mark.parametrize("way", ["the website", "the client", "disabling"])
async def test_a_grant_is_a_device_and_ends_with_it(w, app, way):
    ada = await app(w, "ada")
    device = (await w.ada("devices"))["devices"][0]
    assert device["label"] == "Connector for Chatty at 127.0.0.1" and await ada.works()
    if way == "the website":
        await ada.person.post("/account/revoke", id=device["id"])
    elif way == "the client":
        form = {"client_id": ada.id, "token": ada.tokens["refresh_token"]}
        assert (await ada.request("/oauth/revoke", data=form)).status == 200
    else:
        code = (await ada.answered(ada.person))["code"]
        for disabled in (True, False):
            await w.hub.store.write(lambda tx, to=disabled: accounts.set_disabled(tx, "ada", to))
        assert await ada.redeem(code) == "invalid_grant"
    assert not await ada.works() and await ada.refresh() == "invalid_grant"


@sqlite
async def test_a_token_opens_only_this_connector_and_nothing_else_opens_it(w, app, strict):
    ada = await app(w, "ada")
    token, [(name, cookie)] = ada.tokens["access_token"], ada.person.cookies.items()
    with pytest.raises(strict.Refused, match="does not accept"):
        await w.nobody.having(authorization=f"Bearer {token}")("status")
    assert not await w.visitor().having(Cookie=f"{name}={token}").is_signed_in()
    assert not await ada.works(await w.hub.token("ada")) and not await ada.works(cookie)
    assert (await ada.post({"id": 1, "method": "ping"}, Host="localhost")).status == 401
    refusal = await ada.person.post("/mcp")
    assert refusal.status == 401 and refusal.headers["Access-Control-Allow-Origin"] == "*"
    metadata = f'resource_metadata="{w.hub.url}/.well-known/oauth-protected-resource/mcp"'
    assert metadata in refusal.headers["WWW-Authenticate"]


@sqlite
async def test_consent_is_not_given_to_a_faulty_request_or_on_denial(w, app):
    client, ada = await app(w), await w.person("ada")
    devices = await w.ada("devices")
    for changes, told in [
        ({"redirect_uri": "https://elsewhere.example/back"}, None),
        ({"redirect_uri": "http://127.0.0.1:1/back/more"}, None),
        ({"redirect_uri": "http://127.0.0.1:2/back"}, None),
        ({"client_id": "unknown"}, None),
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"scope": "offline_access"}, "invalid_scope"),
        ({"scope": "tandry admin"}, "invalid_scope"),
        ({"resource": "https://elsewhere.example/mcp"}, "invalid_target"),
    ]:
        page = await ada.post(client.asks(**changes), answer="approve")
        assert "elsewhere" not in page.text
        assert page.status == 400 and "http-equiv" not in page.html, changes
        assert f"back?error={told}" in page.html if told else 'href="http' not in page.html
    foreign = ada.having(Origin="https://elsewhere.example")
    assert (await foreign.post(client.asks(), answer="approve")).status == 403
    assert (await ada.get(client.asks(answer="approve"))).status == 200
    assert await client.answered(ada, "deny") == {"error": "access_denied", "state": "a b&c"}
    assert await w.ada("devices") == devices


@sqlite
async def test_registration_refuses_unsafe_addresses_and_a_name_stays_text(w, app):
    client = await app(w)
    for uri in ("javascript:alert(1)", "http://a.example/", "https://a@b.example", "https://a/#b"):
        assert (await client.register(redirect_uris=[uri])).json["error"] == "invalid_redirect_uri"
    for uris in (None, [], ["https://a.example/" + "x" * 5000]):
        assert (await client.register(redirect_uris=uris)).status == 400
    broken = {"Content-Type": "multipart/form-data"}
    assert (await client.request("/oauth/token", data=b"x", headers=broken)).status == 400
    assert "client_secret" not in (await client.register(client_name="<b>X\u202e\0</b>")).json
    page = await (await w.person("ada")).get(client.asks())
    assert "<bdi>&lt;b&gt;X&lt;/b&gt;</bdi>" in page.html


async def test_registration_is_limited_and_never_displaces_a_client_in_use(w, app, monkeypatch):
    monkeypatch.setattr(provider, "REGISTRATIONS_PER_HOUR", 5)
    monkeypatch.setattr(grants, "IDLE_CLIENTS", 2)
    began = throttle.now()
    ada, other = await app(w, "ada"), await app(w)
    answers = [await other.register() for _ in range(4)]
    assert [each.status for each in answers] == [201, 201, 201, 429]
    assert int(answers[-1].headers["Retry-After"]) > 0
    assert len(await w.hub.store.read(lambda tx: tx.all("SELECT id FROM oauth_clients"))) == 3
    assert await ada.refresh() is None
    [ends] = await w.hub.store.read(lambda tx: tx.one("SELECT max(ends_at) FROM attempts"))
    assert began + 3_600_000 <= ends <= throttle.now() + 3_600_000
    for ms, status in ((-1, 429), (0, 201)):
        monkeypatch.setattr(throttle, "now", lambda ms=ms: ends + ms)
        assert (await other.register()).status == status


@sqlite
async def test_metadata_and_requests_have_a_size_limit(w, app):
    ada = await app(w, "ada")
    frame = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}'
    answers = [await ada.post(frame.ljust(256 * 1024 + more)) for more in (0, 1)]
    assert [each.status for each in answers] == [200, 400]
    await ada.register(redirect_uris=["https://a.example/"])
    stored = "SELECT length(metadata) FROM oauth_clients WHERE id = ?1"
    room = provider.METADATA_BYTES - (await w.hub.store.read(lambda tx: tx.one(stored, ada.id)))[0]
    uris = ["https://a.example/" + "x" * (room + more) for more in (0, 1)]
    assert [(await ada.register(redirect_uris=[uri])).status for uri in uris] == [201, 400]


@sqlite
async def test_a_hub_that_lacks_https_or_the_extra_says_so(site, monkeypatch):
    visitor = (await site(url="http://hub.example")).visitor()
    assert "PILLION_HUB_URL" in (await visitor.post("/mcp")).text
    monkeypatch.setitem(sys.modules, "mcp", None)
    answer = await visitor.post("/mcp")
    assert answer.status == 503 and "[mcp]" in answer.text


@sqlite
async def test_a_hub_starts_without_importing_the_sdk(db):
    script = (
        "import asyncio, pathlib, sys, pillion.hub\n"
        "async def main():\n"
        "    async with pillion.hub.serve(pathlib.Path(sys.argv[1])):\n"
        "        assert not {'mcp', 'starlette'} & set(sys.modules)\n"
        "asyncio.run(main())"
    )
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script, db)
    assert await process.wait() == 0
