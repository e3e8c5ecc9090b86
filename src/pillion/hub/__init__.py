"""The Hub: a server for Tandry protocol 1 that stores rooms and their mail."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
