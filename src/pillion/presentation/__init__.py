"""What the model reads of a call, what is stored of it, and how that is drawn.

The names here are for extensions that show or store other people's text themselves.
"""

from typing import TYPE_CHECKING

from pillion.lazy import on_first_use

if TYPE_CHECKING:
    from pillion.presentation.names import is_secret_variable
    from pillion.presentation.redaction import MARKER, redact, scrub
    from pillion.presentation.text import byte_size, clean, clip

__all__ = ["MARKER", "byte_size", "clean", "clip", "is_secret_variable", "redact", "scrub"]

_MODULES = {
    "MARKER": "redaction",
    "byte_size": "text",
    "clean": "text",
    "clip": "text",
    "is_secret_variable": "names",
    "redact": "redaction",
    "scrub": "redaction",
}

if not TYPE_CHECKING:
    __getattr__, __dir__ = on_first_use(__name__, _MODULES)
