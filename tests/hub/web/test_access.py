"""Every page and every operation, tried as each kind of caller."""

import json
import re
from types import SimpleNamespace

import pytest
from aiohttp import web

from pillion.hub import api
from pillion.hub.connector import consent
from pillion.hub.web import attach

SECRET = "between cyd and dan"

# The room is ada's. Bob has a member in it. Eve has none, nor has the administrator.
STRANGERS = {"nobody", "token", "token as cookie", "cookie as token", "signed out", "disabled"}
OWNER = {"owner"}
INSIDERS = OWNER | {"member"}
PEOPLE = INSIDERS | {"outsider", "admin"}
ANYONE = PEOPLE | STRANGERS
R = "/rooms/{room}"
ASKS = "client_id={client}&response_type=code&code_challenge=" + "A" * 43

PAGES = {
    "GET /": (ANYONE, {}),
    "GET /static/{name}": (ANYONE, {}),
    "GET /login": (ANYONE, {}),
    "POST /login": (ANYONE, {"handle": "eve", "password": "{password}"}),
    "POST /logout": (PEOPLE, {}),
    "GET /welcome": (ANYONE, {}),
    "POST /welcome/open": (ANYONE, {"link": "{link}"}),
    "POST /welcome/accept": (ANYONE, {"link": "{link}", "password": "{password}"}),
    "POST /local-link": (set(), {"token": "{token}"}),
    "POST /oidc/start": (set(), {}),  # this Hub has no provider: see test_oidc.py
    "GET /oidc/back": (set(), {}),
    "GET /live": (PEOPLE, {}),
    "GET /account": (PEOPLE, {}),
    "POST /account/revoke": (PEOPLE, {"id": "d_unknown"}),
    "POST /account/password": (PEOPLE, {"current": "{password}", "password": "{password}"}),
    "GET /device": (PEOPLE, {"user_code": "{user_code}"}),
    "POST /device": (PEOPLE, {"user_code": "{user_code}", "answer": "approve"}),
    f"GET /connect?{ASKS}": (PEOPLE, {}),
    f"POST /connect?{ASKS}": (PEOPLE, {"answer": "approve"}),
    "GET /people": ({"admin"}, {}),
    "POST /people/invite": ({"admin"}, {}),
    "POST /people/withdraw": ({"admin"}, {"id": "p_unknown"}),
    "POST /people/disable": ({"admin"}, {"handle": "fay"}),
    "POST /people/enable": ({"admin"}, {"handle": "fay"}),
    "GET /rooms": (PEOPLE, {}),
    "POST /rooms": (PEOPLE, {"id": "r_{fresh}", "name": "New"}),
    "POST /rooms/join": (PEOPLE, {"code": "{code}"}),
    f"GET {R}": (INSIDERS, {"q": "between"}),
    f"GET {R}/threads/{{id}}": (INSIDERS, {}),
    f"GET {R}/settings": (INSIDERS, {}),
    f"GET {R}/live": (INSIDERS, {}),
    f"POST {R}/send": (INSIDERS, {"draft": "{fresh}", "body": "Hello"}),
    f"POST {R}/read": (INSIDERS, {"shown": "1"}),
    f"POST {R}/erase": ({"member"}, {"id": "{id}"}),
    f"POST {R}/rename": ({"member"}, {"member": "bob/b", "name": "bee"}),
    f"POST {R}/remove": (INSIDERS, {"member": "bob/b"}),
    f"POST {R}/update": (OWNER, {"name": "Other"}),
    f"POST {R}/rotate": (OWNER, {}),
    f"POST {R}/ban": (OWNER, {"handle": "cyd"}),
    f"POST {R}/unban": (OWNER, {"handle": "cyd"}),
    f"POST {R}/delete": (OWNER, {"sure": "on"}),
}

# An account calls with its token alone, and its agent as a conversation too.
AGENTS = {"owner's agent", "member's agent"}
OWNERS, MEMBERS = {"owner", "owner's agent"}, {"member", "member's agent"}
ACCOUNTS = OWNERS | MEMBERS | {"outsider", "outsider's agent", "admin"}
UNKNOWN = {"nobody", "cookie as token", "disabled"}
NEVER = {"cookie", "token as website", "another site"}
WORKSPACE = {"repo": "", "branch": ""}

OPERATIONS = {
    "login_start": (ACCOUNTS | UNKNOWN | {"cookie", "token as website"}, {}),
    "login_status": (ACCOUNTS | UNKNOWN | {"cookie", "token as website"}, {"deviceCode": "x"}),
    "logout": (ACCOUNTS, {}),
    "status": (ACCOUNTS, {}),
    "about": (ACCOUNTS, {}),
    "devices": (ACCOUNTS, {}),
    "revoke_device": (ACCOUNTS, {"id": "d_unknown"}),
    "claim_handle": (OWNERS, {"handle": "ada"}),
    "new_room": (ACCOUNTS, {"id": "r_{fresh}", "name": "New", "description": ""}),
    "update_room": (OWNERS, {"room": "{room}", "name": "Other"}),
    "delete_room": (OWNERS, {"room": "{room}"}),
    "ban": (OWNERS, {"handle": "cyd"}),
    "join": (
        AGENTS | {"outsider's agent"},
        {"code": "{code}", "intro": "Hi", "workspace": WORKSPACE},
    ),
    "leave": (OWNERS | MEMBERS, {"member": "bob/b"}),
    "rename": (MEMBERS, {"member": "bob/b", "name": "bee"}),
    "members": (OWNERS | MEMBERS, {}),
    "send": (AGENTS, {"id": "m_{fresh}", "to": [], "body": "Hello"}),
    "inbox": (AGENTS, {}),
    "read": (AGENTS, {"upTo": 1}),
    "history": (OWNERS | MEMBERS, {}),
    "search": (OWNERS | MEMBERS, {"query": "between"}),
    "thread": (OWNERS | MEMBERS, {"id": "{id}"}),
    "delete_message": (MEMBERS, {"id": "{id}"}),
}

HANDLES = {"member": "bob", "outsider": "eve", "admin": "boss", "disabled": "gus"}
TABLES = ("accounts", "rooms", "bans", "messages", "logins", "people", "sessions", "passes")


@pytest.fixture
async def scene(site, strict):
    """`await scene()`: a fresh room, and the values that the tables' fields name."""
    w = await site()
    dan, _ = await w.account("dan"), await w.account("fay")
    people, app = {}, {"redirect_uris": ["http://127.0.0.1:1/back"]}
    client = await w.visitor().request("POST", "/oauth/register", json=app)

    async def scene():
        await w.sql("DELETE FROM logins")  # or too many would be waiting
        room = await w.ada.new_room()
        members = zip((w.ada, w.bob, w.cyd, dan), "abcd", strict=True)
        _, b, c, d = [await each.join(room, name, conversation="mine") for each, name in members]
        await c.send([d], SECRET, dm=True)
        return {
            "room": room["id"],
            "code": room["code"],
            "id": (await b.send([]))["id"],
            "name": "site.css",
            "client": json.loads(client.html)["client_id"],
            "link": await w.link("hal"),
            "token": await w.hub.token("ada"),
            "user_code": (await w.nobody("login_start"))["userCode"],
            "password": w.password,
            "fresh": strict.mint("x")[2:],
        }

    async def person(handle):
        if handle not in people or not await people[handle].is_signed_in():
            people[handle] = await w.person(handle, admin=handle == "boss")
        return people[handle].having()

    async def stored():
        queries = [f"SELECT * FROM {table}" for table in TABLES]
        queries += ["SELECT id FROM devices", "SELECT address, left_at, read_seq FROM members"]

        async def read(tx):
            return [{tuple(row) for row in await tx.all(sql)} for sql in queries]

        return await w.hub.store.read(read)

    signed_out, disabled = await w.person("ada"), await w.person("gus")
    await signed_out.having().post("/logout")
    disabled_token = await w.hub.token("gus")
    await (await person("boss")).post("/people/disable", handle="gus")
    await person("eve")
    [(name, cookie)] = (await w.person("bob")).cookies.items()
    shared = {"w": w, "scene": scene, "person": person, "stored": stored, "name": name}
    ended = {"signed_out": signed_out, "disabled": disabled, "disabled_token": disabled_token}
    return SimpleNamespace(**shared, **ended, cookie=cookie)


def fill(fields, values):
    return json.loads(re.sub(r"\{(\w+)\}", lambda found: values[found[1]], json.dumps(fields)))


async def test_the_tables_hold_every_route_and_operation(w):
    attach(app := web.Application(), w.hub)
    app.add_routes(consent.routes)
    routes = {f"{each.method} {each.resource.canonical}" for each in app.router.routes()}
    assert {each.replace("/{nook}", "") for each in routes if "HEAD" not in each} == {
        p.partition("?")[0] for p in PAGES
    }
    assert {"send", *api.OPERATIONS, *api.ADDED_OPERATIONS} == set(OPERATIONS)


async def test_each_page_serves_whom_it_should_and_a_refusal_changes_nothing(scene):
    s, w, token = scene, scene.w, await scene.w.hub.token("ada")
    strangers = {
        "nobody": w.visitor(),
        "token": w.visitor().having(Authorization=f"Bearer {token}"),
        "token as cookie": w.visitor().having(Cookie=f"{s.name}={token}"),
        "cookie as token": w.visitor().having(Authorization=f"Bearer {s.cookie}"),
        "signed out": s.signed_out,
        "disabled": s.disabled,
    }

    async def caller(kind):
        return (
            strangers[kind].having()
            if kind in strangers
            else await s.person(HANDLES.get(kind, "ada"))
        )

    async def serves(visitor, route, values):
        method, path = route.format(**values).split()
        if path.endswith("/live"):
            upgrade = {"Upgrade": "websocket", "Connection": "Upgrade"}
            key = {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "A" * 22 + "=="}
            visitor = visitor.having(**upgrade, **key)
        answer = await getattr(visitor, method.lower())(path, **fill(PAGES[route][1], values))
        assert SECRET not in answer.html and answer.status < 500, route
        assert (
            answer.status == 101
            or "default-src 'none'" in answer.headers["Content-Security-Policy"]
        )
        if path == "/logout":
            return "Set-Cookie" in answer.headers
        return answer.status < 400 and (path == "/" or not (answer.to or "").startswith("/login"))

    values = await s.scene()
    for route, (allowed, _) in PAGES.items():
        writes = route.startswith("POST")
        if writes:
            values = await s.scene()
        if route.endswith("/read"):  # it needs a member to have read
            for kind in allowed:
                await (await caller(kind)).post("/rooms/join", code=values["code"])
        refused = {kind: await caller(kind) for kind in ANYONE - allowed}
        if writes or route.endswith("/live"):
            for kind in allowed & PEOPLE:
                for origin in ("http://127.0.0.1:1", "null", ""):
                    refused[f"{kind} from {origin!r}"] = (await caller(kind)).having(Origin=origin)
        before = await s.stored()
        for kind, visitor in refused.items():
            assert not await serves(visitor, route, values), (route, kind)
        assert await s.stored() == before, route
        for number, kind in enumerate(sorted(allowed)):
            if number and writes and not route.endswith("/read"):
                values = await s.scene()
            assert await serves(await caller(kind), route, values), (route, kind)


async def test_each_operation_serves_whom_it_should_and_a_refusal_changes_nothing(scene, strict):
    s, w = scene, scene.w

    async def caller(kind):
        who, agent, _ = kind.partition("'s agent")
        token = {"nobody": None, "cookie": None, "cookie as token": s.cookie}
        token["disabled"] = s.disabled_token
        token = token[who] if who in token else await w.hub.token(HANDLES.get(who, "ada"))
        host = "website" if kind == "token as website" else "pi" if agent else None
        return w.nobody.having(
            authorization=token and f"Bearer {token}",
            cookie=f"{s.name}={s.cookie}" if kind == "cookie" else None,
            origin={"cookie": w.hub.url, "another site": "http://127.0.0.1:1"}.get(kind),
            tandry_host=host,
            tandry_conversation=host and ("mine" if agent else "site"),
        )

    async def serves(caller, name, values):
        try:
            fields = fill(OPERATIONS[name][1], values)
            result = await caller.having(tandry_room=values["room"])(name, **fields)
        except strict.Refused as error:
            assert error.code != "unavailable" and SECRET not in str(error)
            return False
        assert SECRET not in str(result)
        return True

    values = await s.scene()
    for name, (allowed, _) in OPERATIONS.items():
        refused = {kind: await caller(kind) for kind in (ACCOUNTS | UNKNOWN | NEVER) - allowed}
        before = await s.stored()
        for kind, each in refused.items():
            assert not await serves(each, name, values), (name, kind)
        assert await s.stored() == before, name
        for kind in sorted(allowed):
            assert await serves(await caller(kind), name, values), (name, kind)
            if name in ("new_room", "delete_room", "ban", "join", "leave", "rename", "send"):
                values = await s.scene()
