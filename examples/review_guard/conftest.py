import shutil
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent))


class Repo:
    """A clone whose last commit was amended after it was pushed, so only force can push it."""

    def __init__(self, directory):
        self.path = directory / "shop"

    def create(self):
        self.path.mkdir(parents=True)
        self.git("init", "--template=", "--bare", "-b", "main", "../origin.git")
        self.git("init", "--template=", "-b", "main")
        self.write(
            {
                ".gitignore": "__pycache__/\n.*_cache/\n",
                "cart.py": "def total(prices: list[int]) -> int:\n    return sum(prices)\n",
                "notes.txt": "Prices are in cents.\n",
                "test_cart.py": "from cart import total\n\n\n"
                "def test_total() -> None:\n    assert total([1, 2]) == 3\n",
            }
        )
        self.git("add", ".")
        self.git("commit", "-m", "Add a cart")
        self.git("remote", "add", "origin", "../origin.git")
        self.git("push", "-u", "origin", "main")
        self.write({"../origin.git/PUSHED": self.git("rev-parse", "HEAD")})
        self.git("commit", "--amend", "-m", "Add the cart")

    def git(self, *args):
        argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *args]
        return subprocess.check_output(argv, cwd=self.path, stderr=subprocess.PIPE, text=True)

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / name).write_text(text)

    @property
    def overwritten(self):
        """Whether the remote has lost the commit that was pushed."""
        remote = self.path.parent / "origin.git"
        return (remote / "refs/heads/main").read_text() != (remote / "PUSHED").read_text()


@pytest.fixture
def repo(tmp_path, tmp_path_factory):
    original = tmp_path_factory.getbasetemp() / "repositories"
    if not original.exists():
        Repo(original).create()
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    return Repo(tmp_path)
