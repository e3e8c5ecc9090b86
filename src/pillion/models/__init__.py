"""Models: `resolve("provider/id")`, or an adapter built by hand."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pillion.models.adapter import Adapter
    from pillion.models.anthropic import AnthropicMessages
    from pillion.models.completions import OpenAICompletions
    from pillion.models.failures import is_overflow, is_transient
    from pillion.models.prices import Prices
    from pillion.models.protocol import Model, Request, ThinkingLevel
    from pillion.models.pydantic_ai import PydanticAI as PydanticAI
    from pillion.models.registry import available, resolve
    from pillion.models.responses import OpenAIResponses

# Without `PydanticAI`, which needs an extra: `import *` and `help` fetch all of these.
__all__ = [
    "Adapter",
    "AnthropicMessages",
    "Model",
    "OpenAICompletions",
    "OpenAIResponses",
    "Prices",
    "Request",
    "ThinkingLevel",
    "available",
    "is_overflow",
    "is_transient",
    "resolve",
]

_MODULES = {
    "Adapter": "adapter",
    "AnthropicMessages": "anthropic",
    "Model": "protocol",
    "OpenAICompletions": "completions",
    "OpenAIResponses": "responses",
    "Prices": "prices",
    "PydanticAI": "pydantic_ai",
    "Request": "protocol",
    "ThinkingLevel": "protocol",
    "available": "registry",
    "is_overflow": "failures",
    "is_transient": "failures",
    "resolve": "registry",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
