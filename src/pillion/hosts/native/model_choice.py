"""Which model answers, and how hard it thinks."""

from __future__ import annotations

from typing import Any, cast

from pillion import models
from pillion.errors import UsageError
from pillion.events import Json
from pillion.hosts.native.project.settings import Settings
from pillion.models.protocol import LEVELS, Model, ThinkingLevel, nearest_level

NO_MODEL = (
    "There is no model. Name one with --model provider/id, and set its key, "
    "such as ANTHROPIC_API_KEY or OPENAI_API_KEY."
)


def find_model(name: Model | str, api_key: str | None = None) -> Model:
    """`provider/id`, or an id that only one available model has."""
    if isinstance(name, str) and "/" not in name:
        same = [name_of(model) for model in models.available() if model.id == name]
        name = same[0] if len(same) == 1 else name
    # The conversation retries, where a front end can see it and a person can stop it.
    return models.resolve(name, retries=0, **cast(Json, {"api_key": api_key} if api_key else {}))


def choose(
    settings: Settings, used: str | None, given: Model | None, fallback: Model | None
) -> tuple[Model | None, list[str]]:
    """What was given, else what the session used, else the default. With any warnings."""
    default = "/".join(filter(None, [settings.default_provider, settings.default_model]))
    model, warnings = given, []
    if fallback and used in (None, name_of(fallback)):
        model = given or fallback
    for name in filter(None, [used, fallback, settings.default_model and default]):
        try:
            model = model or find_model(name)
        except UsageError as error:
            warnings.append(f"{name} cannot be used. {error}")
    if model is None and (available := models.available()):
        model = find_model(name_of(available[0]))
    if model and warnings:
        warnings[-1] += f" Using {name_of(model)}."
    return model, warnings


def name_of(model: Model) -> str:
    return f"{model.provider}/{model.id}"


def window_of(model: Model | None) -> int:
    """0 if it is unknown."""
    return getattr(model, "context_window", 0)


def levels_of(model: Model | None) -> list[ThinkingLevel]:
    return list(getattr(model, "levels", LEVELS)) or ["off"]


def clamp(level: str, model: Model | None) -> ThinkingLevel:
    if level not in LEVELS:
        raise UsageError(f"The thinking level must be one of {', '.join(LEVELS)}.")
    return nearest_level(level, levels_of(model))


def describe(model: Model) -> Json:
    """Pi's `Model`, without its address and headers, which may hold keys."""
    prices: Any = getattr(model, "prices", None) or (0, 0, 0, 0)
    return {
        "id": model.id,
        "name": model.id,
        "api": getattr(model, "api", ""),
        "provider": model.provider,
        "reasoning": bool(getattr(model, "reasoning", False)),
        "input": ["text", "image"] if getattr(model, "images", True) else ["text"],
        "contextWindow": window_of(model),
        "maxTokens": getattr(model, "max_tokens", None) or 0,
        "cost": dict(zip(("input", "output", "cacheRead", "cacheWrite"), prices, strict=False)),
    }
