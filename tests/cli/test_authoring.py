"""`new` and `check`."""

import pytest


def test_a_new_extension_passes_its_test_and_is_never_overwritten(user):
    user.pillion("new", "tools/my-ext")
    assert "2 passed" in user.run("pytest", "-q", "tools").stdout
    user.write("tools/test_my_ext.py", "mine")
    (user.cwd / "tools/my_ext.py").unlink()
    assert "exists already" in user.refused("new", "tools/my_ext.py")
    assert (user.cwd / "tools/test_my_ext.py").read_text() == "mine"
    assert not (user.cwd / "tools/my_ext.py").exists()


@pytest.mark.parametrize("name", ["json", "class", 'a"b', "9lives"])
def test_a_name_that_would_not_import_is_refused(user, name):
    user.refused("new", name)
    assert not list(user.cwd.iterdir())


def test_check_lists_what_a_file_defines_and_starts_it_in_pi(user):
    body = """
        @ext.tool
        def find(text: str, limit: int = 1): "Find \\x1b[2J things."
        @ext.guard("bsh")
        def careful(call): pass
        @ext.command
        def go(args): pass
    """
    user.extension("a.py", body)
    shown = user.pillion("check", "a.py").stdout
    for text in ("find(text: string, limit?: integer)", "/go", "Did you mean 'bash'?", "ok  Pi"):
        assert text in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def broken(:", "a.py:4: SyntaxError"),
        ("import absent", "a.py:4: ModuleNotFoundError"),
        ("os._exit(3)", "status 3"),
        ("@ext.lifespan\ndef db():\n    raise OSError('no disk')\n    yield", "no disk"),
    ],
)
def test_check_fails_with_the_place_or_the_cause(user, body, message):
    user.extension("a.py", body)
    assert message in user.refused("check", "a.py")
