"""What a backend is, and those over the environment and the system's keyring."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Protocol
from urllib.parse import quote

from pydantic import SecretStr

from pillion import PillionError, UsageError
from pillion.errors import how_to_install
from pillion.home import home
from pillion.presentation import is_secret_variable


@dataclass(frozen=True, slots=True)
class Record:
    """What may be shown of a secret. It never holds the value."""

    name: str
    configured: bool = True
    expires_at: datetime | None = None
    scope: str | None = None
    problem: str | None = None
    """Why it cannot be read."""


class Backend(Protocol):
    """Somewhere that secrets are kept. Its methods may block.

    `/secrets` also offers whichever of these it has: `store(name, value: SecretStr)`,
    `rotate(name)` and `revoke(name)`. Backends that are equal are shown once.
    """

    @property
    def source(self) -> str: ...
    def list(self) -> Sequence[Record]: ...
    def reveal(self, name: str) -> SecretStr | None: ...


def explain(error: Exception) -> str:
    """Another's exception may quote a value, so only its kind is told."""
    if isinstance(error, PillionError):
        return str(error)
    return error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__


def is_name(name: str) -> bool:
    """Whether it is safe as a file's name on every system."""
    return bool(re.fullmatch(r"\w[\w.@+ -]{0,99}(?<![. ])", name))


def require_name(name: str) -> str:
    if not is_name(name):  # it is not quoted, since it may be a value typed in the wrong place
        raise UsageError("A secret's name is up to 100 letters, digits, spaces and ._-@+ only.")
    return name


def from_extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"{error.name} is not installed. {how_to_install('secrets')}"
        raise UsageError(message) from None


@dataclass(frozen=True)
class Env:
    """Secrets by name, from the variables given for them.

    By default, each variable that is named like a secret, under its own name.
    """

    variables: Mapping[str, str] | None = None
    source: ClassVar[str] = "env"

    def list(self) -> Sequence[Record]:
        return [Record(name, self.reveal(name) is not None) for name in self._variables()]

    def reveal(self, name: str) -> SecretStr | None:
        value = os.environ.get(self._variables().get(name, ""))
        return SecretStr(value) if value else None

    def _variables(self) -> Mapping[str, str]:
        if self.variables is not None:
            return self.variables
        return {name: name for name in sorted(os.environ) if is_secret_variable(name)}


@dataclass(frozen=True)
class Keyring:
    """The system's keyring, with each secret's name as the user name under `service`.

    A keyring cannot be listed, so an empty file stands for each name that was stored here.
    `names` adds those that are put there in some other way.
    """

    service: str = "pillion"
    names: Sequence[str] = ()
    source: ClassVar[str] = "keyring"

    def list(self) -> Sequence[Record]:
        stored = (marker.name for marker in self._markers.glob("*"))
        names = sorted({*self.names, *filter(is_name, stored)})
        return [Record(name, self.reveal(name) is not None) for name in names]

    def reveal(self, name: str) -> SecretStr | None:
        with _keyring() as keyring:
            value = keyring.get_password(self.service, name)
        return SecretStr(value) if value else None

    def store(self, name: str, value: SecretStr) -> None:
        marker = self._markers / require_name(name)
        with _keyring() as keyring:
            keyring.set_password(self.service, name, value.get_secret_value())
        if self.reveal(name) != value:
            raise UsageError("The keyring did not keep the value. Check `keyring diagnose`.")
        marker.parent.mkdir(0o700, parents=True, exist_ok=True)
        marker.touch()

    def revoke(self, name: str) -> None:
        if self.reveal(name) is not None:
            with _keyring() as keyring:
                keyring.delete_password(self.service, name)
        if is_name(name):
            (self._markers / name).unlink(missing_ok=True)

    @property
    def _markers(self) -> Path:
        return home() / "keyring" / quote(self.service, safe="")


@contextlib.contextmanager
def _keyring() -> Iterator[Any]:
    keyring = from_extra("keyring")
    try:
        yield keyring
    except keyring.errors.KeyringError as error:
        message = f"The keyring cannot be used ({type(error).__name__}). See `keyring diagnose`."
        raise UsageError(message) from None
