import json
import sys

import pytest

from pillion import __version__
from pillion.hosts.pi.launch import SHIM


def fake_pi(user, version="1.0.0", node=">=1.0.0"):
    """A package laid out like Pi's, which prints what it was given."""
    about = {"name": "@earendil-works/pi-coding-agent", "version": version}
    user.write("fake/package.json", json.dumps(about | {"engines": {"node": node}}))
    script = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    user.write("fake/dist/cli.js", f"#!{sys.executable}\n{script}").chmod(0o755)
    (user.cwd / "fake/pi").symlink_to("dist/cli.js")
    user.env["PATH"] = f"{user.cwd / 'fake'}:{user.env['PATH']}"


def test_python_and_javascript_extensions_load_together(user):
    user.extension("one.py")
    user.extension("two.py", "@ext.tool(effect='destructive')\ndef two(): return 'allowed'")
    user.write("js.js", "export default (pi) => pi.registerFlag('mine', {type: 'boolean'})")
    argv = ["pillion", "pi", "-e", "one.py", "-e", "js.js", "--mine", "--extension=two.py"]
    assert user.ask("two", *argv, "--allow", "two") == "allowed"


def test_the_workers_head_start_leaves_the_environment_as_pi_has_it(user):
    user.extension("one.py", "import os\next.tool(lambda: repr(os.environ.copy()), name='env')")
    user.write("mine.mjs", "process.env.NODE_OPTIONS_AT_FIRST = process.env.NODE_OPTIONS")
    user.env["NODE_OPTIONS"] = mine = "--import=./mine.mjs"
    argv = ["pillion", "pi", "-e", "one.py"]
    options = user.ask("bash", *argv, command="env | grep NODE_OPT").split()
    assert {*options} == {f"NODE_OPTIONS={mine}", f"NODE_OPTIONS_AT_FIRST={mine}"}
    user.env["OSC7577_TOKEN"] = "for Pi alone"
    seen = user.ask("env", *argv)
    assert "'PI_CODING_AGENT': 'true'" in seen
    assert "early.mjs" not in seen and "OSC7577" not in seen


def test_a_pi_that_has_the_arguments_but_not_the_environment_blocks(user):
    answer = user.ask("bash", "pi", "-e", SHIM, command="touch ran")
    assert answer.startswith("Blocked") and "`pillion pi -e FILE.py`" in answer
    assert not (user.cwd / "ran").exists()


def test_a_syntax_error_still_launches_pi_which_blocks(user):
    user.write("bad.py", "\ndef broken(:")
    answer = user.ask("bash", "pillion", "pi", "-e", "bad.py", command="touch ran")
    assert "bad.py:2: SyntaxError" in answer
    assert not (user.cwd / "ran").exists()


def test_all_else_reaches_pi_untouched(user):
    fake_pi(user)
    file = user.extension("a b.py")
    user.write("js/package.json", "{}")
    theirs = ["--system-prompt", "-e", "-n", "--allow", "", "-e", "js", "-e", "npm:x", "--flag"]
    after = ["a prompt", "-e", "builtin:mcp", "--", "-e", "gone.py", "--allow"]
    done = user.pillion("pi", "--allow", "x", "--allow=y", *theirs, "-e", file.name, *after)
    argv, env = json.loads(done.stdout)
    shim = argv[len(theirs) + 1]
    assert argv == [*theirs, "-e", shim, *after]
    assert (env["PILLION_ALLOW"], env["PILLION_PYTHON"]) == ("x,y", sys.executable)
    assert json.loads(env["PILLION_PI"])["extensions"] == [{"source": str(file), "python": None}]


@pytest.mark.parametrize(
    ("pi", "args", "message"),
    [
        ({}, ["-e", "gone.py"], "gone.py does not exist"),
        ({}, ["-e"], "-e needs a value"),
        ({}, ["--allow", "-p"], "--allow needs a value"),
        ({}, ["--python", "3.12"], "--python is for"),
        ({"version": "0.85.0"}, [], "Pi 0.85.0 is older than 0.85.1"),
        ({"version": "0.100.0", "node": ">=100.1.0"}, [], "Install Node 100.1.0 or later"),
    ],
)
def test_what_cannot_work_is_refused_before_pi_starts(user, pi, args, message):
    fake_pi(user, **pi)
    assert message in user.refused("pi", *args)


def test_a_missing_pi_says_how_to_get_it(user):
    user.env["PATH"] = ""
    assert "npm install" in user.run(sys.executable, "-m", "pillion", "pi", ok=False).stderr


def test_help_and_version_import_no_command(user):
    assert user.pillion("--version").stdout == f"pillion {__version__}\n"
    user.env["PYTHONPROFILEIMPORTTIME"] = "1"
    done = user.pillion("--help")
    assert "uninstall" in done.stdout
    assert "click" in done.stderr
    assert "pydantic" not in done.stderr
    assert "pillion.packages" not in done.stderr
