"""The built-in providers, and facts about well-known models.

Any id works with a built-in provider. The facts, which are from Pi 1.11's catalogue, add a
context window, thinking levels and prices.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pillion.models.prices import Prices

COMPLETIONS = "openai-completions"
RESPONSES = "openai-responses"
ANTHROPIC = "anthropic-messages"


class Provider(NamedTuple):
    api: str
    base_url: str = ""
    key_variable: str | None = None
    url_variable: str | None = None
    settings: Mapping[str, Any] = {}


PROVIDERS = {
    "anthropic": Provider(
        ANTHROPIC, "https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
    ),
    "openai": Provider(RESPONSES, "https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "openrouter": Provider(
        COMPLETIONS,
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        settings={"compat": {"thinkingFormat": "openrouter"}},
    ),
    "deepseek": Provider(
        COMPLETIONS,
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        settings={
            "compat": {
                "thinkingFormat": "deepseek",
                "requiresReasoningContentOnAssistantMessages": True,
            }
        },
    ),
    "groq": Provider(COMPLETIONS, "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "cerebras": Provider(COMPLETIONS, "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "together": Provider(COMPLETIONS, "https://api.together.ai/v1", "TOGETHER_API_KEY"),
    "xai": Provider(RESPONSES, "https://api.x.ai/v1", "XAI_API_KEY"),
    "ollama": Provider(
        COMPLETIONS, "http://127.0.0.1:11434/v1", None, "OLLAMA_BASE_URL", {"force": "schema"}
    ),
    "llama.cpp": Provider(
        COMPLETIONS, "http://127.0.0.1:8080/v1", None, "LLAMA_BASE_URL", {"force": "schema"}
    ),
    "vllm": Provider(COMPLETIONS, "http://127.0.0.1:8000/v1", None, "VLLM_BASE_URL"),
    # These go through pydantic-ai. Google Cloud and AWS have their own ways to find credentials.
    "google": Provider("google-generative-ai", key_variable="GEMINI_API_KEY"),
    "google-vertex": Provider("google-vertex"),
    "amazon-bedrock": Provider("bedrock-converse-stream"),
    "azure": Provider("azure-openai-responses", key_variable="AZURE_OPENAI_API_KEY"),
}

_TOP = {"xhigh": "xhigh", "max": "max"}
_ALWAYS = {"off": None, "minimal": None, **_TOP}
_GPT = {"off": "none", "minimal": None, "xhigh": "xhigh"}


def _model(
    window: int, limit: int, levels: Mapping[str, str | None] | None, prices: Prices
) -> dict[str, Any]:
    return {
        "context_window": window,
        "max_tokens": limit,
        "reasoning": levels is not None,
        "thinking_levels": levels or {},
        "prices": prices,
    }


def _claude(
    levels: Mapping[str, str | None], prices: Prices, *, binds: bool = False
) -> dict[str, Any]:
    compat = {"forceAdaptiveThinking": True, "supportsMidConvoEffort": binds}
    return _model(1_000_000, 128_000, levels, prices) | {"compat": compat}


def _gpt(levels: Mapping[str, str | None], prices: Prices) -> dict[str, Any]:
    long = Prices(
        prices.input * 2, prices.output * 1.5, prices.cache_read * 2, prices.cache_write * 2
    )
    return _model(272_000, 128_000, levels, prices._replace(tiers=((272_000, long),)))


MODELS: dict[str, dict[str, dict[str, Any]]] = {
    "anthropic": {
        "claude-sonnet-5-6": _claude(_ALWAYS, Prices(2, 10, 0.1, 2.5), binds=True),
        "claude-sonnet-5-5": _claude(_ALWAYS, Prices(2, 10, 0.1, 2.5), binds=True),
        "claude-sonnet-5": _claude(_TOP, Prices(2, 10, 0.2, 2.5)),
        "claude-sonnet-4-6": _claude({"max": "max"}, Prices(3, 15, 0.3, 3.75)),
        "claude-opus-5-6": _claude(_ALWAYS, Prices(4, 20, 0.2, 5), binds=True),
        "claude-opus-5-5": _claude(_ALWAYS, Prices(4, 20, 0.2, 5), binds=True),
        "claude-opus-5": _claude(_TOP, Prices(5, 25, 0.5, 6.25), binds=True),
        "claude-opus-4-8": _claude(_TOP, Prices(5, 25, 0.5, 6.25)),
        "claude-opus-4-7": _claude(_TOP, Prices(5, 25, 0.5, 6.25)),
        "claude-opus-4-6": _claude({"max": "max"}, Prices(5, 25, 0.5, 6.25)),
        "claude-opus-4-5": _model(200_000, 64_000, {}, Prices(5, 25, 0.5, 6.25)),
        "claude-fable-5-2": _claude(_ALWAYS, Prices(8, 40, 0.2, 10), binds=True),
        "claude-haiku-5-5": _claude(
            {"minimal": None, **_TOP},
            Prices(0.1, 0.5, 0.01, 0.125, ((100_000, Prices(0.5, 2.5, 0.05, 0.625)),)),
            binds=True,
        ),
        "claude-haiku-4-5": _model(200_000, 64_000, {}, Prices(1, 5, 0.1, 1.25)),
    },
    "openai": {
        "gpt-6.2-sol": _gpt(_ALWAYS, Prices(2, 10, 0.1, 2.5)),
        "gpt-6.3-astra": _gpt(_ALWAYS, Prices(8, 40, 0.4, 10)),
        "gpt-6.1-terra": _gpt(_GPT | _TOP, Prices(1, 5, 0.05, 1.25)),
        "gpt-6-luna": _gpt(_GPT | _TOP, Prices(0.1, 0.5, 0.01, 0.125)),
        "gpt-5.5": _gpt(_GPT, Prices(5, 30, 0.5)),
        "gpt-5.4": _gpt(_GPT, Prices(2.5, 15, 0.25)),
        "gpt-5.4-mini": _model(400_000, 128_000, _GPT, Prices(0.75, 4.5, 0.075)),
        "gpt-4.1": _model(1_047_576, 32_768, None, Prices(2, 8, 0.5)),
        "gpt-4.1-mini": _model(1_047_576, 32_768, None, Prices(0.4, 1.6, 0.1)),
        "gpt-4o": _model(128_000, 16_384, None, Prices(2.5, 10, 1.25)),
        "gpt-4o-mini": _model(128_000, 16_384, None, Prices(0.15, 0.6, 0.075)),
    },
    "deepseek": {
        "deepseek-flash": _model(
            1_000_000, 384_000, {"minimal": None, "medium": None}, Prices(0.3, 1.2, 0.006)
        ),
        "deepseek-v4-pro": _model(
            1_000_000,
            384_000,
            {"minimal": None, "low": None, "medium": None},
            Prices(1.32, 3.96, 0.044),
        )
        | {"images": False},
    },
}


def facts(provider: str, model: str) -> Mapping[str, Any]:
    """Settings for a model of a built-in provider. A dated snapshot is like its model."""
    if known := MODELS.get(provider, {}).get(re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model)):
        return known
    if provider == "openrouter" and model.startswith("anthropic/"):
        return {"compat": {"cacheControlFormat": "anthropic"}}
    if provider == "anthropic" and not re.search(r"-(3|4(-[015])?(-\d{8})?$)", model):
        return {"compat": {"forceAdaptiveThinking": True}}  # Only older models take a budget.
    return {}
