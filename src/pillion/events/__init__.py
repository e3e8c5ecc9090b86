"""Pi's events, and what a handler may return from each.

Each handler's result is chained into the event that the next one sees, by the same rules on every
host. The classes load on first use, since most launches need only a few.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
