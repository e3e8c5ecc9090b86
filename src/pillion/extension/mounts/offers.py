"""The operations of a manifest that a model may be told of."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

from pillion.extension.mounts.signature import ForeignSignature
from pillion.operations import approvals
from pillion.operations.descriptor import Descriptor, Json
from pillion.operations.remote import descriptors
from pillion.presentation.text import clean, clip

MAX_DESCRIPTION_BYTES = 2000
MAX_REASON_BYTES = 300


@dataclass(eq=False)
class Offer:
    descriptor: Descriptor
    unavailable: str | None
    """Why the daemon does not take calls of it just now."""
    label: str
    """The operation's name, with `@version` if there are several."""

    @functools.cached_property
    def description(self) -> str:
        text = clean(self.descriptor.description[: 2 * MAX_DESCRIPTION_BYTES]).strip()
        return clip(text, MAX_DESCRIPTION_BYTES) or self.label

    @functools.cached_property
    def signature(self) -> ForeignSignature:
        return ForeignSignature(self.descriptor.schemas)


def offers(manifest: Json) -> list[Offer]:
    """By name and version, whatever the daemon's order. It raises for a malformed manifest."""
    found = descriptors(manifest)
    entries = {(entry["name"], entry["version"]): entry for entry in manifest["operations"]}
    keys = sorted(key for key, descriptor in found.items() if _is_for_models(descriptor))
    repeated = {one[0] for one, other in itertools.pairwise(keys) if one[0] == other[0]}
    return [
        Offer(
            found[name, version],
            _reason(entries[name, version]),
            " ".join(clean(name).split()) + (f"@{version}" if name in repeated else ""),
        )
        for name, version in keys
    ]


def _is_for_models(descriptor: Descriptor) -> bool:
    """Under whatever name, a model must never be able to settle its own request for approval."""
    approves = approvals.RESOLVE_PERMISSION in descriptor.permissions
    return not approves and descriptor.name.strip().lower() not in approvals.BUILT_IN


def _reason(entry: Json) -> str | None:
    if entry.get("available", True):
        return None
    said = clean((entry.get("unavailableReason") or "")[: 2 * MAX_REASON_BYTES])
    return clip(" ".join(said.split()), MAX_REASON_BYTES) or "It is not available just now."
