"""The same operations as FastAPI routes: a bearer token, a permission, typed bodies both ways."""

import json
import os
import secrets
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from bench.daemon_tools import MEGABYTE, Issue

TOKEN = "Bearer " + os.environ["PILLION_TOKEN"]
app = FastAPI()


class Input(BaseModel):
    number: int
    label: str


class Call(BaseModel):
    name: str
    version: int
    input: Input
    permissions: list[str] = []


class Reply(BaseModel):
    output: Issue


Bearer = Annotated[str, Header(alias="Authorization")]  # faster than Depends(HTTPBearer())


def answer(call: Call, bearer: Bearer, title: str = "The build is red") -> Reply:
    if not secrets.compare_digest(bearer, TOKEN):
        raise HTTPException(401)
    if "issues:read" not in call.permissions:
        raise HTTPException(403)
    return Reply(output=Issue(number=call.input.number, title=title, labels=[call.input.label]))


@app.post("/find")
async def find(call: Call, bearer: Bearer) -> Reply:
    return answer(call, bearer)


@app.post("/large")
async def large(call: Call, bearer: Bearer) -> Reply:
    return answer(call, bearer, MEGABYTE)


@app.post("/stream")
async def stream(call: Call, bearer: Bearer) -> StreamingResponse:
    reply = answer(call, bearer)

    async def events():
        for step in range(3):
            yield f"event: progress\ndata: {json.dumps({'current': step, 'total': 3})}\n\n"
        yield f"event: result\ndata: {reply.model_dump_json()}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
