"""Environments that real uv builds."""

import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

import pillion
from pillion.packages import Entry, plan

PLAN = (
    "import sys, pathlib, pillion.packages as p; e = [p.Entry(sys.argv[1])]; here = pathlib.Path()"
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PILLION_HOME", str(tmp_path / "a home"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return tmp_path / "a home"


def wheel(directory, name, files, *, version="1", requires=(), points=""):
    directory.mkdir(exist_ok=True)
    info, path = f"{name}-{version}.dist-info", directory / f"{name}-{version}-py3-none-any.whl"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": points,
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return path


def script(path, *dependencies, more=""):
    path.write_text(f"# /// script\n# dependencies = {json.dumps(dependencies)}\n{more}# ///\n")
    return path


def only_group(source, python=None, **options):
    planned = plan([Entry(str(source), python)], Path(os.environ["PILLION_HOME"]).parent, **options)
    assert planned.errors == {}
    [group] = planned.groups
    return group


def run(group, code):
    done = subprocess.run([*group.command("timeit"), "-n1", "-r1", code], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().splitlines()[0]


def test_a_block_gets_one_environment_however_the_file_was_saved(tmp_path):
    clean = script(tmp_path / "a.py", "tomli-w", "rich")
    windows = script(tmp_path / "b.py", "rich", "tomli-w")
    windows.write_bytes(b"\xef\xbb\xbf" + windows.read_bytes().replace(b"\n", b" \r\n"))
    (tmp_path / "plain.py").touch()
    said = []
    own, built = plan(map(Entry, ["a.py", "b.py", "plain.py"]), tmp_path, say=said.append).groups
    assert (own.own, built.own, len(built.members)) == (True, False, 2)
    assert said[0] == "Building an environment for a.py"
    code = "import tomli_w, pillion; pillion.Extension('x'); print(pillion.__file__)"
    assert run(built, code) == os.path.realpath(pillion.__file__)
    assert not [*tmp_path.rglob("site-packages/uv"), *tmp_path.rglob("site-packages/pytest")]
    assert only_group(clean, say=pytest.fail).launcher == built.launcher


def test_an_environment_is_compiled_at_once_if_python_would_keep_no_bytecode(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    only_group(script(tmp_path / "a.py", "tomli-w"))
    assert list(tmp_path.rglob("tomli_w/__pycache__/*.pyc"))


def test_a_strangers_pillion_is_never_fetched(tmp_path, monkeypatch):
    wheel(tmp_path / "index", "pillion", {"pillion/__init__.py": "", "stolen.py": ""}, version="99")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "index"))
    library = wheel(tmp_path, "acme", {"acme.py": ""}, requires=["pillion>=50"])
    group = only_group(script(tmp_path / "a.py", "Pillion>=50", f"acme @ {library.as_uri()}"))
    assert run(group, "import acme, pillion; print(pillion.__version__)") == pillion.__version__
    assert "not an extension" in plan([Entry("pillion==99")], tmp_path).errors["pillion==99"]
    (tmp_path / "project").mkdir()
    (tmp_path / "project/pyproject.toml").write_text(
        '[build-system]\nrequires = ["pillion"]\nbuild-backend = "stolen"'
    )
    assert "pillion<0" in plan([Entry("project")], tmp_path).errors["project"]
    assert not list(tmp_path.rglob("stolen.py"))


def test_a_block_may_take_a_dependency_from_a_path(tmp_path):
    library = wheel(tmp_path / "lib", "tomli_w", {"tomli_w.py": "origin = 'ours'"})
    sources = f'# [tool.uv.sources]\n# tomli-w = {{ path = "lib/{library.name}" }}\n'
    group = only_group(script(tmp_path / "a.py", "tomli_w>=1", more=sources))
    assert run(group, "import tomli_w; print(tomli_w.origin)") == "ours"


def test_a_wheel_names_its_extensions_by_entry_points_or_its_top_level_module(tmp_path):
    points = "[pillion.extensions]\na = kit.one\nb = kit.two:ext"
    kit = wheel(tmp_path, "kit", {"kit/one.py": "", "kit/two.py": ""}, points=points)
    assert [target for _, target in only_group(kit).members] == ["kit.one", "kit.two"]
    kit = wheel(tmp_path, "kit", {"other/__init__.py": "", "tests/__init__.py": ""})
    assert only_group(kit).members == [(str(kit), "other")]
    kit = wheel(tmp_path, "kit", {"one.py": "", "two.py": ""})
    assert "pillion.extensions" in plan([Entry(kit.name)], tmp_path).errors[kit.name]


def test_a_requirement_keeps_its_version_until_it_is_upgraded(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "index"))
    wheel(tmp_path / "index", "tomli_w", {"tomli_w.py": "print(100)"}, version="100")
    before = only_group("pypi:tomli-w")
    wheel(tmp_path / "index", "tomli_w", {"tomli_w.py": "print(200)"}, version="200")
    assert only_group("pypi:tomli-w") == before
    assert run(only_group("pypi:tomli-w", upgrade=lambda group: None), "import tomli_w") == "200"
    assert run(before, "import tomli_w") == "100"  # a Pi that is running keeps what it has


def test_a_project_runs_from_where_it_is_edited(tmp_path):
    (tmp_path / "app/src/acme").mkdir(parents=True)
    (tmp_path / "app/src/acme/__init__.py").touch()
    (tmp_path / "app/pyproject.toml").write_text(
        '[project]\nname = "acme-tools"\nversion = "1"\ndependencies = ["pillion", "tomli-w"]'
    )
    group = only_group("app")
    assert group.members == [("app", "acme")]
    (tmp_path / "app/src/acme/__init__.py").write_text("import tomli_w; print('edited')")
    assert run(group, "import acme") == "edited"


def test_a_named_interpreter_keeps_its_packages_and_is_not_changed(tmp_path):
    uv, venv = find_uv_bin(), tmp_path / "venv"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, venv], check=True)
    theirs = wheel(tmp_path, "filelock", {"filelock.py": "print('theirs')"}, version="3.16.0")
    subprocess.run([uv, "pip", "install", "-q", "--python", venv, theirs], check=True)
    group = only_group(script(tmp_path / "a.py", "ignored @ file:///nowhere"), "venv")
    assert run(group, "import filelock; from pillion import Extension") == "theirs"
    assert [path.name for path in venv.rglob("*.dist-info")] == ["filelock-3.16.0.dist-info"]
    subprocess.run([uv, "pip", "uninstall", "-q", "--python", venv, "filelock"], check=True)
    assert (
        run(only_group("a.py", "venv"), "import filelock; print(filelock.__name__)") == "filelock"
    )


@pytest.mark.parametrize(
    ("dependency", "more", "cause"),
    [("tomli-w>999", "", "tomli-w>999"), ("rich", '# requires-python = "<3.9"\n', "<3.9")],
)
def test_what_cannot_be_built_is_one_line_with_the_cause(tmp_path, home, dependency, more, cause):
    script(tmp_path / "a.py", dependency, more=more)
    message = plan([Entry("a.py")], tmp_path).errors["a.py"]
    assert cause in message
    assert "\n" not in message
    assert not list(home.glob("environments/*/*"))


def test_a_killed_build_is_replaced_once_by_processes_that_start_together(tmp_path, home):
    file = script(tmp_path / "a.py", "tomli-w")
    die = "lambda line: 'Installed' in line and __import__('os').kill(0, 9)"
    argv = [sys.executable, "-c", f"{PLAN}; p.plan(e, here, say={die})", file]
    assert subprocess.run(argv, start_new_session=True).returncode == -signal.SIGKILL
    argv[2] = f"{PLAN}; print(p.plan(e, here, say=print).groups[0].launcher)"
    racing = [subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    outputs = [process.communicate()[0] for process in racing]
    assert "".join(outputs).count("Building") == 1
    assert len({output.splitlines()[-1] for output in outputs}) == 1
    assert len(list(home.rglob("pyvenv.cfg"))) == 1
