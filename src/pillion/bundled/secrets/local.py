"""Secrets in files of their own, in Vehicle's format."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from pydantic import SecretStr

from pillion import UsageError, private
from pillion.bundled.secrets.backends import Record, explain, from_extra, is_name, require_name
from pillion.home import home

KEY_VARIABLE = "PILLION_SECRETS_KEY"
VERSION = 1
"""Vehicle ignores the field, and a file of its own counts as this version."""

_SEALED = ("iv", "authTag", "ciphertext")
_TAG_BYTES = 16


@dataclass(frozen=True)
class Local:
    """`<directory>/<name>.json`, which only its owner can read.

    Args:
        directory: By default, `$PILLION_HOME/secrets`.
        key: 32 bytes for AES-256-GCM. By default, `$PILLION_SECRETS_KEY` in base64, if it is set.
    """

    directory: str | Path | None = None
    key: bytes | None = field(default=None, repr=False)
    source: ClassVar[str] = "local"

    def list(self) -> Sequence[Record]:
        if not self._directory.exists():
            return []
        names = (file.stem for file in self._directory.iterdir() if file.suffix == ".json")
        return [self._record(name) for name in sorted(filter(is_name, names))]

    def reveal(self, name: str) -> SecretStr | None:
        value = self._load(name).get("accessToken")
        return SecretStr(value) if value else None

    def store(
        self,
        name: str,
        value: SecretStr,
        *,
        expires_at: datetime | None = None,
        scope: str | None = None,
    ) -> None:
        file = self._file(name)
        data: dict[str, Any] = {"accessToken": value.get_secret_value()}
        data |= {"expiresAt": round(expires_at.timestamp() * 1000)} if expires_at else {}
        data |= {"scope": scope} if scope else {}
        if cipher := self._cipher():
            iv = os.urandom(12)
            sealed = cipher.encrypt(iv, json.dumps(data).encode(), None)
            parts = (iv, sealed[-_TAG_BYTES:], sealed[:-_TAG_BYTES])
            data = {k: base64.b64encode(v).decode() for k, v in zip(_SEALED, parts, strict=True)}
        elif file.is_file() and b'"ciphertext"' in file.read_bytes():
            raise UsageError(f"{file} is encrypted. Set {KEY_VARIABLE}, or revoke it first.")
        private.directory(file.parent)
        private.write(file, json.dumps({"version": VERSION} | data).encode())

    def revoke(self, name: str) -> None:
        self._file(name).unlink(missing_ok=True)

    @property
    def _directory(self) -> Path:
        return Path(self.directory).expanduser() if self.directory else home() / "secrets"

    def _file(self, name: str) -> Path:
        return self._directory / f"{require_name(name)}.json"

    def _record(self, name: str) -> Record:
        try:
            data = self._load(name)
            expiry = _time(data.get("expiresAt"))
        except (UsageError, OSError, ValueError, OverflowError) as error:
            return Record(name, configured=False, problem=explain(error))
        return Record(name, bool(data.get("accessToken")), expiry, data.get("scope"))

    def _load(self, name: str) -> dict[str, Any]:
        file = self._file(name)
        if not file.is_file():
            return {}
        try:
            data = json.loads(file.read_bytes())
            if data.get("version", VERSION) != VERSION:
                raise UsageError(f"{file} is in a newer format. Upgrade Pillion.")
            token: dict[str, Any] = self._opened(data, file) if "ciphertext" in data else data
            if not isinstance(token.get("accessToken", ""), str):
                raise TypeError
        except (ValueError, TypeError, KeyError, AttributeError):  # these may quote the file
            raise UsageError(f"{file} is damaged. Store the secret again.") from None
        return token

    def _opened(self, data: dict[str, Any], file: Path) -> Any:
        if (cipher := self._cipher()) is None:
            raise UsageError(f"{file} is encrypted. Set {KEY_VARIABLE}.")
        iv, tag, text = (base64.b64decode(data[part]) for part in _SEALED)
        try:
            return json.loads(cipher.decrypt(iv, text + tag, None))
        except from_extra("cryptography.exceptions").InvalidTag:
            raise UsageError(f"{file} has another key, or was altered. Check the key.") from None

    def _cipher(self) -> Any:
        key = self.key
        if key is None and (text := os.environ.get(KEY_VARIABLE)):
            try:
                key = base64.b64decode(text.strip(), validate=True)
            except ValueError:
                key = b""
        if key is not None and len(key) != 32:
            raise UsageError(f"A key is 32 bytes. For {KEY_VARIABLE}: openssl rand -base64 32")
        return key and from_extra("cryptography.hazmat.primitives.ciphers.aead").AESGCM(key)


def _time(value: Any) -> datetime | None:
    """From Unix milliseconds or ISO 8601."""
    if isinstance(value, str):
        return datetime.fromisoformat(value)
    return datetime.fromtimestamp(value / 1000, UTC) if isinstance(value, int | float) else None
