import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pillion import models
from pillion.errors import UsageError
from pillion.models import AnthropicMessages, OpenAICompletions, available, resolve


@pytest.fixture
def configure(home):
    def configure(**providers):
        text = json.dumps({"providers": providers}, indent=2).replace("\n", "\r\n")
        (home / "models.json").write_bytes(text.encode("utf-8-sig"))

    return configure


def local(url="http://127.0.0.1:1/v1", **fields):
    return {"baseUrl": url, "api": "openai-completions", "models": [{"id": "a/b"}], **fields}


def test_a_built_in_provider_takes_any_id_and_knows_some(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    known = resolve("anthropic/claude-haiku-4-5-20251001")
    assert (known.context_window, known.max_tokens, known.prices.output) == (200_000, 64_000, 5)
    assert resolve("anthropic/claude-next").id == "claude-next"
    assert resolve(known) is known


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("gpt-4o", '"openai/gpt-4o"'),
        ("", "provider/id"),
        ("openai/", "provider/id"),
        (None, "provider/id"),
        ("antropic/claude", "Did you mean 'anthropic'"),
        ("nobody/x", "models.json"),
        ("local/other", "Choose from a/b"),
        ("openai/gpt-4o", "Set OPENAI_API_KEY"),
        ("google/gemini", "Set GEMINI_API_KEY"),
        ("fireworks/x", "FIREWORKS_API_KEY"),
    ],
)
def test_an_unknown_model_or_a_missing_key_names_the_fix(configure, name, fix):
    configure(local=local())
    with pytest.raises(UsageError, match=fix):
        resolve(name)


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        (
            {"models": [{"id": "a/b", "maxTokens": "lots"}]},
            r"local\.models\.0\.maxTokens in .*models\.json",
        ),
        ({"models": ["a/b"]}, "should be an object"),
        ({"apiKey": ["s3cret"]}, r"local\.apiKey"),
        ({"apiKey": "$UNSET_API_KEY"}, "UNSET_API_KEY"),
        ({"api": None}, 'no "api"'),
        ({"api": "morse"}, "openai-completions"),
        ({"baseUrl": None}, 'no "baseUrl"'),
        ({"baseUrl": "localhost:8080"}, "like https://"),
    ],
)
def test_a_fault_in_the_file_is_named_without_quoting_it(configure, fields, fix):
    configure(local=local(**fields))
    with pytest.raises(UsageError, match=fix) as raised:
        resolve("local/a/b")
    assert "s3cret" not in f"{raised.value} {raised.value.__context__}"


@pytest.mark.parametrize(
    ("written", "key"),
    [("plain", "plain"), ("${PART}-$PART", "x-x"), ("$!$$PART", "!$PART"), ("!echo run", "run")],
)
async def test_keys_and_headers_are_read_as_pi_reads_them(
    chat, configure, reply, monkeypatch, written, key
):
    monkeypatch.setenv("PART", "x")
    configure(local=local(chat.server.url, apiKey=written, headers={"X-Gate": written}))
    chat.says("Hi")
    await reply(resolve("local/a/b"))
    headers = chat.server.requests[0].headers
    assert (headers["authorization"], headers["x-gate"]) == (f"Bearer {key}", key)


async def test_a_key_command_that_fails_is_not_quoted(chat, configure, reply):
    configure(local=local(chat.server.url, apiKey="!echo s3cret && exit 3"))
    error = (await reply(resolve("local/a/b"))).error_message
    assert "exited with 3" in error and "s3cret" not in error


async def test_a_model_overrides_its_provider_field_by_field(chat, configure, reply):
    model = {"id": "m", "maxTokens": 9, "samplingParams": {"seed": 1}}
    model["compat"] = {"maxTokensField": "max_completion_tokens"}
    compat = {"supportsUsageInStreaming": False, "maxTokensField": "max_tokens"}
    configure(local=local(f"{chat.server.url}/v1/?version=2", models=[model], compat=compat))
    chat.says("Hi")
    await reply(resolve("local/m"))
    [request] = chat.server.requests
    assert request.target == "/v1/chat/completions?version=2"
    assert request.body.keys() == {"model", "stream", "messages", "seed", "max_completion_tokens"}


def test_the_file_changes_a_built_in_provider_at_once(configure):
    for price in (3, 4):
        overrides = {"gpt-4o": {"cost": {"input": price}}}
        configure(
            openai={"baseUrl": "http://127.0.0.1:1", "apiKey": "k", "modelOverrides": overrides}
        )
        model = resolve("openai/gpt-4o", retries=0)
        assert (model.base_url, model.prices[:2], model.retries) == (
            "http://127.0.0.1:1",
            (price, 10),
            0,
        )


def test_the_key_can_be_left_to_each_request(configure):
    configure(local=local(apiKey="$UNSET_API_KEY"))
    assert all(resolve(name, api_key="").api_key == "" for name in ("openai/gpt-4o", "local/a/b"))


def test_the_usual_key_goes_only_to_the_usual_server(configure, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    configure(local=local())
    assert OpenAICompletions("m").api_key == "k"
    assert not OpenAICompletions("m", base_url="http://127.0.0.1:1").api_key
    assert not resolve("local/a/b").api_key
    with pytest.raises(UsageError, match="ANTHROPIC_API_KEY"):
        AnthropicMessages("m")


def test_the_listing_has_the_models_that_can_be_used(configure, monkeypatch):
    configure(local=local(), locked=local(apiKey="$UNSET_API_KEY"))
    monkeypatch.setenv("DEEPSEEK_API_KEY", "k")
    assert list(dict.fromkeys(model.provider for model in available())) == ["local", "deepseek"]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_resolving_imports_no_http_library():
    done = python(
        "import sys; from pillion.models import resolve\n"
        "for name in ('ollama', 'openai', 'anthropic'): resolve(f'{name}/m', api_key='k')\n"
        "print({'aiohttp', 'pydantic_ai'} & sys.modules.keys())"
    )
    assert done.stdout.strip() == "set()"


@pytest.mark.parametrize("code", ["m.resolve('google/gemini', api_key='k')", "m.PydanticAI"])
def test_a_missing_extra_names_its_install_command(code):
    done = python(f"import sys, pillion.models as m; sys.modules['pydantic_ai'] = None; {code}")
    assert re.search(r"UsageError: .*pip install '\.\[providers\]'", done.stderr)


def test_every_public_name_exists():
    assert all(getattr(models, name) for name in models.__all__)


async def test_the_examples_in_the_docs_run(chat, home, capsys):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")
    page = page.replace("http://127.0.0.1:8080", chat.server.url)
    (home / "models.json").write_text(re.search(r"```json\n(.*?)```", page, re.S)[1])
    chat.says("Hello")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(code, names)
    for name in ("model", "direct", "wrapped"):
        await names["greet"](names[name])
    assert capsys.readouterr().out.count("Hello") == 3


def test_the_file_may_have_comments_and_trailing_commas(home):
    text = """{ // Ada's "own
      "providers": {"local": {
        "baseUrl": "http://127.0.0.1:1/v1", "api": "openai-completions", // here
        "models": [{"id": "a\\",]//b",}, // last
      ],},},
    }"""
    (home / "models.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert resolve('local/a",]//b').base_url == "http://127.0.0.1:1/v1"


def test_a_broken_file_is_named_with_the_place(home):
    (home / "models.json").write_text('// Mine\n{"a": [1,], "apiKey": s3cret}')
    with pytest.raises(UsageError, match=r"models\.json: Expecting value: line 2 column 23 "):
        resolve("local/a")


def test_a_star_import_needs_no_extra():
    code = "import sys; sys.modules['pydantic_ai'] = None; from pillion.models import *"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_field_in_another_case_is_not_ignored(configure):
    configure(openai={"baseURL": "http://127.0.0.1:1/v1", "APIKey": "k"})
    model = resolve("openai/gpt-4o")
    assert (model.base_url, model.api_key) == ("http://127.0.0.1:1/v1", "k")


def test_a_price_must_be_a_number(configure):
    configure(local=local(models=[{"id": "a", "cost": {"input": float("nan")}}]))
    with pytest.raises(UsageError, match=r"cost\.input .* finite"):
        resolve("local/a")
