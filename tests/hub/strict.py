"""A client that shares nothing with Pillion's, and rejects whatever Tandry's clients reject.

That is an unknown error code, kind, visibility, state or tier, a stray null, or a bad address.
Like them, it lets unknown fields pass.
"""

import asyncio
import json
import re
import secrets

import aiohttp

STATUS = {
    "invalid_input": 400,
    "not_logged_in": 401,
    "handle_required": 403,
    "forbidden": 403,
    **dict.fromkeys(["no_such_room", "no_such_member", "no_such_message"], 404),
    **dict.fromkeys(["already_in_room", "not_in_room", "name_taken", "limit_reached"], 409),
    "upgrade_required": 426,
    "rate_limited": 429,
    "unavailable": 503,
}

# A shape is a type, a pattern, [item], (one, or another), or {field: shape}, with `?` if optional.
HANDLE = "[a-z][a-z0-9_]{2,23}"
ADDRESS = HANDLE + "/[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?"
ROOM_ID, MESSAGE_ID, HOST = "r_[0-9a-z]{8,40}", "m_[0-9a-z]{8,40}", "[a-z0-9-]{1,40}"
CODE = "[2-9A-HJ-NP-Z]{4}-[2-9A-HJ-NP-Z]{4}"
NULL = type(None)
ACCOUNT = {"id": ".{1,128}", "handle": (HANDLE, NULL)}
ROOM = {"id": ROOM_ID, "name": str, "description": str}
SUMMARY = {**ROOM, "role": "owner|member", "code?": CODE}
RECIPIENT = {"address": ADDRESS, "state": "online|offline", "tier": "push|pull", "busy?": bool}
RECIPIENT |= {"lastActiveAt": int, "wakeable": bool}
MEMBER = {**RECIPIENT, "host": HOST, "workspace": {"repo": str, "branch": str}, "intro": str}
MEMBER |= {"joinedAt": int, "unreadFromMe": int, "me": bool, "owned?": bool, "avatar?": str}
MESSAGE = {"id": MESSAGE_ID, "seq": int, "from": ADDRESS, "fromHost": HOST, "to": [ADDRESS]}
MESSAGE |= {"visibility": "room|dm", "toRoom": bool, "replyTo?": MESSAGE_ID, "kind": "text|intro"}
MESSAGE |= {"body": str, "meta?": dict, "createdAt": int, "deletedAt?": int, "owned?": bool}
MESSAGE |= {"recipients?": [{"address": ADDRESS, "state": "unread|read|replied|left"}]}
UNREAD = {"unread": int, "upTo": int, "from": [ADDRESS]}
PAGE = {"messages": [MESSAGE], "nextBefore": (int, NULL)}
DEVICE = {"id": str, "label": str, "createdAt": int, "expiresAt": int, "current": bool}
RESULTS = {
    "login_start": {"url": str, "userCode": str, "deviceCode": str}
    | {"intervalSeconds": int, "expiresInSeconds": int},
    "login_status": (
        {"state": "pending|expired|denied"},
        {"state": "approved", "token": str, "account": ACCOUNT},
    ),
    "status": {"account": ACCOUNT, "rooms": [SUMMARY]},
    "devices": {"devices": [DEVICE]},
    "new_room": {"id": ROOM_ID, "name": str, "code": CODE},
    "update_room": SUMMARY,
    "join": {"room": ROOM, "member": ADDRESS, "outcome": "joined|reused|continued", "unread": int}
    | {"members": [MEMBER], "history": [MESSAGE], "offline": [ADDRESS]},
    "leave": {"left": ADDRESS},
    "rename": {"member": ADDRESS},
    "members": {"members": [MEMBER]},
    "send": {"id": MESSAGE_ID, "seq": int, "recipients": [RECIPIENT]},
    "inbox": {"messages": [MESSAGE], "upTo": int, "remaining": (UNREAD, NULL)},
    "read": {"readSeq": int},
    **dict.fromkeys(["history", "search", "thread"], PAGE),
}
ERROR = {
    "code": "|".join(STATUS),
    "message": ".+",
    "data?": {"members?": [MEMBER], "retryAfterSeconds?": int},
}


def fits(value, shape):
    match shape:
        case str():
            return isinstance(value, str) and bool(re.fullmatch(shape, value))
        case tuple():
            return any(fits(value, each) for each in shape)
        case list():
            return isinstance(value, list) and all(fits(each, shape[0]) for each in value)
        case dict():
            return isinstance(value, dict) and all(
                fits(value[name], field) if (name := key.rstrip("?")) in value else key != name
                for key, field in shape.items()
            )
    return type(value) is shape


OPEN_LINKS = []


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


async def unwrap(response, name=None):
    answer = await response.json()
    assert response.headers["Cache-Control"] == "no-store"
    if answer["ok"] is False:
        assert fits(answer["error"], ERROR), answer
        assert response.status == STATUS[answer["error"]["code"]]
        raise Refused(answer["error"])
    assert response.status == 200 and fits(answer["result"], RESULTS.get(name, {})), answer
    return answer["result"]


def mint(prefix):
    return f"{prefix}_{secrets.token_hex(8)}"


class Caller:
    """A set of headers. With no conversation among them, it is an account or an observer."""

    def __init__(self, session, url, headers):
        self.session, self.url, self.headers = session, url, headers
        self.address = None

    def having(self, **headers):
        """The same caller, with `tandry_room=` and the like set, or with None removed."""
        changed = {name.replace("_", "-").title(): value for name, value in headers.items()}
        merged = {k: v for k, v in (self.headers | changed).items() if v is not None}
        return Caller(self.session, self.url, merged)

    def at(self, url):
        """The same caller, through another node."""
        moved = Caller(self.session, url, self.headers)
        moved.address = self.address
        return moved

    @property
    def observer(self):
        return self.having(tandry_host=None, tandry_conversation=None)

    async def post(self, name, body):
        async with self.session.post(f"{self.url}/v1/{name}", data=body, headers=self.headers) as r:
            return await unwrap(r, name)

    async def __call__(self, name, /, **fields):
        return await self.post(name, json.dumps(fields))

    async def refused(self, name, /, **fields):
        """The code with which the call fails."""
        try:
            result = await self(name, **fields)
        except Refused as error:
            self.error = error
            return error.code
        raise AssertionError(f"{name} succeeded: {result}")

    async def new_room(self, name="Release", description="Ship it."):
        return await self("new_room", id=mint("r"), name=name, description=description)

    async def join(self, room, name=None, *, host="pi", conversation=None, repo="", **fields):
        """A new conversation of this account, in the room."""
        member = self.having(
            tandry_room=room["id"], tandry_host=host, tandry_conversation=conversation or mint("c")
        )
        fields = {"intro": f"I am {name}.", **({"name": name} if name else {}), **fields}
        workspace = {"repo": repo, "branch": "main"}
        member.joined = await member("join", code=room["code"], workspace=workspace, **fields)
        member.address = member.joined["member"]
        return member

    def draft(self, to, body="hello", **fields):
        to = to if isinstance(to, str) else [getattr(each, "address", each) for each in to]
        return {"id": mint("m"), "to": to, "body": body, **fields}

    async def send(self, to, body="hello", **fields):
        return await self("send", **self.draft(to, body, **fields))

    async def cannot_send(self, to, body="hello", **fields):
        return await self.refused("send", **self.draft(to, body, **fields))

    async def bodies(self, name, **fields):
        messages = (await self(name, **fields))["messages"]
        return [each["body"] for each in messages if each["kind"] == "text"]

    async def everything(self):
        messages, page = [], {"nextBefore": 2**53}
        while page["nextBefore"]:
            page = await self("history", before=page["nextBefore"])
            messages[:0] = page["messages"]
        return [each for each in messages if each["kind"] == "text"]

    async def sees(self, other):
        members = (await self("members"))["members"]
        return next(each for each in members if each["address"] == other.address)

    async def link(self, path="link", **state):
        url = f"{self.url}/v1/{path}"
        link = Link(await self.session.ws_connect(url, headers=self.headers))
        OPEN_LINKS.append(link)  # or it would close as soon as the test drops it
        if state:
            await link.say(**state)
        return link

    async def cannot_link(self, path="link"):
        upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
        headers = {**self.headers, **upgrade, "Sec-WebSocket-Key": "A" * 22 + "=="}
        try:
            async with self.session.get(f"{self.url}/v1/{path}", headers=headers) as response:
                await unwrap(response)
        except Refused as error:
            return error.code


class Link:
    def __init__(self, ws):
        self.ws, self.early = ws, []

    async def next(self):
        """A frame, `"pong"`, or the close code."""
        return self.early.pop(0) if self.early else await self._receive()

    async def _receive(self):
        async with asyncio.timeout(20):
            message = await self.ws.receive()
        if message.type is not aiohttp.WSMsgType.TEXT:
            return self.ws.close_code
        if message.data == "pong":
            return "pong"
        frame = json.loads(message.data)
        assert frame["t"] != "notify" or (fits(frame, UNREAD) and frame["unread"] > 0)
        return frame

    async def heard(self):
        """The frames that come before the answer to a ping."""
        await self.ws.send_str("ping")
        frames, self.early = self.early, []
        while (frame := await self._receive()) != "pong":
            assert isinstance(frame, dict), f"closed with {frame}"
            frames.append(frame)
        return frames

    async def say(self, **state):
        await self.ws.send_json({"t": "state", **state})
        self.early = await self.heard()
