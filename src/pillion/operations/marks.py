"""Which strings in a reply are secrets. JSON cannot say so, and a model must not read them."""

from __future__ import annotations

from typing import Any

from pydantic_core import from_json, to_json

from pillion.operations.invocation import Invocation
from pillion.operations.values import leaves

_MANY = 32


def secrets_in(data: bytes, call: Invocation) -> list[str]:
    """Only those that `data` holds, so that the list tells its reader nothing new."""
    concealed = call.find_secrets(data) if call.find_secrets else ()
    if not concealed and not call.secrets:
        return []
    found = set(concealed)
    if secrets := list(call.secrets):
        whole = _values_in(data) if len(secrets) > _MANY else ()  # spares a search for each
        found.update(s for s in secrets if s in whole or to_json(s)[1:-1] in data)
    return sorted(found)


def _values_in(data: bytes) -> set[str]:
    try:
        return set(leaves(from_json(data)))
    except ValueError:  # a number of too many digits, which its reader will refuse
        return set()


def pack(data: bytes, call: Invocation) -> bytes:
    """For storing: compact JSON is one line, and its secrets follow on a second."""
    secrets = secrets_in(data, call)
    return b"%b\n%b" % (data, to_json(secrets)) if secrets else data


def unpack(stored: bytes, secrets: set[str]) -> bytes:
    """The JSON again. Its secrets are added to `secrets`."""
    data, _, listed = stored.partition(b"\n")
    if listed:
        secrets.update(from_json(listed))
    return data


def collect(reply: Any, secrets: set[str]) -> None:
    """Add what a reply lists to `secrets`."""
    if type(reply) is dict and type(reply.get("secrets")) is list:
        secrets.update(each for each in reply["secrets"] if type(each) is str)
