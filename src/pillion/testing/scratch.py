"""A place to run Pi in which the user's own settings, keys and sessions play no part."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self, TypedDict, Unpack

from pillion.errors import UsageError
from pillion.extension.process import kill_tree
from pillion.testing.server import ModelServer

Source = str | os.PathLike[str]

_PRIVATE = re.compile(
    r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS)(_|$)"
    r"|^(PI|XDG|AWS|AZURE|GOOGLE|OPENAI|ANTHROPIC)_|^GIT_(?!SSL|EXEC)|^TMUX"
    r"|^PILLION_(PI|PYTHON|ALLOW)$|^PILLION_HUB_|^TANDRY_"
)


def scratch_env(home: Path) -> dict[str, str]:
    """This process's environment with another home and no keys. Package caches stay in use."""
    env = {name: value for name, value in os.environ.items() if not _PRIVATE.search(name)}
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    env.setdefault("UV_CACHE_DIR", str(cache / "uv"))
    env.setdefault("PIP_CACHE_DIR", str(cache / "pip"))
    direct = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"]))
    return env | {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "PILLION_HOME": str(home / "pillion"),
        "XDG_RUNTIME_DIR": str(home / "run"),
        "PI_OFFLINE": "1",
        "PI_TELEMETRY": "0",
        "NO_PROXY": direct,
        "no_proxy": direct,
    }


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pillion-", ignore_cleanup_errors=True) as directory:
        yield Path(directory).resolve()


def locate(source: Source) -> str:
    """A path that means the same from any directory. A module's name stays as it is."""
    return str(Path(source).absolute()) if Path(source).exists() else os.fspath(source)


class PiOptions(TypedDict, total=False):
    cwd: Source | None
    """Where Pi works. By default, an empty scratch directory."""
    pi: Source | None
    """Pi's executable. By default, the `pi` on PATH."""
    args: Sequence[Source]
    """More arguments for `pillion pi`."""
    env: Mapping[str, str]
    allow: Iterable[str]
    """Tools that run without approval."""


class Setup:
    """A scratch home whose agent is offline and talks to `model`. Use it in a `with` block."""

    command = "pi"

    def __init__(self, *sources: Source, **options: Unpack[PiOptions]) -> None:
        for unknown in options.keys() - PiOptions.__optional_keys__:
            raise TypeError(f"There is no option {unknown!r}.")
        path = options.get("env", {}).get("PATH", os.environ.get("PATH", ""))
        if pi := options.get("pi"):
            path = f"{Path(pi).absolute().parent}{os.pathsep}{path}"
        self._cleanup = contextlib.ExitStack()
        self.home = self._cleanup.enter_context(scratch_directory())
        self.model = self._cleanup.enter_context(ModelServer())
        self.cwd = Path(options.get("cwd") or self.home / "project").resolve()
        self.agent_dir = self._agent_dir()
        self.env = {**scratch_env(self.home), **options.get("env", {}), "PATH": path}
        self._arguments = [
            *(word for source in sources for word in ("-e", locate(source))),
            *(word for tool in options.get("allow", ()) for word in ("--allow", tool)),
            *("--model", "scripted/scripted"),
            *map(str, options.get("args", ())),
        ]
        (self.home / "project").mkdir()
        self.agent_dir.mkdir(parents=True)
        models = {"providers": {"scripted": self.model.provider}}
        (self.agent_dir / "models.json").write_text(json.dumps(models))

    def _agent_dir(self) -> Path:
        return self.home / ".pi" / "agent"

    def argv(self, *args: Source) -> list[str]:
        """The command line, to run in `cwd` with `env`."""
        launcher = [sys.executable, "-P", "-m", "pillion", self.command]
        return [*launcher, *self._arguments, *map(str, args)]

    def spawn(self, *args: Source) -> subprocess.Popen[bytes]:
        """Start Pi on pipes. If it is still running at `close`, it is killed."""
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            self.argv(*args), cwd=self.cwd, env=self.env, stdin=pipe, stdout=pipe, stderr=pipe
        )
        self._cleanup.callback(end, process, 0)
        return process

    def run(self, *args: Source, timeout: float = 60) -> subprocess.CompletedProcess[str]:
        """One whole run, such as `run("-p", "hello")` or `run("--mode", "json", "hello")`."""
        process = self.spawn(*args)
        try:
            out, err = (text.decode(errors="replace") for text in process.communicate(b"", timeout))
        except subprocess.TimeoutExpired as late:
            said = (late.stderr or b"").decode(errors="replace")
            raise AssertionError(f"Pi ran for over {timeout:g} s.\n{said}\n{self.log}") from None
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    @property
    def log(self) -> str:
        """The extensions' log."""
        path = Path(self.env["PILLION_HOME"], "extensions.log")
        return path.read_text("utf-8", "replace") if path.exists() else ""

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PiSetup(Setup):
    """A `Setup` for real Pi."""

    def __init__(self, *sources: Source, **options: Unpack[PiOptions]) -> None:
        pi = options.get("pi")
        if not shutil.which(pi or "pi", path=options.get("env", {}).get("PATH")):
            raise UsageError(
                f"Pi is not {f'at {pi}' if pi else 'on PATH'}. With Node 22.19 or later, install "
                "it: npm install -g @earendil-works/pi-coding-agent"
            )
        super().__init__(*sources, **options)


def end(process: subprocess.Popen[bytes], grace: float) -> None:
    """Give a process `grace` seconds to exit, then kill it and all that it started."""
    try:
        process.wait(grace)
    except subprocess.TimeoutExpired:
        kill_tree(process.pid)
        process.wait()
