"""Real Pi and `pillion run` in one room, with no Hub named."""

import re
from pathlib import Path

import pytest

from pillion.rooms.local import LocalHub
from pillion.testing import PiSetup, call
from pillion.testing.native import NativeSetup

INBOX = call("tandry_inbox")


@pytest.fixture
def pair(latest_pi_path):
    """`pair(start_pi, start_native)`: both under one user's homes, and so on one private Hub."""

    def start(start_pi, start_native):
        native = start_native("rooms")
        env = getattr(native, "setup", native).env
        hubs.append(LocalHub(Path(env["PILLION_HOME"])))
        shared = {"PILLION_HOME": env["PILLION_HOME"], "TANDRY_HOME": f"{env['HOME']}/.tandry"}
        return start_pi("rooms", pi=latest_pi_path, env=shared), native

    hubs = []
    yield start
    for hub in hubs:
        hub.stop()


def converse(asker, answerer, prompt, wait_for):
    """The answer waits until the asker has moved on, or it would only be a notice in that run."""
    answerer.model.pause()
    asker.model.add(call("tandry_send", to="answerer", body="Which port?"), "Asked.")
    asker.model.add(INBOX, "So it is 8080.")
    prompt("Ask for the port.")
    wait_for(lambda *_: len(asker.model.requests) > 1)
    answerer.model.add(INBOX, call("tandry_send", to="asker", body="Port 8080."), "Told.")


def test_they_wake_and_answer_each_other_over_rpc(pillion_pi, pillion_run, pair):
    answerer, asker = pair(pillion_pi, pillion_run)
    asker.command("/tandry-new-room Shop")
    line = re.search(r"/tandry-join \S+", asker.notices[0])[0]
    asker.command(f"{line} as asker")
    answerer.command(f"{line} as answerer")
    converse(asker, answerer, lambda text: asker.request("prompt", message=text), asker.wait_for)
    asker.wait_for(lambda: "So it is 8080." in str(asker.events))
    assert "Port 8080." in asker.session_file.read_text()
    assert "Which port?" in answerer.session_file.read_text()
    assert asker.errors == answerer.errors == []


def test_they_wake_and_answer_each_other_in_terminals(closing, pair, terminal, pi_terminal):
    pi, native = pair(
        lambda *a, **k: closing(PiSetup(*a, **k)), lambda *a: closing(NativeSetup(*a))
    )
    right = terminal(native.argv(), cwd=native.cwd, env=native.env)
    left = pi_terminal(pi)
    right.wait_for("scripted")
    left.submit("/tandry-new-room Shop")
    line = re.search(r"/tandry-join \S+", left.wait_for(r"/tandry-join \w{4}-\w{4}"))[0]
    left.submit(f"{line} as asker")
    left.wait_for(r"as \w+/asker")
    right.submit(f"{line} as answerer")
    right.wait_for(r"as \w+/answerer")
    converse(pi, native, left.submit, left.wait_for)
    for window, body, last in [(left, "Port 8080", "So it is 8080"), (right, "Which port", "Told")]:
        screen = window.wait_for(f"(?s)1 unread room message.*│ {body}.*{last}")
        assert "<tandry-" not in screen
