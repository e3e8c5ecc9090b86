"""Test extensions and agents offline: a scripted model, a host in this process, and real Pi."""

from lazy_loader import attach_stub

# Every pytest run imports this package for its plug-in.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
