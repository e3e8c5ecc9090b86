"""Models: `resolve("provider/id")`, or an adapter built by hand."""

from lazy_loader import attach_stub

__getattr__, _, __all__ = attach_stub(__name__, __file__)
__all__.remove("PydanticAI")  # it needs an extra, and `import *` and `help` fetch all of these
__dir__ = __all__.copy
