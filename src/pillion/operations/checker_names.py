"""The names that a module defines only for type checkers, which its annotations may need."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Callable
from typing import Any


def checker_names(function: Callable[..., Any]) -> dict[str, Any]:
    """Run the `if TYPE_CHECKING:` blocks of a function's module, in a copy of its namespace."""
    try:
        module = ast.parse("".join(inspect.findsource(function)[0]))
    except (OSError, TypeError, SyntaxError):  # its source is gone, or has changed
        return {}
    names = dict(getattr(function, "__globals__", {}))
    for block in module.body:
        if isinstance(block, ast.If) and ast.unparse(block.test).split(".")[-1] == "TYPE_CHECKING":
            for statement in block.body:
                with contextlib.suppress(Exception):  # it may import what only stubs have
                    exec(compile(ast.Module([statement], []), "<TYPE_CHECKING>", "exec"), names)
    return names
