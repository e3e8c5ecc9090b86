"""A server of 2024 with no SDK, which starts at once. Its argument is its `tools/list` result."""

import json
import os
import sys

print("Listening on stdio!", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    given = request.get("params", {}).get("arguments", {})
    said = os.getpid()
    exec(given.get("run", ""))  # whatever else a test wants it to do, or to have `said`
    results = {
        "initialize": {
            "protocolVersion": "2024-11-05",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "plain", "version": "1"},
        },
        "tools/list": json.loads(os.environ.get("LISTING") or sys.argv[1]),
        "tools/call": given.get("result") or {"content": [{"type": "text", "text": str(said)}]},
    }
    if "id" in request:
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        found = {"result": results[request["method"]]} if request["method"] in results else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **found}), flush=True)
