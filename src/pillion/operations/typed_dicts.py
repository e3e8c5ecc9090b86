"""On Python 3.11, pydantic refuses `typing.TypedDict`, though only because it cannot see
configuration that one inherits. It offers no option, and its public hook cannot stand in for a
recursive one. So this lifts the check, and is loaded only once pydantic has refused a type."""

from __future__ import annotations

import contextlib
import threading
import typing
from collections.abc import Iterator
from typing import Any

from pydantic._internal import _decorators, _generate_schema

_patching = threading.RLock()


@contextlib.contextmanager
def admitted() -> Iterator[None]:
    def known_bases(tp: type[Any]) -> tuple[type[Any], ...]:
        forgotten = typing.is_typeddict(tp) and not hasattr(tp, "__orig_bases__")
        return () if forgotten else get_bases(tp)

    with _patching:
        supported, get_bases = _generate_schema._SUPPORTS_TYPEDDICT, _decorators.get_bases
        _generate_schema._SUPPORTS_TYPEDDICT, _decorators.get_bases = True, known_bases
        try:
            yield
        finally:
            _generate_schema._SUPPORTS_TYPEDDICT, _decorators.get_bases = supported, get_bases
