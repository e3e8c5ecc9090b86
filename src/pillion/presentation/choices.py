"""One entry of a multi-select list."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Choice:
    """Something that a person can pick.

    Args:
        value: What the dialog returns for it.
        label: What is shown, if not the value.
        description: A note beside the label.
        shortcut: A key that toggles it.
        toggleable: If false, it has no box and picking it ends the dialog with its value alone.
        checked: Whether it starts out ticked.
    """

    value: str
    label: str | None = None
    description: str | None = None
    shortcut: str | None = None
    toggleable: bool = True
    checked: bool = False
