import json

import pytest

from pillion.testing import call

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def view(result):
    return result.details["presentation"]["view"]


def test_text_reaches_the_model_as_it_is_within_a_bound(run):
    host = run("""
        @ext.tool
        def say(text: str, times: int = 1) -> str:
            return text * times

        @ext.tool
        def broken_text():
            return {"a": "x\\ud83d"}
    """)
    odd = 'one "two"\r\n\ta\u2028b é'
    assert host.call("say", text=odd).text == odd
    assert host.call("say", text="y" * 2_000_000).text.startswith("yyy")
    long = host.call("say", text="é", times=2_500_000)
    assert len(long.text.encode()) <= 16_384
    shown = len(long.text.partition("\n\n")[0].encode())
    assert f"omitted {5_000_000 - shown} UTF-8 bytes" in long.text
    assert len(json.dumps(long.details, ensure_ascii=False).encode()) < 33_500
    assert json.loads(host.call("broken_text").text) == {"a": "x\ufffd"}


@pytest.mark.any_pi
def test_a_data_frame_is_a_table_and_numpy_values_are_plain(run):
    host = run("""
        import numpy as np, pandas as pd

        @ext.tool(effect="read")
        def frame() -> pd.DataFrame:
            return pd.DataFrame({"city": ["Oslo", None], "n": [1.5, np.nan]})

        @ext.tool(effect="read")
        def numbers() -> dict[str, float]:
            return {"mean": np.float32(0.5), "count": np.int64(3)}
    """)
    result = host.call("frame")
    assert json.loads(result.text) == [{"city": "Oslo", "n": 1.5}, {"city": None, "n": None}]
    assert view(result)["rows"] == [["Oslo", "1.5"], ["none", "none"]]
    assert result.details["presentation"]["schema"] == "vehicle.tool-details/v1"
    assert result.details["vehicle"]["operation"] == "frame"
    assert host.call("numbers").structured_content == {"mean": 0.5, "count": 3}


def test_a_result_can_hold_an_image_or_its_own_wording(run):
    host = run(f"""
        import base64

        @ext.tool
        def picture():
            return ["A dot.", Image(base64.b64decode("{PNG}"))]

        @ext.tool
        def count() -> Result[dict[str, int]]:
            return Result("Six of them.", {{"count": 6}})
    """)
    result = host.call("picture")
    assert [block.type for block in result.content] == ["text", "image"]
    assert result.content[1].mime_type == "image/png"
    assert PNG not in json.dumps(result.details)
    worded = host.call("count")
    assert (worded.text, worded.structured_content) == ("Six of them.", {"count": 6})


@pytest.mark.any_pi
def test_an_exception_tells_the_model_its_type_and_a_bounded_message(run):
    host = run("""
        os.environ["DEMO_API_KEY"] = "key-from-the-environment"

        @ext.tool
        def fetch(token: str):
            raise ValueError(f"bad {token} and {os.environ['DEMO_API_KEY']} " + "x" * 99_999)

        @ext.tool
        async def leave():
            sys.exit(3)

        @ext.tool
        def locked():
            raise Failure("locked", "It is locked.", recovery="Ask.", details={"by": "ci"})
    """)
    result, left, locked = host.start(
        call("fetch", token="s3cret-token"), call("leave"), call("locked")
    ).wait()
    assert result.is_error
    assert "ValueError: bad [REDACTED] and [REDACTED]" in result.text
    assert len(result.text) < 3000
    assert result.details["log"].endswith("extensions.log")
    assert "in fetch" in host.log
    assert "s3cret" not in host.log
    assert "key-from-the" not in host.log
    assert "SystemExit: 3" in left.text
    assert locked.is_error
    assert locked.text.startswith("locked: It is locked. (by=ci)")
    assert "Ask." in locked.text


@pytest.mark.any_pi
def test_secrets_reach_neither_the_model_nor_the_session(run):
    host = run("""
        class Account(BaseModel):
            name: str
            pin: SecretStr
            client_secret: str
            csrf_token: Annotated[str, Reveal]
            blob: Annotated[str, Omit]

        @ext.tool(effect="read")
        async def accounts(ctx: Context, password: str) -> list[Account]:
            await ctx.progress(1, 2, f"signing in with {password}")
            return [Account(name="a", pin="s3cret-1", client_secret="s3cret-2",
                            csrf_token="shown", blob="bulky")]

        @ext.tool(effect="read")
        def loose():
            return {"value": SecretStr("s3cret-3"), "cvv": SecretStr("123"), "max_tokens": 5,
                    "token": "s3cret-4", "url": "/a?t=s3cret-4"}

        @ext.tool
        def save(settings: dict[str, str]):
            note(settings)
    """)
    result = host.call("accounts", password="s3cret-0")
    assert json.loads(result.text) == [
        {
            "name": "a",
            "pin": "[REDACTED]",
            "client_secret": "[REDACTED]",
            "csrf_token": "shown",
            "blob": "bulky",
        }
    ]
    assert "bulky" not in json.dumps(result.details)
    loose = host.call("loose")
    assert json.loads(loose.text) == {
        "value": "[REDACTED]",
        "cvv": "[REDACTED]",
        "max_tokens": 5,
        "token": "[REDACTED]",
        "url": "/a?t=[REDACTED]",
    }
    assert host.updates
    assert "s3cret" not in "".join(r.model_dump_json() for r in [result, loose, *host.updates])
    for settings in ({"key": "[REDACTED]"}, '{"key": "[REDACTED]"}'):
        refused = host.call("save", settings=settings)
        assert refused.is_error
        assert "settings.key" in refused.text


@pytest.mark.any_pi
def test_a_custom_row_stores_only_its_projection_and_fails_closed(run):
    host = run("""
        def project(output):
            return {"size": output["size"], "pad": "x" * output["size"]}

        @ext.tool(row=Row(project, lambda row, expanded: str(row["size"]), max_bytes=100))
        def build(size: int | None):
            return {"size": size, "raw": "raw-output"}
    """)
    fine, large, raising = host.start(*[call("build", size=n) for n in (2, 200, None)]).wait()
    assert fine.details["presentation"] == {"size": 2, "pad": "xx"}
    for result in (large, raising):
        assert result.is_error
        assert "succeeded" in result.text
        assert "do not repeat" in result.text
        assert "raw-output" not in result.model_dump_json()


@pytest.mark.any_pi
def test_a_follow_up_can_reword_a_result_and_on_invoked_cannot_fail_one(run, notes):
    host = run("""
        def seen(output):
            note(output)
            raise RuntimeError

        async def choose(output, ctx):
            if output == ["boom"]:
                raise KeyError("no")
            if pick := await ctx.ui.select("Which?", output):
                return Result(f"The user chose {pick}.", {"pick": pick})

        @ext.tool(on_invoked=seen, follow_up=choose, sequential=True)
        def offer(options: list[str]):
            return options
    """)
    host.answer("b")
    chosen = host.call("offer", options=["a", "b"])
    assert chosen.text == "The user chose b."
    assert view(chosen)["fields"] == [{"label": "pick", "value": "b"}]
    assert json.loads(host.call("offer", options=["c"]).text) == ["c"]
    failed = host.call("offer", options=["boom"])
    assert failed.is_error
    assert "do not repeat" in failed.text
    assert notes() == ["['a', 'b']", "['c']", "['boom']"]


@pytest.mark.any_pi
def test_a_result_needs_no_value_if_it_is_an_error_or_declares_none(run):
    host = run("""
        @ext.tool(row=Row(lambda output: output["n"], str))
        def find(fail: bool) -> Result[dict[str, int]]:
            return Result("Nothing there.", is_error=fail)

        @ext.tool
        async def say(ctx: Context) -> Result[None]:
            return Result(str(await asyncio.gather(ctx.is_project_trusted(), ctx.get_entries("x"))))
    """)
    failed, wrong = host.start(call("find", fail=True), call("find", fail=False)).wait()
    assert (failed.text, failed.is_error) == ("Nothing there.", True)
    assert wrong.text.startswith("invalid-output")
    assert host.call("say").text.endswith(", []]")


def test_progress_is_thinned_and_its_last_update_arrives(run):
    host = run("""
        @ext.tool
        async def few(ctx: Context):
            for n in (1, 2, 3):
                await ctx.progress(n, 3, "working")

        @ext.tool
        def many(ctx: Context):
            for n in range(20_001):
                ctx.progress(n, 20_000)
    """)
    host.call("few")
    assert [view(update)["value"] for update in host.updates] == [1, 2, 3]
    host.call("many")
    assert view(host.updates[-1])["value"] == 20_000
    assert len(host.updates) < 2000
