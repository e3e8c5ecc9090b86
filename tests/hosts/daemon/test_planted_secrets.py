"""Marked secrets go into a real daemon by every door, and the test looks at every exit."""

import asyncio
import json
import os
import re
from pathlib import Path

from pillion import Extension
from pillion.operations.approvals import REQUESTED
from pillion.operations.remote import connect

PLANTED = re.compile(r"planted-\w+-secret")
KINDS = ("typed", "named", "environment", "concealed")

SOURCE = """
    from pydantic import BaseModel, SecretStr
    from pillion import Block, Context, Extension, Failure

    class Issued(BaseModel):
        pin: SecretStr
        note: str

    ext = Extension("vault")
    ext.conceal("planted-concealed-secret")
    issued = ext.event("issued", Issued)
    SAID = " ".join(f"planted-{kind}-secret" for kind in KINDS)
    URL = "https://h/?api_key=planted-labelled-secret"

    @ext.tool(effect="read", background=True)
    def spill(way: str, word: SecretStr, api_key: str, ctx: Context) -> dict[str, str]:
        match way:
            case "failure":
                raise Failure("no", SAID, recovery=SAID, details={"sent": [SAID]}, cause=SAID)
            case "upstream":
                raise Failure("no", URL, details={"token": "planted-field-secret"})
            case "exception":
                raise RuntimeError(SAID) from KeyError(SAID)
            case "invalid":
                return [SAID]
            case "event":
                note = "planted-concealed-secret planted-environment-secret"
                issued.emit(Issued(pin=word, note=note))
                return {}
        ctx.progress(1, 2, SAID)
        return {"said": SAID}

    ext.tool(lambda: "Use planted-concealed-secret.", name="words")
    ext.tool(lambda: "GET /?k=planted-encoded-secret%2F%2B", name="request")
    ext.tool(spill, name="keyed", idempotency="keyed", errors={"no": "Its receipt is kept."})
    ext.tool(spill, name="gated", effect="destructive")

    @ext.guard("spill")
    def judge(call):
        if call.input["way"] == "guard":
            raise ValueError(SAID)
        return Block(SAID) if call.input["way"] == "block" else None
"""


def planted(way):
    return {"way": way, "word": "planted-typed-secret", "api_key": "planted-named-secret"}


async def test_no_planted_secret_comes_out(
    launch, write_extension, failure, pillion_host, monkeypatch
):
    monkeypatch.setattr("pillion.extension.mounts.connection.FIRST_PATIENCE", 60)
    source = write_extension(SOURCE.replace("KINDS", repr(KINDS)))
    process = launch(
        source,
        "--metrics",
        VAULT_TOKEN="planted-environment-secret",
        VAULT_KEY="planted-encoded-secret/+",
    )
    failures, events = [], asyncio.Queue()
    async with connect("vault") as client:
        for event in ("issued", REQUESTED):
            await client.subscribe(event, events.put)
        for way in ("failure", "upstream", "exception", "invalid", "guard", "block", 1.5):
            failures += [
                await failure(client.invoke("spill", planted(way))),
                await failure(client.invoke("spill", planted(way), on_progress=print)),
                await failure(client.run_job("spill", planted(way))),
            ]
        for _ in range(2):
            keyed = client.invoke("keyed", planted("failure"), idempotency_key="k")
            failures.append(await failure(keyed))
        failures.append(await failure(client.invoke("gated", planted("result"))))
        await client.invoke("spill", planted("event"))
        exits = {
            "failures": [vars(each) for each in failures],
            "events": [await events.get(), await events.get()],
            "metrics": await client.invoke("metrics.query", {"groupBy": ["errorCode"]}),
        }
        # A job's progress and output must be stored, so this one is only called.
        marked = set()
        await client.invoke("spill", planted("result"), secrets=marked)
        assert marked == {"planted-environment-secret", "planted-concealed-secret"}
    state = Path(os.environ["PILLION_HOME"], "daemons", "vault")
    assert failures[-2].code == "no"
    exits["files"] = [path.read_bytes() for path in state.iterdir()]

    def mounted():
        ext = Extension("client")
        ext.mount("vault")
        host = pillion_host(ext)
        assert host.call("words").text == "Use [REDACTED]."
        assert host.call("request").text == "GET /?k=[REDACTED]"
        result = host.call("spill", **planted("result"))
        assert json.loads(result.text)["said"] == " ".join(["[REDACTED]"] * len(KINDS))
        return json.dumps([result.details, result.structured_content]), host.updates

    exits["mount"] = await asyncio.to_thread(mounted)
    process.terminate()
    exits["log"] = process.stderr.read()
    assert "RuntimeError: [REDACTED]" in exits["log"]
    leaks = {f"{name}: {it}" for name, seen in exits.items() for it in PLANTED.findall(str(seen))}
    assert not leaks, "\n".join(sorted(leaks))
