"""What needs no environment to be built."""

import subprocess
import sys
import types

import pytest

from pillion.packages import Entry, plan


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("PILLION_HOME", str(tmp_path / "home"))

    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def sources(planned):
    assert planned.errors == {}
    return [[source for source, _ in group.members] for group in planned.groups]


def test_files_packages_and_modules_share_this_interpreter_in_order(write, tmp_path):
    targets = [write("a.py"), str(tmp_path / "pkg"), write("deep/b.py"), "email.utils"]
    write("pkg/__init__.py")
    named = ["a.py", "./pkg/", "deep.b", "email.utils"]
    [group] = plan(map(Entry, named), tmp_path).groups
    assert group.own
    assert group.members == list(zip(named, targets, strict=True))


def test_a_file_named_twice_or_through_a_link_counts_once(write, tmp_path):
    (tmp_path / "link.py").symlink_to(write("a.py"))
    [group] = plan(map(Entry, ["link.py", "a.py", "./a.py"]), tmp_path).groups
    assert group.members == [("link.py", str(tmp_path / "a.py"))]


def test_a_bundled_name_wins_over_a_file_and_a_standard_module(write, tmp_path, monkeypatch):
    write("secrets.py")
    write("bundled/secrets.py")
    bundled = types.ModuleType("pillion.bundled")
    bundled.__path__ = [str(tmp_path / "bundled")]
    monkeypatch.setitem(sys.modules, "pillion.bundled", bundled)
    [group] = plan([Entry("secrets")], tmp_path).groups
    assert group.members == [("secrets", "pillion.bundled.secrets")]


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        ("gone.py", None, "gone.py does not exist"),
        ("notes.txt", "", "is not a Python file"),
        ("mistyped", None, "write pypi:mistyped"),
        ("room", None, "Did you mean rooms?"),
        ("goood", None, "Did you mean good?"),
        ("", None, "is not an extension"),
        ("--index-url=x", None, "is not an extension"),
        ("a\0.py", None, "is not an extension"),
        ("x" * 5000, None, "Check the"),
        ("b.py", "\n# /// script\n# dependencies = []\n", "b.py:2: The PEP 723 block never ends"),
        ("b.py", "\n# /// script\n# dependencies = ?\n# ///", "line 3"),
        ("b.py", '# /// script\n# dependencies = "six"\n# ///', "wrong type"),
        ("b.py", "# /// script\n# dependencies = [1]\n# ///", "wrong type"),
        ("b.py", '# /// script\n# dependencies = ["a b"]\n# ///', "is not a requirement"),
        ("b.py", '# /// script\n# requires-python = "3.12"\n# ///', "not a range"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_entry_gets_a_message_and_the_rest_load(write, tmp_path, source, text, message):
    write("good.py")
    if text is not None:
        write(source, text)
    planned = plan([Entry(source), Entry("good.py")], tmp_path)
    assert message in planned.errors[source]
    assert [source for source, _ in planned.groups[0].members] == ["good.py"]


def test_a_missing_interpreter_is_named(write, tmp_path):
    errors = plan([Entry(write("a.py"), "nowhere/python")], tmp_path).errors
    assert "no Python at nowhere/python" in errors[str(tmp_path / "a.py")]


def test_a_block_that_this_environment_satisfies_installs_nothing(write, tmp_path):
    write("a.py", '# /// script\n# dependencies = ["Pydantic>=2", "pillion[all]"]\n# ///')
    [group] = plan([Entry("a.py"), Entry(write("b.py"), sys.executable)], tmp_path).groups
    assert group.own
    assert not list(tmp_path.rglob("pyvenv.cfg"))


@pytest.mark.parametrize(
    ("second", "groups"),
    [
        ("import helper", 2),
        ("def later():\n    from helper.deep import x", 2),
        ("import between", 2),
        ('importlib.import_module("helper")', 2),
        ("helper = 1", 1),
    ],
)
def test_files_part_if_each_imports_its_own_sibling_of_one_name(write, tmp_path, second, groups):
    write("one/helper.py")
    write("two/helper/deep.py")
    write("two/between.py", "import os, helper")
    files = [write("one/a.py", "import helper"), write("two/b.py", second)]
    planned = plan(map(Entry, files), tmp_path)
    assert [group.own for group in planned.groups] == [True, False][:groups]


def test_files_that_import_the_same_sibling_stay_together(write, tmp_path):
    write("helper.py")
    files = [write(name, "import helper") for name in ("a.py", "b.py")]
    assert sources(plan(map(Entry, files), tmp_path)) == [files]


def test_a_command_ignores_modules_in_the_working_directory(write, tmp_path):
    write("json.py", "raise SystemExit(9)")
    [group] = plan([Entry(write("a.py"))], tmp_path).groups
    assert subprocess.run(group.command("pillion.home"), cwd=tmp_path).returncode == 0


def test_planning_a_plain_file_imports_nothing_heavy(write):
    script = (
        "import sys, pathlib, pillion.cli.pi as pi;"
        "assert pi.plan([pi.Entry(sys.argv[1])], pathlib.Path()).groups; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, write("a.py")], text=True)
    heavy = {"asyncio", "click", "dataclasses", "pydantic", "subprocess", "tomllib", "platformdirs"}
    assert heavy.isdisjoint(loaded.split())
