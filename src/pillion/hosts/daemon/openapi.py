"""The daemon's routes and operations as an OpenAPI document, made from its manifest."""

from __future__ import annotations

import re
from typing import Any

from pillion.hosts.daemon.requests import BODIES
from pillion.hosts.daemon.wording import STATUS
from pillion.operations.descriptor import Json
from pillion.operations.schema import portable

_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}


def _object(required: Json, **optional: Json) -> Json:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


_FAILURE = _object(
    {"code": _TEXT, "category": {"enum": list(STATUS)}, "message": _TEXT, "retryable": _FLAG},
    retryAfterMs=_NUMBER,
    recovery=_object({"message": _TEXT}, operation=_TEXT),
    details={},
    operationId=_TEXT,
    causeMessage=_TEXT,
)
_JOB = _object(
    {
        "jobId": _TEXT,
        "operationName": _TEXT,
        "operationVersion": _NUMBER,
        "status": {"enum": ["running", "succeeded", "failed", "canceled"]},
        "createdAt": _NUMBER,
        "updatedAt": _NUMBER,
        "delivered": _FLAG,
    },
    terminationReason={"enum": ["canceled", "timeout", "orphaned", "failed", "succeeded"]},
    output={},
    error=_ref("Failure"),
    progress={"description": "The newest progress, once the wake budget is spent."},
)
_ENTRIES = {"type": "array", "items": _object({"seq": _NUMBER, "at": _NUMBER, "progress": {}})}
_AGREEMENT = _object({"version": _NUMBER, "capabilities": {"type": "array", "items": _TEXT}})

_ROUTES: dict[str, tuple[str, Json | None]] = {
    "cancel": ("Stop your calls that have this id.", None),
    "negotiate": ("Agree on a version and capabilities.", _object({"agreement": _AGREEMENT})),
    "jobs/submit": ("Start a background operation.", _object({"jobId": _TEXT})),
    "jobs/poll": ("Ask after a job.", _JOB),
    "jobs/tail": ("Read a job's progress.", _object({"entries": _ENTRIES, "cursor": _NUMBER})),
    "jobs/steer": ("Send input to a running job.", None),
    "jobs/cancel": ("Stop a job.", None),
}


def document(manifest: Json) -> Json:
    bodies = {route: portable(adapter.json_schema()) for route, adapter in BODIES.items()}
    schemas: Json = {"Failure": _FAILURE}
    calls, jobs, outputs = [], [], []
    for entry in manifest["operations"]:
        name = re.sub(r"[^\w.-]", "_", f"{entry['name']}.v{entry['version']}", flags=re.ASCII)
        while f"{name}.call" in schemas:
            name += "_"
        schemas[f"{name}.call"] = _call(entry, bodies["invoke"])
        schemas[f"{name}.output"] = portable(entry["outputSchema"], nullable=True)
        calls.append(_ref(f"{name}.call"))
        outputs.append(_ref(f"{name}.output"))
        if "background" in entry:
            schemas[f"{name}.job"] = _call(entry, bodies["jobs/submit"])
            jobs.append(_ref(f"{name}.job"))
    bodies["jobs/submit"] = {"oneOf": jobs} if jobs else bodies["jobs/submit"]
    result = _object({"output": {"anyOf": outputs}, "operationId": _TEXT})
    invoke = _route("invoke", "Call an operation.", {"oneOf": calls}, result)
    invoke["responses"]["200"]["content"]["text/event-stream"] = {
        "schema": _TEXT | {"description": "Any `progress` events, then a `result` or an `error`."}
    }
    listing = _route("manifest", "List the operations and events.", None, {"type": "object"})
    paths = {"/vehicle/manifest": {"get": listing}, "/vehicle/invoke": {"post": invoke}}
    for route, (summary, reply) in _ROUTES.items():
        paths[f"/vehicle/{route}"] = {"post": _route(route, summary, bodies[route], reply)}
    return {
        "openapi": "3.1.0",
        "info": {key: manifest[key] for key in ("version", "description")}
        | {"title": manifest["name"]},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _call(entry: Json, envelope: Json) -> Json:
    own = {
        "name": {"type": "string", "const": entry["name"]},
        "version": {"type": "integer", "const": entry["version"]},
        "input": entry["inputSchema"],
    }
    needs = {
        "idempotencyKey": entry["idempotency"]["mode"] == "keyed",
        "permissions": entry["permissions"],
    }
    policy = ("effect", "idempotency", "permissions", "limits", "errors", "approvalRequired")
    return {
        "type": "object",
        "title": f"{entry['name']}@{entry['version']}",
        "description": entry["description"],
        "properties": envelope["properties"] | own,
        "required": [*own, *(field for field, needed in needs.items() if needed)],
        "x-vehicle": {key: entry[key] for key in policy},
    }


def _route(route: str, summary: str, body: Json | None, reply: Json | None) -> Json:
    def content(schema: Json) -> Json:
        return {"content": {"application/json": {"schema": schema}}}

    error = _object({"error": {"anyOf": [_TEXT, _ref("Failure")]}}, operationId=_TEXT)
    responses: dict[str, Any] = {
        "200" if reply else "204": {"description": "Done."} | (content(reply) if reply else {}),
        "default": {"description": "A failure, or an error of the protocol."} | content(error),
    }
    request = {"requestBody": {"required": True} | content(body)} if body else {}
    name = route.replace("/", "_")
    return {"operationId": name, "summary": summary, **request, "responses": responses}
