"""Fixtures for the tests and the examples' tests. Each factory ends what it started."""

import contextlib
import functools
import os
import runpy
import shutil
import signal
import textwrap
from pathlib import Path
from unittest import mock

import pytest

from pillion.testing.scratch import PiSetup, scratch_env

ROOT = Path(__file__).parent
TOOLS = ROOT / ".tools"
PI_VERSIONS = ("1.11.0", "0.85.1")

Terminal = runpy.run_path(str(ROOT / "tests" / "terminal.py"))["Terminal"]
MCP_HOSTS = ("mcp-2026", "mcp-2025")
MCP_GAPS = runpy.run_path(str(ROOT / "tests" / "hosts" / "mcp" / "gaps.py"))["GAPS"]

# A suite run in the background or under nohup ignores these, and so would all that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory):
    """Every test has an empty HOME and PILLION_HOME, no keys, and a Node that can run Pi."""
    home = tmp_path_factory.mktemp("home")
    env = scratch_env(home)
    env["PATH"] = f"{TOOLS / 'node' / 'bin'}{os.pathsep}{env['PATH']}"
    with mock.patch.dict(os.environ, env, clear=True):
        yield home


@pytest.fixture
def closing():
    """`closing(manager)` enters a context manager until the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def write_extension(tmp_path):
    """Save indented source as a file, and return its path."""

    def write(source, name="extension.py"):
        path = tmp_path / (name if Path(name).suffix else f"{name}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return path

    return write


def find_pi(version):
    path = TOOLS / f"pi-{version}" / "node_modules" / ".bin" / "pi"
    if not path.exists():
        pytest.fail(f"Pi {version} is not in {TOOLS}. `make test` installs it.", pytrace=False)
    return path


@pytest.fixture(params=PI_VERSIONS)
def pi_version(request):
    """Each pinned version. For only one: `@pytest.mark.parametrize("pi_version", ["1.11.0"])`."""
    return request.param


@pytest.fixture
def pi_path(pi_version):
    return find_pi(pi_version)


@pytest.fixture
def latest_pi_path():
    return find_pi(PI_VERSIONS[0])


@pytest.fixture
def pi(pillion_pi, latest_pi_path):
    """`pi(*sources, **options)` starts the latest Pi."""
    return functools.partial(pillion_pi, pi=latest_pi_path)


@pytest.fixture
def each_pi(pillion_pi, pi_path):
    """Like `pi`, once for each version."""
    return functools.partial(pillion_pi, pi=pi_path)


def pytest_collection_modifyitems(items):
    """MCP has no conversation, so it takes only the conformance suite, less its known gaps."""

    def applies(item):
        name = getattr(item, "callspec", None) and item.callspec.params.get("host_name")
        return name not in MCP_HOSTS or (
            item.path.parent.name == "conformance" and item.originalname not in MCP_GAPS
        )

    items[:] = filter(applies, items)


@pytest.fixture(params=["in-process", "native", *MCP_HOSTS, *(f"pi-{v}" for v in PI_VERSIONS)])
def host_name(request):
    return request.param


@pytest.fixture
def host(host_name, pillion_host, pillion_run, pillion_mcp, pillion_pi):
    """`host(*sources, cwd=, allow=, ui=)` starts each host in turn."""
    if host_name == "in-process":
        return pillion_host
    if host_name == "native":
        return pillion_run
    if host_name in MCP_HOSTS:
        return functools.partial(pillion_mcp, handshake=host_name == "mcp-2025")
    return functools.partial(pillion_pi, pi=find_pi(host_name.removeprefix("pi-")))


@pytest.fixture
def pi_setup(closing, pi_path):
    """`pi_setup(*sources, **options)` prepares each Pi, for `.run(...)` or `pi_terminal`."""
    return lambda *sources, **options: closing(PiSetup(*sources, pi=pi_path, **options))


@pytest.fixture
def terminal(closing):
    """`terminal(argv, cwd=, env=, width=, height=)` starts a program under tmux."""
    if not shutil.which("tmux"):
        pytest.fail("The terminal tests need tmux. Install it.", pytrace=False)
    return lambda argv, **options: closing(Terminal(argv, **options))


@pytest.fixture
def pi_terminal(terminal):
    """`pi_terminal(setup, *args, width=, height=)` opens Pi's interface and waits for it."""

    def start(setup, *args, **size):
        screen = terminal(setup.argv(*args), cwd=setup.cwd, env=setup.env, **size)
        screen.wait_for(lambda _: "π" in screen.title)  # set once the session has started
        return screen

    return start
