"""Write agent tools, guards and commands once in Python."""

from lazy_loader import attach_stub

__version__ = "0.1.0"

# Each launch pays only for the names that it uses. `__init__.pyi` lists them.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
