"""Keys under Pi's names, which extensions' shortcuts and components use on every host."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindingsBase, KeyPress
from prompt_toolkit.key_binding.key_processor import KeyProcessor
from prompt_toolkit.keys import Keys

from pillion.presentation.text import clean

_SHIFT_ENTER = ("\x1b[27;2;13~", "\x1b[13;2u")
ANSI_SEQUENCES.update(dict.fromkeys(_SHIFT_ENTER, Keys.ControlM))

_NAMES = {
    "c-m": "enter",
    "c-i": "tab",
    "c-h": "backspace",
    "c-@": "ctrl+space",
    " ": "space",
    "pageup": "pageUp",
    "pagedown": "pageDown",
    "<bracketed-paste>": "paste",
}
_ALIASES = {"esc": "escape", "return": "enter"}


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    """`enter`, `ctrl+o`, `alt+up`, `paste`, or a character."""
    pasted: str = ""


class Keyboard(KeyProcessor):
    """Offers each key to `take`. What that leaves goes to prompt_toolkit's Emacs bindings."""

    def __init__(self, editing: KeyBindingsBase, take: Callable[[Key], bool]) -> None:
        super().__init__(editing)
        self._take = take

    def feed_multiple(self, key_presses: list[KeyPress], first: bool = False) -> None:
        waiting = deque(key_presses)
        while waiting:
            presses = [waiting.popleft()]
            # Alt is sent as an Escape that comes in one read with its key.
            joined = waiting and waiting[0].key not in (Keys.Escape, Keys.BracketedPaste)
            if presses[0].key == Keys.Escape and joined:
                presses.append(waiting.popleft())
            if not self._take(_key(presses)):
                super().feed_multiple(presses, first)
                self.process_keys()


def _key(presses: list[KeyPress]) -> Key:
    *alt, press = presses
    name = press.key.value if isinstance(press.key, Keys) else press.key
    name = _NAMES.get(name) or name.replace("c-", "ctrl+").replace("s-", "shift+")
    if name == "paste":
        return Key(name, clean(re.sub(r"\r\n?", "\n", press.data)))
    if press.data in _SHIFT_ENTER:
        name = "shift+enter"
    if alt and name.isupper():
        name = f"shift+{name.lower()}"
    return Key(f"alt+{name}" if alt else name)


def same_key(written: str, pressed: str) -> bool:
    """Whether a shortcut, spelled in any order or case, means this key."""

    def parts(name: str) -> set[str]:
        return {_ALIASES.get(part, part) for part in name.lower().split("+")}

    return parts(written) == parts(pressed)
