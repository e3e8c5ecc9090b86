"""Pillion as people get it: built, and installed outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = '# /// script\n# dependencies = ["pillion", "tomli-w"]\n# ///\n'
DUMP = "import helper\n@ext.tool\ndef dump(): return helper.dump()"
HELPER = "import tomli_w\ndef dump(): return tomli_w.dumps({'a': 1})"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, uv, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run([uv, "build", "-q", "--wheel", source, "--out-dir", directory], check=True)
    return next(directory.glob("*.whl"))


@pytest.fixture
def with_tool(new_user, uv, tmp_path):
    """A user whose only Pillion is a `uv tool` install."""

    def install(requirement):
        user = new_user(tmp_path / "bin")
        user.env["UV_TOOL_BIN_DIR"] = str(tmp_path / "bin")
        user.run(uv, "tool", "install", "--python", sys.executable, requirement)
        return user

    return install


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_review_guard_works_from_a_wheel_and_a_git_url(with_tool, user, source, wheel, origin):
    if origin == "git":
        user.commit(source)
    user = with_tool(wheel if origin == "wheel" else f"git+{source.as_uri()}")
    shutil.copytree(ROOT / "examples/review_guard", user.home / "guard")
    user.write("a.txt", "one")
    user.commit()
    user.run("git", "init", "-q", "--bare", "../remote")
    user.run("git", "remote", "add", "origin", "../remote")
    pi = ["pillion", "pi", "-e", "../guard/review_guard.py"]
    user.ask("bash", *pi, command="git push --force origin HEAD")
    assert user.run("git", "ls-remote", "origin").stdout == ""
    user.ask("bash", *pi, command="git push --force-with-lease origin HEAD")
    assert "refs/heads/" in user.run("git", "ls-remote", "origin").stdout


def test_a_project_install_works_in_a_clone_under_another_home(
    with_tool, new_user, wheel, tmp_path
):
    author = with_tool(wheel)
    author.extension("tools/dump.py", DUMP, head=BLOCK)
    author.write("tools/helper.py", HELPER)
    assert "silently skips" in author.pillion("install", "-l", "tools/dump.py").stderr
    author.commit()
    teammate = new_user(tmp_path / "bin")
    teammate.run("git", "clone", "-q", author.cwd, ".")
    for file in (teammate.cwd / ".pi").rglob("*.*"):
        assert str(author.home) not in file.read_text("utf-8")
    shutil.rmtree(author.cwd)
    shutil.rmtree(author.home / "pillion")
    assert teammate.ask("dump", "pi", "--approve") == "a = 1"


def test_an_install_through_uvx_outlives_the_cache(new_user, uv, wheel, tmp_path):
    user = new_user(tmp_path)
    user.extension("dump.py", DUMP, head=BLOCK)
    user.write("helper.py", HELPER)
    uvx = [uv, "tool", "run", "--python", sys.executable, "--from", wheel]
    prefix = user.run(*uvx, "python", "-c", "import sys; print(sys.prefix)").stdout.strip()
    user.run(*uvx, "pillion", "install", "dump.py")
    shutil.rmtree(Path(prefix).resolve())
    assert user.ask("dump") == "a = 1"
