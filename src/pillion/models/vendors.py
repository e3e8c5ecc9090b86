"""Makes pydantic-ai's models from Pi's names for providers and APIs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from pillion.errors import UsageError, how_to_install
from pillion.models.protocol import Model

# Pi's name for an API: pydantic-ai's name, its extra, and the argument for the base URL.
_APIS = {
    "google-generative-ai": ("google", "google", "base_url"),
    "google-vertex": ("google-cloud", "google", "base_url"),
    "bedrock-converse-stream": ("bedrock", "bedrock", "base_url"),
    "azure-openai-responses": ("azure-responses", "openai", "azure_endpoint"),
}


def for_api(api: str, model_id: str, settings: Mapping[str, Any]) -> Model:
    if api not in _APIS:
        known = ["openai-completions", "openai-responses", "anthropic-messages", *_APIS]
        raise UsageError(f'Pillion does not speak {api!r}. Set "api" to one of {", ".join(known)}.')
    name, extra, url_argument = _APIS[api]
    try:
        import_module(f"pydantic_ai.models.{extra}")
    except ImportError:
        raise UsageError(
            f"{settings['provider']} needs the providers extra. {how_to_install('providers')}, "
            f"or pip install 'pydantic-ai-slim[{extra}]'."
        ) from None
    return _adapter(name, model_id, settings, url_argument)


def for_provider(name: str, model_id: str, settings: Mapping[str, Any]) -> Model | None:
    """A model of a provider that only pydantic-ai knows, if it is installed and knows it."""
    if find_spec("pydantic_ai") is None:
        return None
    from pydantic_ai.exceptions import UserError
    from pydantic_ai.providers import infer_provider_class

    try:
        infer_provider_class(name)
    except ValueError:
        return None
    except ImportError as error:
        raise UsageError(f"{name} is not installed: {error}") from None
    try:
        if "api_key" not in settings:
            _make(name, model_id, {}, "")  # A missing key is reported now, not in a reply.
    except (ImportError, UserError) as error:
        raise UsageError(f"Cannot use {name}: {error}") from None
    return _adapter(name, model_id, {"provider": name, **settings}, "base_url")


def _adapter(name: str, model_id: str, given: Mapping[str, Any], url_argument: str) -> Model:
    from pillion.models.pydantic_ai import PydanticAI

    settings = {key: value for key, value in given.items() if key not in ("compat", "force")}
    url = settings.pop("base_url", None)
    if name == "azure-responses" and not (url or os.environ.get("AZURE_OPENAI_ENDPOINT")):
        raise UsageError('Azure has no endpoint. Set AZURE_OPENAI_ENDPOINT, or "baseUrl".')
    if url and name == "google":
        url = url.rstrip("/").removesuffix("/v1beta")  # Pi's URL has the version; the SDK adds it.
    if body := settings.pop("extra_body", None):
        settings["model_settings"] = {"extra_body": body, **settings.get("model_settings", {})}
    make: Callable[[str], Any] = partial(_make, name, model_id, {url_argument: url} if url else {})
    return PydanticAI(make, id=model_id, **settings)


def _make(name: str, model_id: str, arguments: Mapping[str, str], key: str) -> Any:
    from pydantic_ai.models import infer_model
    from pydantic_ai.providers import infer_provider_class

    arguments = {**arguments, "api_key": key} if key else arguments
    model: Any = infer_model(f"{name}:{model_id}", lambda k: infer_provider_class(k)(**arguments))
    if name == "bedrock":
        # The adapter does the retrying, and pydantic-ai has no setting to stop botocore's.
        model.client.meta.events.unregister(
            "needs-retry.bedrock-runtime", unique_id="retry-config-bedrock-runtime"
        )
    return model
