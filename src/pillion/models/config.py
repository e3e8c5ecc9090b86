"""`models.json`, in Pi's format. Fields that Pillion does not use are ignored."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, FiniteFloat, PositiveInt, ValidationError, model_validator

from pillion.errors import UsageError
from pillion.home import home, read_json
from pillion.messages import Wire
from pillion.models.prices import Prices

COMMAND_TIMEOUT = 30


class Written(Wire):
    """Part of a file that people write. `baseURL` must not pass for a field to ignore."""

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        names = {str(field.alias).lower(): field.alias for field in cls.model_fields.values()}
        return {names.get(str(key).lower(), key): value for key, value in given.items()}


class _Rates(Written):
    input: FiniteFloat | None = None
    output: FiniteFloat | None = None
    cache_read: FiniteFloat | None = None
    cache_write: FiniteFloat | None = None

    def over(self, base: Prices) -> Prices:
        given = {name: getattr(self, name) for name in _Rates.model_fields}
        return base._replace(**{name: rate for name, rate in given.items() if rate is not None})


class _Tier(_Rates):
    input_tokens_above: int


class _Cost(_Rates):
    tiers: list[_Tier] | None = None

    def over(self, base: Prices) -> Prices:
        if self.tiers is not None:
            tiers = tuple((tier.input_tokens_above, tier.over(Prices())) for tier in self.tiers)
            base = base._replace(tiers=tiers)
        return super().over(base)


class Layer(Written):
    """Settings that a provider, a model or an override lays over those before it."""

    api: str | None = None
    base_url: str | None = None
    headers: dict[str, str] | None = Field(default=None, repr=False)
    compat: dict[str, Any] | None = None
    input: list[Literal["text", "image"]] | None = None
    cost: _Cost | None = None
    reasoning: bool | None = None
    thinking_level_map: dict[str, str | None] | None = None
    context_window: PositiveInt | None = None
    max_tokens: PositiveInt | None = None
    sampling_params: dict[str, Any] | None = None

    def settings(self, prices: Prices | None) -> dict[str, Any]:
        """The adapter arguments that this gives."""
        given = {
            "api": self.api,
            "base_url": self.base_url,
            "headers": self.headers,
            "compat": self.compat,
            "images": None if self.input is None else "image" in self.input,
            "prices": self.cost and self.cost.over(prices or Prices()),
            "reasoning": self.reasoning,
            "thinking_levels": self.thinking_level_map,
            "context_window": self.context_window,
            "max_tokens": self.max_tokens,
            "extra_body": self.sampling_params,
        }
        return {name: value for name, value in given.items() if value is not None}


class ModelEntry(Layer):
    id: str
    type: str = "chat"


class ProviderEntry(Layer):
    api_key: str | None = Field(default=None, repr=False)
    auth_header: bool = False
    models: list[ModelEntry] = Field(default=[])
    model_overrides: dict[str, Layer] = Field(default={})

    @property
    def chat_models(self) -> dict[str, ModelEntry]:
        return {model.id: model for model in self.models if model.type == "chat"}


class Config:
    """The file as it is now. A provider is checked when it is asked for."""

    def __init__(self) -> None:
        self.path: Path = home() / "models.json"
        self.providers: dict[str, Any] = read_json(self.path).get("providers", {})
        if not isinstance(self.providers, dict):
            raise UsageError(f'"providers" in {self.path} must be an object. Fix the file.')

    def provider(self, name: str) -> ProviderEntry | None:
        if name not in self.providers:
            return None
        try:
            return ProviderEntry.model_validate(self.providers[name])
        except ValidationError as error:
            # Not pydantic's own text, which quotes the input and so the key.
            first = error.errors()[0]
            place = ".".join(map(str, ("providers", name, *first["loc"])))
            reason = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise UsageError(f"{place} in {self.path} is wrong: {reason}. Fix the file.")

    def secret(self, value: str) -> str | Callable[[], str]:
        """A key or header: a literal, with `$NAME` for a variable, or `!command`."""
        if value.startswith("!"):
            return partial(_run, value[1:], self.path)

        def expand(found: re.Match[str]) -> str:
            if escaped := found[1]:
                return escaped
            name = found[2] or found[3]
            if not os.environ.get(name):
                raise UsageError(f"{self.path} needs the variable {name}, which is empty. Set it.")
            return os.environ[name]

        return re.sub(r"\$(?:([$!])|\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))", expand, value)


def _run(command: str, path: Path) -> str:
    import subprocess

    # The errors quote neither the command nor its output: either may hold the key.
    try:
        done = subprocess.run(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=COMMAND_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        outcome = f"took over {COMMAND_TIMEOUT} s"
    else:
        if not done.returncode and done.stdout.strip():
            return done.stdout.decode(errors="replace")
        outcome = f"exited with {done.returncode}" if done.returncode else "printed nothing"
    raise UsageError(f"A !command in {path} {outcome}. Run it in a shell to see why.")
