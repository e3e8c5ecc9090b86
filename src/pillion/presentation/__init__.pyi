from .names import is_secret_variable as is_secret_variable
from .redaction import MARKER as MARKER
from .redaction import redact as redact
from .redaction import scrub as scrub
from .text import byte_size as byte_size
from .text import clean as clean
from .text import clip as clip
