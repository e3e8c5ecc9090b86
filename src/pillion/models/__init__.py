"""Models: `resolve("provider/id")`, or an adapter built by hand."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pillion.lazy import on_first_use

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
    __getattr__, __dir__ = on_first_use(__name__, _MODULES)
