import base64
import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from pydantic import SecretStr

from pillion import UsageError
from pillion.bundled.secrets import Env, Keyring, Local, Record

VALUE = SecretStr("välue-123456")
KEY = bytes(range(32))


@pytest.fixture(params=["plain", "encrypted", "keyring"])
def backend(request, tmp_path):
    kinds = {"plain": Local(tmp_path / "s"), "encrypted": Local(tmp_path / "s", KEY)}
    return kinds.get(request.param, Keyring())


def test_a_secret_is_stored_listed_revealed_and_revoked(backend):
    assert (backend.list(), backend.reveal("github")) == ([], None)
    backend.store("github", VALUE)
    assert (backend.list(), backend.reveal("github")) == ([Record("github")], VALUE)
    backend.revoke("github")
    backend.revoke("github")
    assert (backend.list(), backend.reveal("github")) == ([], None)


@pytest.mark.parametrize("name", ["../up", "a/b", "a\\b", "/abs", "..", "", "a\0", "c:x", "a\n"])
def test_a_name_cannot_be_a_path(backend, name):
    with pytest.raises(UsageError, match="name"):
        backend.store(name, VALUE)
    assert backend.list() == []


def test_files_are_private_and_versioned(tmp_path):
    Local(tmp_path / "s").store("a", VALUE)
    assert [p.stat().st_mode & 0o777 for p in (tmp_path / "s", tmp_path / "s/a.json")] == [
        0o700,
        0o600,
    ]
    assert json.loads((tmp_path / "s/a.json").read_text())["version"] == 1


def test_node_opens_an_encrypted_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PILLION_SECRETS_KEY", base64.b64encode(KEY).decode())
    Local(tmp_path).store("a", VALUE, scope="repo")
    script = """
        const file = require("./a.json"), bytes = (text) => Buffer.from(text, "base64");
        const key = bytes(process.env.PILLION_SECRETS_KEY);
        const cipher = require("crypto").createDecipheriv("aes-256-gcm", key, bytes(file.iv));
        cipher.setAuthTag(bytes(file.authTag));
        console.log(cipher.update(bytes(file.ciphertext)) + cipher.final());
    """
    opened = json.loads(subprocess.check_output(["node", "-e", script], cwd=tmp_path))
    assert opened == {"accessToken": "välue-123456", "scope": "repo"}


def test_one_bad_file_hides_no_other_and_is_not_quoted(tmp_path):
    Local(tmp_path, KEY).store("sealed", VALUE)
    good = {"accessToken": "hunter22", "expiresAt": 1e12, "scope": "repo"}
    (tmp_path / "good.json").write_text(json.dumps(good) + "\r\n", "utf-8-sig")
    (tmp_path / "newer.json").write_text('{"version": 2, "accessToken": "hunter22"}')
    (tmp_path / "torn.json").write_text('{"accessToken": "hunter22')
    records = good, newer, sealed, torn = Local(tmp_path).list()
    assert good == Record("good", True, datetime.fromtimestamp(1e9, UTC), "repo")
    assert "newer format" in newer.problem and "is damaged" in torn.problem
    assert "Set PILLION_SECRETS_KEY" in sealed.problem
    assert "hunter22" not in repr(records)


def test_a_wrong_or_missing_key_neither_reads_nor_downgrades(tmp_path, monkeypatch):
    Local(tmp_path, KEY).store("a", VALUE)
    with pytest.raises(UsageError, match="another key"):
        Local(tmp_path, bytes(32)).reveal("a")
    with pytest.raises(UsageError, match="is encrypted"):
        Local(tmp_path).store("a", VALUE)
    monkeypatch.setenv("PILLION_SECRETS_KEY", "a password")
    with pytest.raises(UsageError, match="32 bytes"):
        Local(tmp_path).store("b", VALUE)


def test_env_maps_names_or_finds_them(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "välue-123456")
    mapped = Env({"github": "GITHUB_TOKEN", "npm": "NPM_TOKEN"})
    assert mapped.list() == [Record("github"), Record("npm", configured=False)]
    assert (mapped.reveal("github"), Env().reveal("HOME")) == (VALUE, None)
    assert Record("GITHUB_TOKEN") in Env().list()


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "keyring", None)
    assert Keyring().list() == []
    with pytest.raises(UsageError, match=r"pip install '\.\[secrets\]'"):
        Keyring().store("a", VALUE)
