"""What any command says when it is mistyped, or its surroundings fail it."""

import io
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from pillion.cli import main
from pillion.cli.inside import call


@pytest.fixture
def pillion(monkeypatch, capsys, tmp_path):
    """The status, stdout and stderr of a command, run in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PILLION_HOME", str(tmp_path / "home"))

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["pillion", *args])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["instal", "a.py"], 2, "Did you mean 'install'?"),
        (["serve", "a.py", "--host", ""], 1, "--host is empty"),
        (["mcp", "-e", "a.py", "--http", "--host", " "], 1, "--host is empty"),
        (["hub", "--host", ""], 1, "--host is empty"),
        (["mcp", "-e", "a.py", "--port", "1"], 1, "go with --http"),
        (["run", "--list-models", "no-such-model"], 0, "No model found"),
    ],
)
def test_a_slip_gets_a_next_step(pillion, args, status, said):
    code, out, err = pillion(*args)
    assert (code, out, said in err) == (status, "", True)


def test_ctrl_c_is_told_apart_from_a_fault(pillion, monkeypatch):
    monkeypatch.setattr("pillion.cli.check.survey_one", Mock(side_effect=KeyboardInterrupt))
    assert pillion("check", "a.py") == (130, "", "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_piped_arguments_are_read_however_they_were_saved(monkeypatch, encoding):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO('{"a": "é"}'.encode(encoding))))
    assert call._parse("-") == {"a": "é"}


def test_no_summary_of_a_command_is_cut_short(pillion):
    for group in ("hub", "room"):
        assert "..." not in pillion(group, "--help")[1].partition("Commands:")[2]


def test_doctor_does_not_fault_a_machine_that_has_no_use_for_pi(pillion, monkeypatch, tmp_path):
    for name in ("PATH", "HOME", "PI_CODING_AGENT_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    code, out, _ = pillion("doctor")
    assert (code, "Pi is not on PATH" in out) == (0, True)


def test_output_that_cannot_be_written_fails_without_a_traceback():
    def fault(out):
        argv = [sys.executable, "-m", "pillion", "run", "--help"]
        env = os.environ | {"PYTHONUNBUFFERED": ""}
        done = subprocess.run(argv, stdout=out, stderr=subprocess.PIPE, env=env, text=True)
        assert done.returncode == 1
        return done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed, Path("/dev/full").open("wb") as full:
        assert fault(closed) == ""
        [line] = fault(full).splitlines()
    assert line.startswith("pillion: No space left on device.")


def test_a_deleted_working_directory_is_named(tmp_path):
    (gone := tmp_path / "gone").mkdir()
    argv = ["sh", "-c", 'rmdir ../gone; exec "$0" -m pillion list', sys.executable]
    done = subprocess.run(argv, cwd=gone, capture_output=True, text=True)
    assert (done.returncode, "working directory has been deleted" in done.stderr) == (1, True)
