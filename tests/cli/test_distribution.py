"""Pillion as people get it: built, and installed outside the checkout."""

import functools
import os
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


@pytest.fixture(scope="module")
def installed(uv, tmp_path_factory):
    """The commands of a `uv tool` install, to be a user's only Pillion."""

    @functools.cache
    def install(requirement):
        place = tmp_path_factory.mktemp("tool")
        env = os.environ | {"UV_TOOL_DIR": str(place), "UV_TOOL_BIN_DIR": str(place / "bin")}
        argv = [uv, "tool", "install", "-q", "--python", sys.executable, requirement]
        subprocess.run(argv, env=env, check=True)
        return place / "bin"

    return install


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_review_guard_works_from_a_wheel_and_a_git_url(
    installed, new_user, source, wheel, origin
):
    if origin == "git":
        new_user().commit(source)
    user = new_user(installed(wheel if origin == "wheel" else f"git+{source.as_uri()}"))
    shutil.copytree(ROOT / "examples/review_guard", user.home / "guard")
    user.write("a.txt", "one")
    user.commit()
    user.run("git", "init", "-q", "--bare", "../remote")
    user.run("git", "remote", "add", "origin", "../remote")
    pi = ["pillion", "pi", "-e", "../guard/review_guard.py"]
    pushes = [
        "--force origin HEAD:refs/heads/forced",
        "--force-with-lease origin HEAD:refs/heads/kind",
    ]
    prompt = "\n".join(f'call bash {{"command": "git push {push}"}}' for push in pushes)
    user.run(*pi, "--model", "scripted/scripted", "-p", prompt)
    assert user.run("git", "ls-remote", "origin").stdout.split()[1:] == ["refs/heads/kind"]


def test_a_project_install_works_in_a_clone_under_another_home(installed, new_user, wheel):
    author = new_user(installed(wheel))
    author.extension("tools/dump.py", DUMP, head=BLOCK)
    author.write("tools/helper.py", HELPER)
    assert "silently skips" in author.pillion("install", "-l", "tools/dump.py").stderr
    assert "uv tool install --reinstall '.[all]'" in author.refused("mcp", "-e", "rooms")
    author.commit()
    teammate = new_user(installed(wheel))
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
