"""Building an environment with uv.

Pillion itself is never fetched, since anyone may own its name on an index. An environment gets its
libraries, and a one-file stand-in that imports this installation's code.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from uv import find_uv_bin

from pillion.errors import UsageError
from pillion.packages import requirements
from pillion.packages.cache import PACKAGE, Environment, libraries, metadata, stamp
from pillion.packages.recipes import Recipe, canonical
from pillion.packages.sources import public

Done = subprocess.CompletedProcess[str]

_STAND_IN = """\
import importlib.util, sys

spec = importlib.util.spec_from_file_location("pillion", {init!a})
sys.modules["pillion"] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
"""

# Runs a module with a directory, and whatever its .pth files add, ahead of the installed packages.
_OVERLAY = (
    "import runpy, site, sys; n = len(sys.path); site.addsitedir(sys.argv.pop(1)); "
    "sys.path[:] = sys.path[n:] + sys.path[:n]; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)

_PROBE = (
    "import json, sys, sysconfig; print('\\n' + json.dumps([list(sys.version_info[:2]), "
    "sys.prefix, sys.executable, sysconfig.get_path('purelib')]))"
)


@dataclass
class Builder:
    folder: Path
    label: str
    say: Callable[[str], object]
    refresh: bool = False

    def build(self, recipe: Recipe) -> Environment:
        if self._own_will_do(recipe):
            return Environment([], [], stamp(sysconfig.get_path("purelib")))
        if recipe.python:
            return self._overlay(recipe)
        python, site = self._venv(recipe.requires_python)
        modules, wanted = self._prepare(recipe, python, site)
        self._install(python, wanted, *recipe.options)
        return Environment([python, "-P", "-m"], modules, {})

    def copy_of_pillion(self) -> Environment:
        """A whole installation that outlives this one."""
        python, site = self._venv("")
        self._install(python, libraries())
        shutil.copytree(PACKAGE, site / "pillion")
        shutil.copytree(metadata(), site / metadata().name)
        return Environment([python, "-P", "-m"], [], {})

    def _own_will_do(self, recipe: Recipe) -> bool:
        located = any("://" in each for each in recipe.requirements)
        if recipe.python or recipe.distribution or recipe.options or located:
            return False
        satisfied = requirements.satisfied(recipe.requirements)
        return requirements.python_fits(recipe.requires_python) and satisfied

    def _venv(self, requires_python: str) -> tuple[str, Path]:
        self.say(public(f"Building an environment for {self.label}"))
        fits = requirements.python_fits(requires_python)
        request = sys.executable if fits else f">=3.11,{requires_python}"
        advice = f"Get a Python {request} with `uv python install`"
        self._uv("venv", "--no-project", "--python", request, "venv", advice=advice)
        python = self.folder / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        return str(python), Path(_probe(str(python))[2])

    def _overlay(self, recipe: Recipe) -> Environment:
        """Put what the user's interpreter lacks in a folder of ours."""
        find = ("python", "find", "--no-project", "--system", recipe.python)
        prefix, python, theirs = _probe(
            self._uv(*find, advice="Install that Python").stdout.strip()
        )
        if prefix == sys.prefix and not recipe.distribution:
            return Environment([], [], {})
        self.say(f"Adding Pillion's libraries beside {python}")
        site = self.folder / "site"
        modules, wanted = self._prepare(recipe, python, site)
        # uv keeps the versions in an existing output file where it can.
        present = self._uv("pip", "list", "--python", python, "--format", "freeze").stdout
        (self.folder / "pins.txt").write_text(present, "utf-8")
        pins = self._pip("compile", python, wanted, "-o", "pins.txt", "--no-annotate").stdout
        have = {_pin(line) for line in present.splitlines()}
        if lacking := [line for line in pins.splitlines() if _pin(line) not in have]:
            self._install(python, lacking, "--no-deps", "--target", "site")
        return Environment([python, "-P", "-c", _OVERLAY, str(site)], modules, stamp(theirs))

    def _prepare(self, recipe: Recipe, python: str, site: Path) -> tuple[list[str], list[str]]:
        """The distribution's extension modules, and everything to install."""
        modules: list[str] = []
        wanted = asked = list(recipe.requirements)
        if recipe.distribution:
            # Installed alone first, it is the one distribution there, whatever its URL says.
            self._pip("install", python, [recipe.distribution], "--no-deps", "--target", "alone")
            alone = next(iter(distributions(path=[str(self.folder / "alone")])), None)
            if alone is None or canonical(alone.name) == "pillion":
                raise UsageError(f"{self.label} is not an extension. Name a package that has one.")
            modules, asked = requirements.extension_modules(alone), alone.requires or []
            wanted = [recipe.distribution]
            shutil.rmtree(self.folder / "alone")
        site.mkdir(exist_ok=True)
        stand_in = _STAND_IN.format(init=str(PACKAGE / "__init__.py"))
        (site / "pillion.py").write_text(stand_in, "utf-8")
        wanted = [each for each in wanted if canonical(each) != "pillion"]
        return modules, wanted + requirements.runtime_libraries(asked)

    def _install(self, python: str, wanted: list[str], *options: str) -> None:
        # Python compiles what it imports, a small part of all this, unless it may not keep that.
        eager = ["--compile-bytecode"] if os.environ.get("PYTHONDONTWRITEBYTECODE") else []
        done = self._pip("install", python, wanted, *eager, *options)
        for line in re.findall(r"^Installed .*", done.stderr, re.MULTILINE):
            self.say(line)

    def _pip(self, verb: str, python: str, wanted: list[str], *options: str) -> Done:
        (self.folder / "excludes.txt").write_text("pillion\n")
        (self.folder / "build.txt").write_text("pillion<0\n")  # excludes do not reach builds
        return self._uv(
            *("pip", verb, "--python", python, *options),
            *("--excludes", "excludes.txt", "--build-constraints", "build.txt"),
            *(["--refresh"] if self.refresh else []),
            *(["-r", "-"] if verb == "install" else ["--no-header", "-"]),
            stdin="\n".join(wanted),
        )

    def _uv(
        self,
        *arguments: str,
        stdin: str = "",
        advice: str = "Check its requirements and the network",
    ) -> Done:
        # Not in the user's directory: an untrusted project's uv.toml must not choose the index.
        done = subprocess.run(
            [find_uv_bin(), "--color", "never", *arguments],
            cwd=self.folder,
            env=os.environ | {"UV_NO_WRAP": "1", "GIT_TERMINAL_PROMPT": "0"},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            raise UsageError(
                f"Cannot build an environment for {self.label}: {_reason(done.stderr)}. "
                f"{advice}, or name an interpreter with --python."
            )
        return done


def _probe(python: str) -> tuple[str, str, str]:
    """An interpreter's prefix, executable and site-packages."""
    done = subprocess.run(
        [python, "-I", "-c", _PROBE], stdin=subprocess.DEVNULL, capture_output=True
    )
    if not done.returncode:
        version, prefix, executable, site = json.loads(done.stdout.splitlines()[-1])
        if version >= [3, 11]:
            return prefix, executable, site
    raise UsageError(f"{python} is not Python 3.11 or later. Name a newer one with --python.")


def _pin(line: str) -> tuple[str, str]:
    return canonical(line), line.partition("==")[2] or line


def _reason(stderr: str) -> str:
    """uv's error and its causes, on one line."""
    start = re.search(r"^(error:| *×)", stderr, re.MULTILINE)
    text = stderr[start.end() if start else 0 :]
    text = " ".join(re.sub(r"\s*(cause:|Caused by:|[├╰]─▶)", ":", text).split())
    return (text if len(text) < 700 else f"{text[:300]} … {text[-350:]}").rstrip(".")
