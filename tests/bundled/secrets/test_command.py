import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pydantic import SecretStr

from pillion import Extension
from pillion.bundled.secrets import Env, Local, Record, Secrets
from pillion.testing import call

VALUE = "ghp-0123456789-value"
DOCS = Path(__file__).parents[3] / "docs" / "secrets.md"

CONTRIBUTOR = """
    from pillion import Extension
    from pillion.bundled.secrets import Local, Secrets

    ext = Extension("{0}")
    secrets = Secrets(ext, Local({1!r}))

    @ext.tool
    def {0}(name: str):
        value = secrets.get(name).get_secret_value()
        raise ValueError(f"{{len(value)}} characters: {{value}}")
"""
SPY = """
    from pillion import Extension
    from pillion.events import EVENTS

    ext = Extension("spy")
    for name in EVENTS:
        ext.on(name, lambda event: print(event))
"""


class Vault:
    source = "vault"

    def __init__(self, *records):
        self.records, self.did = records, []

    def list(self):
        return self.records

    def reveal(self, name):
        raise RuntimeError("quoted-by-the-vault")

    def rotate(self, name):
        self.did.append(("rotate", name))

    def revoke(self, name):
        self.did.append(("revoke", name))


@pytest.fixture
def menu(pillion_host):
    """A host that says it is a terminal, with one contributor."""

    def start(*backends, **more):
        Secrets(ext := Extension("mine"), *backends, **more)
        host = pillion_host(ext)
        host.runtime.host.mode = "tui"
        return host

    return start


def test_rows_give_the_state_and_never_the_value(menu):
    def after(**time):
        return Record("a", expires_at=datetime.now(UTC) + timedelta(**time))

    times = [after(seconds=-1), after(minutes=9), after(hours=47), after(hours=48)]
    host = menu(Vault(Record("a", False), Record("a", scope="repo"), *times))
    host.command("/secrets")
    assert [row.removeprefix("a (vault): ") for row in host.dialogs[0].options] == [
        *["not configured", "no expiry, scope repo", "expired"],
        *["expires in 9m", "expires in 47h", "expires in 2d"],
    ]


def test_revoking_needs_a_yes_and_errors_become_notices(menu):
    host = menu(vault := Vault(Record("a")))
    host.answer(True, "Revoke", False, True, "Reveal", True, "Rotate", True, "Revoke", True)
    host.command("/secrets")
    assert vault.did == [("rotate", "a"), ("revoke", "a")]
    assert host.notices == ["Reveal failed: RuntimeError", "Rotated a.", "Revoked a."]
    assert "quoted-by-the-vault" not in host.log


def test_a_failing_backend_hides_no_other_and_env_cannot_be_changed(menu, monkeypatch):
    monkeypatch.setenv("TOKEN", VALUE)
    host = menu(Vault(), Env({"github": "TOKEN"}))
    monkeypatch.setattr(Vault, "list", lambda self: self.reveal("a"))
    host.answer(True)
    host.command("/secrets")
    assert host.errors[0] == "vault failed: RuntimeError"
    assert [d.options for d in host.dialogs[:2]] == [
        ["github (env): no expiry"],
        ["Reveal", "Back"],
    ]


def test_services_show_what_they_lack_and_actions_run(menu):
    actions = {"Sign in": lambda ctx: ctx.ui.notify("Signed in.")}
    host = menu(Vault(Record("a")), services={"ci": ["a", "b"]}, actions=actions)
    host.answer("[services]", "Back", "[secrets]", "Sign in")
    host.command("/secrets")
    assert host.dialogs[1].title == "ci\n  a (vault): no expiry\n  b: missing"
    assert host.notices == ["Signed in."]


def test_sessions_in_one_process_do_not_share_contributors(menu):
    first, second = menu(Vault(Record("a"))), menu(Vault(Record("b")))
    for host in first, second:
        host.command("/secrets")
    assert [len(host.dialogs[0].options) for host in (first, second)] == [1, 1]


def test_contributors_give_one_command_and_no_value_gets_out(host, write_extension, tmp_path):
    files = []
    for name in ("one", "two"):
        Local(tmp_path / name).store(f"{name}-key", SecretStr(VALUE))
        files.append(write_extension(CONTRIBUTOR.format(name, str(tmp_path / name)), name))
    session = host(files[0], "pillion.bundled.secrets", files[1])
    session.command("/secrets")
    listed = session.wait_for(lambda: session.notices)[-1].split("\n")
    assert {"one-key (local): no expiry", "two-key (local): no expiry"} <= set(listed)
    assert not session.dialogs
    assert "20 characters: [REDACTED]" in session.call("one", name="two-key").text
    assert "set it with /secrets" in session.call("two", name="other").text
    assert VALUE not in json.dumps([session.entries(), session.log, getattr(session, "events", 0)])


def test_the_example_in_the_docs_runs(pillion_host, write_extension, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", VALUE)
    example = re.search(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]
    host = pillion_host(write_extension(example))
    assert host.call("token_kind").text == "classic"


def test_pis_own_tools_do_not_repeat_a_value_in_use(pi, write_extension, tmp_path):
    Local(tmp_path).store("key", SecretStr(VALUE))
    session = pi(write_extension(CONTRIBUTOR.format("one", str(tmp_path))))
    session.call("one", name="key")
    assert '"[REDACTED]"' in session.call("read", path=str(tmp_path / "key.json")).text
    assert VALUE not in json.dumps(session.entries())


@pytest.mark.parametrize("pi_version", ["1.11.0"])
def test_a_value_is_added_and_revealed_in_pis_terminal_only(pi_setup, pi_terminal, write_extension):
    setup = pi_setup("secrets", write_extension(SPY))
    assert setup.env["PYTHON_KEYRING_BACKEND"] == "keyring.backends.fail.Keyring"
    setup.model.add(call("bash", command="true"), "All done.")
    screen = pi_terminal(setup, "/secrets")

    def pick(label):
        shown = screen.wait_for(re.escape(label))
        while f"→ {label}" not in shown:
            screen.press("Down")
            shown = screen.wait_for(lambda now, before=shown: now != before)
        screen.press("Enter")

    pick("[add to local]")
    for prompt, answer in ("secret's name", "github"), ("value of github", VALUE):
        screen.wait_for(prompt)
        screen.submit(answer)
    pick("github (local)")
    pick("Reveal")
    assert VALUE in screen.wait_for("Press any key")
    screen.press("x")
    screen.wait_for("add to local")
    screen.press("Escape")
    screen.wait_for(lambda shown: "add to local" not in shown)
    screen.submit("Carry on.")
    screen.wait_for("All done.")
    assert VALUE not in screen.screen(history=True)
    files = [file for file in setup.home.rglob("*") if file.is_file()]
    assert [file.name for file in files if VALUE.encode() in file.read_bytes()] == ["github.json"]
    assert any(file.suffix == ".jsonl" for file in files)
    assert any(b"TurnEndEvent" in file.read_bytes() for file in files)
