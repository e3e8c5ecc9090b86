import json
import os
import subprocess
import sys

import pytest

from pillion.testing import ModelServer, Reply, call


@pytest.fixture
def demo(latest_pi_path, tmp_path):
    def run(*args, path=f"{latest_pi_path.parent}{os.pathsep}{os.environ['PATH']}"):
        env = os.environ | {"PATH": path, "TMPDIR": str(tmp_path)}
        argv = [sys.executable, "-m", "pillion", "demo", *args]
        return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


@pytest.fixture
def own_model(closing, scratch_home):
    """A model that only the user's own Pi settings know of, behind a key in their environment."""
    model = closing(ModelServer())
    settings = scratch_home / ".pi" / "agent"
    settings.mkdir(parents=True)
    providers = {"own": model.provider | {"apiKey": "$OWN_API_KEY"}}
    (settings / "models.json").write_text(json.dumps({"providers": providers}))
    os.environ["OWN_API_KEY"] = "key"
    return model


def test_the_demo_stops_a_force_push_and_leaves_nothing_behind(demo, tmp_path, scratch_home):
    done = demo()
    assert done.returncode == 0, done.stderr
    for part in ["model is scripted", "test_cart.py  3", "declined the force-push", "is intact"]:
        assert part in done.stdout
    assert [*tmp_path.iterdir(), *scratch_home.iterdir()] == []


def test_the_demo_can_use_the_users_own_model(demo, own_model):
    own_model.add(call("changed_files"), "I would rather not.")
    done = demo("--model", "own/scripted")
    assert "I would rather not." in done.stdout
    assert "model is scripted" not in done.stdout


def test_the_demo_admits_it_when_the_remote_was_overwritten(demo, own_model):
    own_model.add(call("bash", command="F=-f; git push $F"))
    done = demo("--model", "own/scripted")
    assert (done.returncode, "is intact" in done.stdout) == (1, False)
    assert "got past" in done.stderr


def test_the_demo_reports_a_failing_model(demo, own_model):
    own_model.add(Reply(status=401, error="Bad key"))
    done = demo("--model", "own/scripted")
    assert (done.returncode, "Bad key" in done.stderr) == (1, True)


def test_without_pi_the_demo_says_what_to_install(demo):
    done = demo(path="")
    assert done.returncode == 1
    assert "npm install -g @earendil-works/pi-coding-agent" in done.stderr
    assert "Traceback" not in done.stderr
