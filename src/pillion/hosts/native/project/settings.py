"""`settings.json`, in Pi's format. Fields that Pillion does not use are ignored."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, ValidationError

from pillion.agent.run import QueueMode
from pillion.errors import UsageError
from pillion.events import Json
from pillion.home import read_json
from pillion.models.config import Written
from pillion.models.protocol import ThinkingLevel


class Compaction(Written):
    enabled: bool = True
    reserve_tokens: NonNegativeInt = 16_384
    keep_recent_tokens: NonNegativeInt = 20_000


class Retry(Written):
    enabled: bool = True
    max_retries: NonNegativeInt = 3
    base_delay_ms: NonNegativeInt = 2000


class Settings(Written):
    default_provider: str | None = None
    default_model: str | None = None
    default_thinking_level: ThinkingLevel | None = None
    default_tools: list[str] | None = None
    default_project_trust: Literal["ask", "always", "never"] = "ask"
    steering_mode: QueueMode = "one-at-a-time"
    follow_up_mode: QueueMode = "one-at-a-time"
    compaction: Compaction = Field(default_factory=Compaction.model_construct)
    retry: Retry = Field(default_factory=Retry.model_construct)


def read_settings(*paths: Path) -> Settings:
    """Later files win, field by field."""
    merged: Json = {}
    settings = Settings.model_construct()  # most runs have no settings, and build no validator
    for path in paths:
        if not (given := read_json(path)):
            continue
        merged = _over(merged, given)
        try:
            settings = Settings.model_validate(merged)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise UsageError(f"{path}: {place}: {problem['msg']}. Fix the file.") from None
    return settings


def changed(settings: Settings, changes: Json) -> Settings:
    return Settings.model_validate(_over(settings.to_wire(), changes))


def _over(base: Json, top: Json) -> Json:
    both = (key for key in top if isinstance(top[key], dict) and isinstance(base.get(key), dict))
    return base | top | {key: base[key] | top[key] for key in both}
