import keyring.backend
import keyring.core
import pytest


class ScratchKeyring(keyring.backend.KeyringBackend):
    priority = 1

    def __init__(self):
        self.values = {}

    def get_password(self, service, username):
        return self.values.get((service, username))

    def set_password(self, service, username, password):
        self.values[service, username] = password

    def delete_password(self, service, username):
        del self.values[service, username]


@pytest.fixture(autouse=True)
def scratch_keyring(scratch_home, monkeypatch):
    """Neither this process nor any that it starts reaches the machine's own keyring."""
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setattr(keyring.core, "_keyring_backend", ScratchKeyring())
    return keyring.core._keyring_backend
