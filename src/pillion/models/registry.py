"""From "provider/id" to a model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pillion import models
from pillion.errors import UsageError, how_to_install
from pillion.models import catalog
from pillion.models.config import Config, ProviderEntry
from pillion.models.protocol import Model

_ADAPTERS = {
    catalog.COMPLETIONS: "OpenAICompletions",
    catalog.RESPONSES: "OpenAIResponses",
    catalog.ANTHROPIC: "AnthropicMessages",
}
_MERGED = ("headers", "compat", "thinking_levels", "extra_body")


def resolve(model: str | Model, **settings: Any) -> Model:
    """The model that "provider/id" names. A model object comes back as it is.

    `settings` are adapter arguments, such as `retries=0`, and win over `models.json`.
    With `api_key=""` no key is needed yet: each request can bring its own.
    """
    if not isinstance(model, str):
        if not callable(getattr(model, "stream", None)):
            raise UsageError(
                f'A model is "provider/id" or has a stream method; {type(model).__name__} is '
                "neither. Wrap one of pydantic-ai's in pillion.models.PydanticAI."
            )
        return model
    provider, _, model_id = model.strip().partition("/")
    config = Config()
    if not provider or not model_id:
        named = [name for name in _names(config) if name.partition("/")[2] == model]
        example = named[0] if named else "anthropic/claude-haiku-4-5"
        raise UsageError(f'Name the model as "provider/id", such as "{example}", not {model!r}.')
    return _build(config, provider, model_id, settings)


def available() -> list[Model]:
    """The models of `models.json`, then the well-known ones, that have their keys."""
    config = Config()
    found = []
    for name in _names(config):
        provider, _, model_id = name.partition("/")
        with suppress(UsageError):
            found.append(_build(config, provider, model_id, {}))
    return found


def _names(config: Config) -> list[str]:
    names = [
        f"{provider}/{model}"
        for provider in config.providers
        if (entry := config.provider(provider))
        for model in entry.chat_models
    ]
    names += [f"{provider}/{model}" for provider, ids in catalog.MODELS.items() for model in ids]
    return list(dict.fromkeys(names))


def _build(config: Config, provider: str, model_id: str, given: Mapping[str, Any]) -> Model:
    built_in, entry = catalog.PROVIDERS.get(provider), config.provider(provider)
    settings: dict[str, Any] = {"provider": provider}
    if built_in:
        base_url = os.environ.get(built_in.url_variable or "") or built_in.base_url
        _merge(settings, {"api": built_in.api, "base_url": base_url, **built_in.settings})
        _merge(settings, catalog.facts(provider, model_id))
    elif entry is None:
        return _from_pydantic_ai(config, provider, model_id, given)
    elif model_id not in entry.chat_models:
        raise UsageError(
            f"{provider} has no model {model_id!r}. {_choices(model_id, entry.chat_models)}"
            f'Add it to "models" in {config.path}.'
        )
    if entry:
        _configure(settings, config, entry, model_id, needs_key="api_key" not in given)
    _merge(settings, given)

    if "api_key" not in settings and built_in and (variable := built_in.key_variable):
        settings["api_key"] = os.environ.get(variable, "").strip()
        if not settings["api_key"]:
            raise UsageError(
                f'No API key for {provider}. Set {variable}, or "apiKey" in {config.path}.'
            )
    settings.setdefault("api_key", "")
    api = settings.pop("api", None)
    if api is None or (api in _ADAPTERS and not settings.get("base_url")):
        missing = "baseUrl" if api else "api"
        raise UsageError(f'{provider} has no "{missing}". Add it in {config.path}.')
    if api not in _ADAPTERS:
        from pillion.models.vendors import for_api

        return for_api(api, model_id, settings)
    adapter: type[Any] = getattr(models, _ADAPTERS[api])
    built: Model = adapter(model_id, **settings)
    return built


def _configure(
    settings: dict[str, Any], config: Config, entry: ProviderEntry, model_id: str, needs_key: bool
) -> None:
    model = entry.chat_models.get(model_id)
    if model:
        settings |= {"images": False, "reasoning": False}  # Pi's defaults for a declared model.
    for layer in (entry, model, entry.model_overrides.get(model_id)):
        if layer:
            _merge(settings, layer.settings(settings.get("prices")))
    if entry.auth_header:
        _merge(settings, {"compat": {"authHeader": True}})
    if force := settings.get("compat", {}).get("force"):
        settings["force"] = force
    if headers := settings.get("headers"):
        settings["headers"] = {name: config.secret(value) for name, value in headers.items()}
    if entry.api_key and needs_key:
        settings["api_key"] = config.secret(entry.api_key)


def _merge(settings: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for name, value in layer.items():
        settings[name] = {**settings.get(name, {}), **value} if name in _MERGED else value


def _from_pydantic_ai(
    config: Config, provider: str, model_id: str, given: Mapping[str, Any]
) -> Model:
    from pillion.models.vendors import for_provider

    if found := for_provider(provider, model_id, given):
        return found
    raise UsageError(
        f"There is no provider {provider!r}. "
        f"{_choices(provider, [*config.providers, *catalog.PROVIDERS])}"
        f"Add your own in {config.path}. pydantic-ai's providers need an extra. "
        + how_to_install("providers")
    )


def _choices(wrong: str, names: Iterable[str]) -> str:
    from difflib import get_close_matches

    names = list(dict.fromkeys(names))
    if close := get_close_matches(wrong.lower(), names, 1, 0.75):
        return f"Did you mean {close[0]!r}? "
    return f"Choose from {', '.join(names[:30])}. " if names else ""
