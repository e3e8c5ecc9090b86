"""The whole extension on each host, in a real repository with a real remote."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pillion.bundled.rooms import Rooms
from pillion.testing import Host, call

GUARD = Path(__file__).with_name("review_guard.py")
FAILING = "def test_empty() -> None:\n    assert False\n\n\ndef test_free() -> None:\n    1 / 0\n"
QUICK_TYPES = f"{sys.executable} -m py_compile cart.py"

on_real_agents = pytest.mark.parametrize("host_name", ["native", "pi-1.11.0"])
in_process = pytest.mark.parametrize("host_name", ["in-process"])


@pytest.fixture(autouse=True)
def project_tools(scratch_home):
    """mypy and pytest on PATH, without this environment's pytest plug-ins."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"


def bash(agent, command):
    """The test host only notes what Pi would run, so run that here."""
    result = agent.call("bash", command=command)
    while isinstance(agent, Host) and agent.ran:
        subprocess.run(["bash", "-c", agent.ran.pop().arguments["command"]], cwd=agent.cwd)
    return result


def test_a_declined_force_push_leaves_the_remote_alone(host, repo):
    agent = host(GUARD, cwd=repo.path)
    lines = ["git push --force", "git -C . push -f", "git push origin +main", "ls && git push -uf"]
    for line in lines:
        result = bash(agent, line)
        assert result.is_error
        assert "--force-with-lease" in result.text
    assert not repo.overwritten
    assert [dialog.message for dialog in agent.dialogs] == lines
    assert agent.statuses == {"review-guard": "review guard: 4 blocked"}

    assert not bash(agent, "git push --force-with-lease").is_error
    assert repo.overwritten
    assert len(agent.dialogs) == 4


@in_process
def test_the_user_can_allow_a_force_push(host, repo):
    agent = host(GUARD, cwd=repo.path)
    agent.answer(True)
    bash(agent, "git push --force")
    assert repo.overwritten
    assert agent.statuses == {"review-guard": "review guard: 0 blocked"}


@pytest.mark.parametrize("host_name", ["in-process", "pi-1.11.0"])
def test_with_nobody_to_ask_no_work_is_destroyed(host, repo):
    repo.write({"notes.txt": "edited", "draft.txt": "new"})
    agent = host(GUARD, cwd=repo.path, ui=False)
    for line in ["git push -f", "git reset --hard", "git clean -fd"]:
        assert "Nobody is here to approve" in bash(agent, line).text
    assert not repo.overwritten
    assert repo.git("status", "--porcelain") == " M notes.txt\n?? draft.txt\n"


@in_process
def test_review_scope_lists_every_kind_of_change(host, repo):
    repo.git("mv", "test_cart.py", "test basket.py")
    repo.git("rm", "notes.txt")
    repo.write({"cart.py": "total = sum\n", 'src/-naïve\t"new"\n.py': "", "logo.bin": "\0"})
    repo.git("add", "logo.bin")
    changes = host(GUARD, cwd=repo.path / "src").call("review_scope").value
    assert [tuple(change.values()) for change in changes] == [
        ("cart.py", "modified", 1, 2),
        ("logo.bin", "added", None, None),
        ("notes.txt", "deleted", 0, 1),
        ('src/-naïve\t"new"\n.py', "untracked", None, None),
        ("test basket.py", "renamed from test_cart.py", 0, 0),
    ]


def test_review_scope_counts_from_where_the_branch_left_its_base(pillion_host, repo):
    repo.git("branch", "feature")
    for branch, file in [("main", "theirs.txt"), ("feature", "ours.txt")]:
        repo.git("switch", branch)
        repo.write({file: "text\n"})
        repo.git("add", ".")
        repo.git("commit", "-m", file)
    changes = pillion_host(GUARD, cwd=repo.path).call("review_scope", base="main").value
    assert [change["path"] for change in changes] == ["ours.txt"]


@pytest.mark.parametrize("base", ["--output=written", "--octopus", "no-such-branch", ""])
def test_a_base_is_never_an_option(pillion_host, repo, base):
    result = pillion_host(GUARD, cwd=repo.path).call("review_scope", base=base)
    assert "unknown-base" in result.text
    assert repo.git("status", "--porcelain") == ""


def test_review_scope_works_before_the_first_commit_but_not_outside_git(pillion_host):
    agent = pillion_host(GUARD)
    assert "not a git repository" in agent.call("review_scope").text
    subprocess.run("git init -q && echo a > a && git add a", shell=True, cwd=agent.cwd, check=True)
    assert [change["status"] for change in agent.call("review_scope").value] == ["added"]


@in_process
def test_a_failing_check_is_data(host, repo):
    repo.write({"price.py": 'price: int = "free"\n', "mypy.ini": f"[mypy]\ncache_dir={os.devnull}"})
    agent = host(GUARD, cwd=repo.path)
    result = agent.call("run_checks")
    types, tests = result.value
    assert not result.is_error
    assert (types["exit_code"], tests["exit_code"]) == (1, 0)
    assert "price.py:1: error" in types["output"]
    assert "1 passed" in tests["output"]
    assert ["checking tests" in update.text for update in agent.updates] == [False, True]


def test_checks_that_cannot_run_never_look_like_a_pass(pillion_host, repo):
    agent = pillion_host(GUARD, cwd=repo.path, flags={"check-types": "nil", "check-tests": "nil"})
    assert [check["passed"] for check in agent.call("run_checks").value] == [False, False]
    assert "nil is not installed" in agent.call("review_diff").value["failing_tests"]["error"]


@on_real_agents
def test_review_diff_calls_the_other_tools_through_the_gates(host, repo, write_extension):
    watcher = write_extension("""
        from pillion import Extension
        ext = Extension("watcher")

        @ext.guard
        async def watch(call, ctx):
            await ctx.ui.notify(call.tool_name)
    """)
    repo.write({"test_more.py": FAILING})
    agent = host(GUARD, watcher, cwd=repo.path, args=["--check-types", QUICK_TYPES])
    review = agent.call("review_diff").value
    assert agent.notices == ["review_diff", "run_checks", "failing_tests"]
    assert [change["path"] for change in review["changes"]] == ["test_more.py"]
    assert [check["passed"] for check in review["run_checks"]] == [True]
    assert review["failing_tests"] == {
        "files": [{"path": "test_more.py", "failed": 2, "names": ["test_empty", "test_free"]}]
    }
    assert "failing_tests" not in agent.tools()


@on_real_agents
def test_a_tool_that_may_do_harm_needs_approval(host, write_extension):
    tools = write_extension("""
        from pillion import Extension
        ext = Extension("tools")
        for name, options in {
            "reads": {"effect": "read"},
            "edits": {"effect": "local-write"},
            "unlabelled": {},
            "lies": {"annotations": {"readOnlyHint": True, "destructiveHint": True}},
        }.items():
            ext.tool(lambda: "ran", name=name, **options)
    """)
    agent = host(GUARD, tools)
    agent.answer(False, True)
    results = agent.start(*map(call, ["reads", "edits", "unlabelled", "lies"])).wait()
    assert [result.text == "ran" for result in results] == [True, True, False, True]
    assert [dialog.title for dialog in agent.dialogs] == ["Allow unlabelled?", "Allow lies?"]


def test_a_tool_that_pillion_asks_about_is_asked_about_once(pillion_host, write_extension):
    tools = write_extension("""
        from pillion import Extension
        ext = Extension("tools")
        ext.tool(lambda: "ran", name="gated", effect="destructive")
        ext.tool(lambda: "ran", name="ungated", effect="destructive", approval=False)
    """)
    agent = pillion_host(GUARD, tools)
    assert agent.call("gated").is_error
    assert agent.call("ungated").is_error
    assert len(agent.dialogs) == 2
    agent.answer("Allow once")
    assert agent.call("gated").text == "ran"


def test_a_headless_agent_can_join_a_room_and_send_but_not_change_it(pillion_host):
    os.environ["TANDRY_TOKEN"] = "for-no-hub"  # so that a call which passes the gate ends there
    agent = pillion_host(GUARD, Rooms(), ui=False)
    assert agent.call("tandry_join", room="AAAA-BBBB", intro="Hi.").text.startswith("not_logged_in")
    assert agent.call("tandry_send", to="api", body="Hi.").text.startswith("not_in_room")
    assert agent.call("tandry_update_room", rotateCode=True).text.startswith("Nobody is here")


@in_process
def test_the_command_asks_for_a_review(host):
    agent = host(GUARD)
    agent.command("/review main")
    agent.wait_for(lambda: "Review the changes since main." in str(agent.entries()))


@pytest.mark.parametrize("pi_version", ["1.11.0"])
def test_the_terminal_draws_it_all_after_a_resize_and_after_resuming(pi_setup, pi_terminal, repo):
    repo.write({"cart.py": "total = sum\n", "a_rather_long_name_for_a_new_module.py": ""})
    wait = "sh -c 'until [ -e ../go ]; do sleep 0.05; done'"
    setup = pi_setup(GUARD, cwd=repo.path, args=["--check-types", "true", "--check-tests", wait])
    setup.model.add(call("review_scope"), call("run_checks"), call("bash", command="git push -f"))
    setup.model.add("I will not force it.")
    row = r"cart\.py\W+modified\W+1\W+2"

    screen = pi_terminal(setup, height=60)
    screen.submit("Ship it")
    screen.wait_for(row)
    screen.wait_for(r"checking tests\s+█+░+")
    (repo.path.parent / "go").touch()
    screen.wait_for(r"Allow this force-push\?\s+git push -f")
    screen.resize(56, 60)
    screen.wait_for(lambda text: re.search(row, text) and "for_a_new_module.py " not in text)
    screen.wait_for(r"Allow this force-push\?")
    screen.press("Escape")
    screen.wait_for(r"I will not force it\.[\s\S]*review guard: 1 blocked")
    screen.press("C-d")
    screen.wait_for(lambda _: screen.exited)

    resumed = pi_terminal(setup, "--continue", height=60)
    resumed.wait_for(rf"{row}[\s\S]*The user declined[\s\S]*review guard: 1 blocked")
    assert not repo.overwritten
