from .server import Hub as Hub
from .server import serve as serve
from .settings import Settings as Settings
