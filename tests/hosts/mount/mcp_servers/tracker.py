"""A server on the official SDK. It prints its URL.

At `/legacy` it does not know the 2026-07-28 revision.
"""

import json
import socket
from collections import Counter

import anyio
import mcp_types as types
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

TOKEN = "tracker-token-1234"
READ = types.ToolAnnotations(read_only_hint=True)
FORM = {
    "type": "object",
    "properties": {
        "count": {"type": "integer", "minimum": 1},
        "colour": {"type": "string", "oneOf": [{"const": "r", "title": "Red"}]},
        "note": {"type": "string"},
        "tags": {"type": "array", "minItems": 1, "items": {"type": "string", "enum": ["a"]}},
    },
    "required": ["count", "colour"],
}


class Tracker(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        start, tools = int((params and params.cursor) or 0), await self.list_tools()
        more = str(start + 4) if start + 4 < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + 4], next_cursor=more)


server, counts = Tracker("tracker", version="3.1", log_level="CRITICAL"), Counter()


@server.tool(annotations=READ)
def search(query: str, limit: int = 5) -> str:
    """Search the issues."""
    return f"{limit} for {query}"


@server.tool()
def close_issue(number: int) -> str:
    counts["closed"] += 1
    return f"closed {number}"


@server.tool(annotations=READ)
def read() -> str:
    return "not Pi's read"


@server.tool(annotations=READ)
def reply(result: dict) -> types.CallToolResult:
    return types.CallToolResult.model_validate(result)


@server.tool(annotations=READ)
def facts() -> dict:
    return dict(counts)


@server.tool(annotations=READ, structured_output=False)
async def flood(size: int, stream: bool, ctx: Context):
    counts["floods"] += 1
    if stream:
        await ctx.report_progress(1)
    return "x" * size


@server.tool()
async def wait(ctx: Context) -> str:
    try:
        await ctx.report_progress(1, 2, "halfway")
        await anyio.sleep_forever()
    finally:
        counts["cancelled"] += 1


@server.tool()
async def grow(name: str, ctx: Context) -> str:
    server.add_tool(lambda: "new", name=name, annotations=READ)
    if ctx.protocol_version < "2026":
        await ctx.session.send_notification(types.ToolListChangedNotification(), ctx.request_id)
    await ctx.notify_tools_changed()
    return "grown"


@server.tool(annotations=READ, structured_output=False)
async def ask(ctx: Context):
    if ctx.protocol_version < "2026":
        answer = await ctx.session.elicit_form("Which?", FORM, ctx.request_id)
    elif ctx.input_responses:
        answer = ctx.input_responses["form"]
    else:
        params = types.ElicitRequestFormParams(message="Which?", requested_schema=FORM)
        return types.InputRequiredResult(
            input_requests={"form": types.ElicitRequest(params=params)}
        )
    return json.dumps([ctx.protocol_version[:4], answer.action, answer.content])


def serve_http():
    app = server.streamable_http_app()

    async def front(scope, receive, send):
        if scope["type"] == "http":
            headers, legacy = dict(scope["headers"]), scope["path"] == "/legacy"
            status = 401 if headers.get(b"authorization") != f"Bearer {TOKEN}".encode() else None
            if legacy and headers.get(b"mcp-protocol-version", b"") >= b"2026":
                status = status or 400
            if status:
                await send({"type": "http.response.start", "status": status})
                return await send({"type": "http.response.body"})
            scope = scope | {"path": "/mcp"}
        return await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(front, log_level="critical")).run([listener])


serve_http()
