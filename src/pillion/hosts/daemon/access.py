"""Who may call: tokens and their grants, and the hosts and origins that a request may name."""

from __future__ import annotations

import hashlib
import ipaddress
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from pillion.operations.approvals import RESOLVE_PERMISSION


@dataclass(frozen=True, slots=True)
class Grant:
    """The permissions that a token's calls may claim."""

    permissions: Collection[str] | None = None
    """None stands for all, but for that of approving."""
    approves: bool = False

    def limit(self, claimed: Iterable[str]) -> set[str]:
        held = set(claimed)
        approving = self.approves and RESOLVE_PERMISSION in held
        held.discard(RESOLVE_PERMISSION)
        if self.permissions is not None:
            held.intersection_update(self.permissions)
        return held | {RESOLVE_PERMISSION} if approving else held


class Access:
    def __init__(
        self, tokens: Mapping[str, Grant], hosts: Iterable[str] = (), *, public: bool = False
    ) -> None:
        """`hosts` are names by which it may be reached. If `public`, so is any IP address."""
        self._callers = {
            _digest(token): (hashlib.sha256(_encoded(token)).hexdigest()[:24], grant)
            for token, grant in tokens.items()
        }
        self._hosts = {"localhost", *(_host_name(host) or host for host in hosts)}
        self._public = public
        self._usual = ""

    def identify(self, token: str) -> tuple[str, Grant] | None:
        """The caller's id and grant. Only digests are compared, so timing betrays no token."""
        return self._callers.get(_digest(token))

    def welcomes(self, host: str, origin: str | None) -> bool:
        """A page in a browser can reach loopback, but gives itself away in these two headers."""
        if origin is not None and origin.lower().partition("://")[2] != host.lower():
            return False
        if host == self._usual and host:
            return True
        name = _host_name(host)
        try:
            known = name in self._hosts or ipaddress.ip_address(name).is_loopback or self._public
        except ValueError:
            return False
        if known:
            self._usual = host
        return known


def _digest(token: str) -> bytes:
    """BLAKE2, since going through OpenSSL costs more than hashing so little."""
    return hashlib.blake2s(_encoded(token)).digest()


def _encoded(token: str) -> bytes:
    return token.encode("utf-8", "surrogateescape")


def _host_name(host: str) -> str:
    try:
        parts = urlsplit(f"//{host}")
        return (parts.hostname or "") if parts.netloc == host and "@" not in host else ""
    except ValueError:
        return ""
