"""The rest of the command line: extensions' flags, and the words that are left."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pillion.errors import UsageError
from pillion.extension.api import Extension
from pillion.extension.tool import suggest


def read_flags(
    words: Sequence[str], extensions: Iterable[Extension], command: str
) -> tuple[dict[str, bool | str | None], list[str]]:
    """The values of the extensions' flags, and the words that are left."""
    known = {f"--{name}": flag for each in extensions for name, flag in each.flags.items()}
    values: dict[str, bool | str | None] = {}
    rest: list[str] = []
    remaining = iter(words)
    for word in remaining:
        option, equals, value = word.partition("=")
        if word == "--":
            rest += remaining
        elif not is_option(word):
            rest.append(word)
        elif option not in known:
            advice = suggest(option, known) or f" See `pillion {command} --help`."
            raise UsageError(f"There is no option {option}.{advice}")
        elif isinstance(known[option].default, bool):
            if equals and value.lower() not in ("true", "false"):
                raise UsageError(f"{option} is a switch. Give it alone, or as {option}=false.")
            values[option[2:]] = value.lower() != "false"
        elif (given := value if equals else next(remaining, None)) is None:
            raise UsageError(f"{option} needs a value.")
        else:
            values[option[2:]] = given
    return values, rest


def is_option(word: str) -> bool:
    """A prompt may start with a dash too, but then its first word is no option's name."""
    name = word.partition("=")[0]
    return name.startswith("-") and name.lstrip("-")[:1].isalpha() and len(name.split()) == 1
