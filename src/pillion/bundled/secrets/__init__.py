"""`/secrets`: one command over every extension's credentials, whose values no model sees."""

from pillion import Extension
from pillion.bundled.secrets.backends import Backend, Env, Keyring, Record
from pillion.bundled.secrets.contribution import Secrets
from pillion.bundled.secrets.local import Local

__all__ = ["Backend", "Env", "Keyring", "Local", "Record", "Secrets"]

ext = Extension("secrets", description="List, store, reveal and revoke credentials.")

Secrets(ext, Env(), Local(), Keyring())
