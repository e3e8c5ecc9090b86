"""Pi's events, and what a handler may return from each.

Each handler's result is chained into the event that the next one sees, by the same rules on every
host. The classes load on first use, since most launches need only a few.
"""

from typing import TYPE_CHECKING

from pillion.lazy import on_first_use

_NAMES = {
    "base": "Block Event EventName Json ToolCall",
    "catalog": "EVENTS",
    "lifecycle": "SessionShutdownEvent SessionStartEvent",
    "results": """
        BeforeAgentStartResult BoundaryResult ContextResult EventResult InputResult
        MessageEndResult ResourcesResult SessionResult ToolResultPatch UserBashResult
    """,
    "run": """
        AfterProviderResponseEvent AgentBeforeSettleEvent AgentEndEvent AgentSettledEvent
        AgentStartEvent BeforeAgentStartEvent BeforeProviderRequestEvent ContextEvent InputEvent
        MessageEndEvent MessageStartEvent MessageUpdateEvent TurnEndEvent TurnStartEvent
    """,
    "session": """
        ModelSelectEvent ResourcesDiscoverEvent SessionBeforeCompactEvent SessionBeforeForkEvent
        SessionBeforeSwitchEvent SessionBeforeTreeEvent SessionCompactEvent SessionTreeEvent
        ThinkingLevelSelectEvent UIPromptEndEvent UIPromptStartEvent UserBashEvent
    """,
    "tools": """
        ToolExecutionEndEvent ToolExecutionStartEvent ToolExecutionUpdateEvent ToolResultEvent
    """,
}

if TYPE_CHECKING:
    from pillion.events.base import *  # noqa: F403
    from pillion.events.catalog import *  # noqa: F403
    from pillion.events.lifecycle import *  # noqa: F403
    from pillion.events.results import *  # noqa: F403
    from pillion.events.run import *  # noqa: F403
    from pillion.events.session import *  # noqa: F403
    from pillion.events.tools import *  # noqa: F403
else:
    _MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_MODULES)
    __getattr__, __dir__ = on_first_use(__name__, _MODULES)
