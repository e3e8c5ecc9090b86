"""The agent as a library: one typed call, a bounded step, or a whole conversation."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
