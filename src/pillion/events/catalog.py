"""Every event's class, by its name."""

from pillion.events import base, lifecycle, run, session, tools

EVENTS: dict[str, type[base.Event]] = {
    kind.type: kind
    for module in (base, lifecycle, run, session, tools)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, base.Event) and hasattr(kind, "type")
}
