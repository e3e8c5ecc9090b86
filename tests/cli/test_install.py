"""`install`, `update`, `uninstall`, `list` and `doctor`."""

import json
import subprocess
import sys

from pillion.hosts.pi import install as package
from pillion.packages import Entry
from pillion.packages.record import Record

# uv has this backend built in, which makes a build ten times quicker.
PYPROJECT = """
    project = {name = "acme", version = "1", dependencies = ["pillion"]}
    build-system = {requires = ["uv_build"], build-backend = "uv_build"}
"""


def record(user):
    return user.agent_dir / "extensions/pillion/pillion.json"


def has_installed(user, name):
    """What `pillion install` leaves, without the cost of its two processes."""
    listed = Record.read(record(user).parent)
    listed.put(Entry(str(file := user.extension(name))), [file.stem], [])
    package.write(listed, sys.executable)


def test_an_installed_file_loads_in_plain_pi_and_settings_stay_as_they_were(user):
    settings = b'\xef\xbb\xbf{ "theme":"light",\r\n"packages": [] }'
    (user.agent_dir / "settings.json").write_bytes(settings)
    ours = user.write("../pillion/settings.json", '\ufeff{"other": "é", "allow": ["old"]}')
    file = user.extension("a.py", "@ext.tool(effect='destructive')\ndef wipe(): return 'wiped'")
    user.pillion("install", "a.py")
    user.pillion("install", file, "--allow", "wipe")
    assert user.pillion("list").stdout == f"global   a  {file}\n"
    assert (user.agent_dir / "settings.json").read_bytes() == settings
    assert json.loads(ours.read_bytes()) == {"other": "é", "allow": ["old", "wipe"]}
    assert user.ask("wipe") == "wiped"
    assert user.ask("wipe", "pillion", "pi", "-e", "a.py") == "wiped"
    file.unlink()
    user.pillion("uninstall", "a.py")
    assert not record(user).parent.exists()


def test_a_record_that_is_emptied_or_lost_blocks_every_tool(user):
    has_installed(user, "a.py")
    record(user).write_text("")
    assert "every tool is blocked" in user.ask("bash", command="true")
    record(user).unlink()
    assert "every tool is blocked" in user.ask("bash", command="true")


def test_what_does_not_load_or_clashes_is_not_installed(user):
    has_installed(user, "a.py")
    before = record(user).read_bytes()
    assert "b.py:4" in user.refused("install", user.extension("b.py", "1 / 0"))
    assert "tool a is installed already" in user.refused("install", user.extension("other/a.py"))
    assert "installed already" in user.refused("install", "-l", "other/a.py")
    assert "no such tool" in user.refused("install", "a.py", "--allow", "typo")
    assert "No global extension" in user.refused("uninstall", "b")
    assert record(user).read_bytes() == before
    assert not (user.cwd / ".pi").exists()


def test_installs_at_the_same_time_all_count(user):
    user.env["PI_CODING_AGENT_DIR"] = "~/elsewhere"
    files = [user.extension(f"e{number}.py") for number in range(3)]
    racing = [subprocess.Popen(["pillion", "install", file], env=user.env) for file in files]
    assert [process.wait() for process in racing] == [0, 0, 0]
    listed = json.loads((user.home / "elsewhere/extensions/pillion/pillion.json").read_bytes())
    assert sorted(each["source"] for each in listed["extensions"]) == list(map(str, files))


def test_files_that_pillion_does_not_understand_are_left_alone(user):
    file = user.extension("a.py")
    theirs = user.write(record(user).with_name("index.js"), "// mine")
    assert "did not write" in user.refused("install", file)
    for text, message in [('{"format": 2}', "newer Pillion"), ('{"format": 1}', "not a list")]:
        record(user).write_text(text)
        assert message in user.refused("install", file)
        assert record(user).read_text() == text
    assert theirs.read_text() == "// mine"


def test_a_project_install_takes_only_what_a_clone_would_have(user):
    assert "outside this project" in user.refused("install", "-l", user.extension("../a.py"))
    assert "local path" in user.refused("install", "-l", f"git+{user.cwd.as_uri()}")
    message = user.refused("install", "-l", "git+https://me:hunter2@localhost/x")
    assert ("password" in message, "hunter2" in message) == (True, False)


def test_an_untrusted_projects_code_is_not_run_unasked(user):
    user.pillion("install", "-l", user.extension("a.py"))
    user.extension("a.py", "open('ran', 'w')")
    user.pillion("install", user.extension("b.py"))
    user.pillion("update")
    assert "no saved trust" in user.pillion("doctor").stdout
    assert not (user.cwd / "ran").exists()
    (user.agent_dir / "trust.json").write_text(json.dumps({str(user.home): True}))
    assert "a loads" in user.pillion("doctor").stdout


def test_doctor_finds_faults_and_update_mends_its_own(user):
    has_installed(user, "a.py")
    record(user).write_text(json.dumps(json.loads(record(user).read_text()) | {"python": "/gone"}))
    record(user).with_name("load.mjs").write_text("// old")
    (user.cwd / "a.py").unlink()
    report = user.pillion("doctor", ok=False).stdout
    for text in ("is not this Pillion's", "/gone, which is gone", "a.py does not exist"):
        assert text in report
    user.extension("a.py")
    user.pillion("update")
    assert "extensions.log" in user.pillion("doctor").stdout


def test_update_follows_a_git_source_unless_the_new_commit_is_broken(user):
    def publish(body):
        user.extension("the repo/src/acme/__init__.py", body)
        user.commit("the repo")

    user.write("the repo/pyproject.toml", PYPROJECT)
    publish("@ext.tool\ndef acme(): return 'one'")
    url = f"git+file://{user.cwd}/the repo"
    user.pillion("install", url)
    publish("@ext.tool\ndef acme(): return 'two'")
    assert user.pillion("call", url, "acme").stdout == '"one"\n'
    user.pillion("update")
    publish("1 / 0")
    assert "ZeroDivisionError" in user.pillion("update", "acme", ok=False).stderr
    assert user.ask("acme") == "two"


def test_an_installed_wheel_outlives_its_file(user, uv):
    user.write("acme/pyproject.toml", PYPROJECT)
    user.extension("acme/src/acme/__init__.py", "@ext.tool\ndef acme(): return 'hi'")
    user.run(uv, "build", "--wheel", "acme", "--out-dir", ".")
    [wheel] = user.cwd.glob("*.whl")
    user.pillion("install", wheel)
    wheel.unlink()
    assert user.ask("acme") == "hi"
    user.pillion("uninstall", wheel)
    assert not record(user).parent.exists()
