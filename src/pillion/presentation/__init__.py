"""What the model reads of a call, what is stored of it, and how that is drawn.

The names here are for extensions that show or store other people's text themselves.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
