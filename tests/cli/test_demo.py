import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pillion.testing import ModelServer, Reply, call


@pytest.fixture
def demo(tmp_path):
    """With nothing on PATH, so no Node, git or shell."""

    def run(*args, **variables):
        env = os.environ | {"PATH": "", "TMPDIR": str(tmp_path)} | variables
        argv = [sys.executable, "-m", "pillion", "demo", *args]
        return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


@pytest.fixture
def own_model(closing):
    """A model that only the user's own settings know of, behind a key in their environment."""
    model = closing(ModelServer())
    (settings := Path(os.environ["PILLION_HOME"])).mkdir(parents=True)
    providers = {"own": model.provider | {"apiKey": "$OWN_API_KEY"}}
    (settings / "models.json").write_text(json.dumps({"providers": providers}))
    os.environ["OWN_API_KEY"] = "sk-own"
    return model


def test_the_demo_needs_only_python_and_leaves_nothing(demo, tmp_path, scratch_home):
    done = demo(PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, "")
    for part in ["model is scripted", "orders.db  260000", "declined", "disk: cart.py, orders.db."]:
        assert part in done.stdout
    assert "Port 8080." in done.stdout
    assert [*tmp_path.iterdir(), *scratch_home.iterdir()] == []


def test_a_real_model_reaches_only_the_scratch_project(demo, own_model, tmp_path):
    (outside := tmp_path / "mine.log").touch()
    own_model.add(call("delete_file", name=str(outside)), "I could not.")
    done = demo("--model", "own/scripted")
    assert "I could not." in done.stdout
    assert "model is scripted" not in done.stdout
    assert outside.exists()
    tools = [tool["function"]["name"] for tool in own_model.requests[0]["tools"]]
    assert tools == ["list_files", "delete_file"]


def test_the_demo_reports_a_failing_model(demo, own_model):
    own_model.add(Reply(status=401, error="Bad key"))
    done = demo("--model", "own/scripted")
    assert (done.returncode, "Bad key" in done.stdout) == (1, True)


def test_a_model_without_its_key_names_the_variable(demo):
    done = demo("--model", "anthropic/claude-haiku-4-5")
    assert (done.returncode, "ANTHROPIC_API_KEY" in done.stderr) == (1, True)
