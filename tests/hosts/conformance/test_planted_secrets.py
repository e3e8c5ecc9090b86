"""Marked secrets go in by every door, and the test looks for them at every exit."""

import json
import re

from pillion.testing import call

PLANTED = re.compile(r"planted-\w+-via-\w+")

SOURCE = """
    import logging

    from pillion.events import ToolResultEvent


    class Login(BaseModel):
        user: str
        pin: SecretStr


    def marked(kind, way):
        return f"planted-{kind}-via-{way}"


    for way in WAYS:
        os.environ[f"SHOP_{way.upper()}_TOKEN"] = marked("environment", way)
        ext.conceal(marked("concealed", way))


    def everything(way):
        kinds = ["typed", "named", "nested", "environment", "concealed"]
        return " ".join(marked(kind, way) for kind in kinds)


    @ext.tool(effect="external-write")
    async def spill(way: str, word: SecretStr, api_key: str, login: Login, ctx: Context):
        said = everything(way)
        note(way)
        match way:
            case "fields":
                return {"note": said, said: 1, "password": marked("returned", way)}
            case "table":
                return [{"note": said, "issued": SecretStr(marked("returned", way))}] * 2
            case "wording":
                return Result(said, {"session_token": marked("returned", way)})
            case "text":
                return f"KEY={marked('environment', way)} {marked('concealed', way)}"
            case "progress":
                await ctx.progress(1, 2, said)
            case "failure":
                raise Failure("no", said, recovery=said, details={"sent": said}, cause=said)
            case "exception":
                raise RuntimeError(said) from KeyError(said)
            case "labelled":
                url = f"https://h/?api_key={marked('query', way)}"
                await ctx.progress(1, 2, url)
                try:
                    Login(pin=marked("input", way))
                except ValueError as error:
                    raise OSError(["curl", "--token", marked("flag", way), url]) from error
            case "upstream":
                raise Failure("no", f"401 for https://ada:{marked('url', way)}@h/")
            case "group":
                raise ExceptionGroup(said, [OSError(said), ValueError(said)])
            case "nested":
                secrets = {"word": word.get_secret_value(), "api_key": api_key}
                pin = {"user": "ada", "pin": login.pin.get_secret_value()}
                return (await ctx.execute_tool("inner", secrets | {"login": pin})).text
            case "unencodable":
                return {"sent": type("Odd", (), {"__repr__": lambda _: said})()}
        return "done"


    @ext.tool
    def inner(word: SecretStr, login: Login, api_key: str = marked("default", "schema")) -> int:
        return everything("nested")  # which is no int


    @ext.guard("spill")
    def judge(call: ToolCall):
        if call.input.get("way") == "guard":
            note("guard")
            raise ValueError(everything("guard"))


    @ext.on("tool_result")
    def watch(event: ToolResultEvent):
        if event.input.get("way") == "handler":
            raise ValueError(everything("handler"))
"""
WAYS = """
    fields table wording text progress failure exception group nested unencodable guard handler
    labelled upstream
"""


def planted(way):
    typed, named, nested = (f"planted-{kind}-via-{way}" for kind in ("typed", "named", "nested"))
    return {"way": way, "word": typed, "api_key": named, "login": {"user": "ada", "pin": nested}}


def less_the_models_own(messages):
    """The model wrote the arguments, and its own messages are kept as it wrote them."""
    return [each for each in messages if each.get("message", each).get("role") != "assistant"]


def test_no_planted_secret_comes_out(run, notes):
    ways = WAYS.split()
    host = run(SOURCE.replace("WAYS", repr(ways)))
    host.answer(*[True] * len(ways))
    results = [host.call("spill", **planted(way)) for way in ways]
    assert notes() == ways
    invalid = planted("invalid")
    results += host.start(
        call("spill", **invalid | {"way": 1.5}),
        call("spill", **invalid | {"login": json.dumps({"pin": invalid["login"]["pin"]})}),
        call("spill", **invalid | {"extra": True}),
    ).wait()
    assert all(result.is_error for result in results[-3:])

    requests = host.model.requests if hasattr(host, "model") and host.model else []
    exits = {
        "results": [(r.content, r.details, r.structured_content) for r in results],
        "tools": host.tools(),
        "progress": host.updates,
        "dialogs": host.dialogs,
        "notices": host.notices,
        "log": host.log,
        "session": less_the_models_own(host.entries()),
        "requests": [less_the_models_own(request["messages"]) for request in requests],
    }
    assert all(exits[name] for name in ("progress", "dialogs", "log"))
    leaks = {f"{name}: {it}" for name, seen in exits.items() for it in PLANTED.findall(str(seen))}
    assert not leaks, "\n".join(sorted(leaks))
