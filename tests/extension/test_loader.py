import sys

import pytest

from pillion.errors import LoadError
from pillion.extension.loader import load

HEAD = "from pillion import Extension\n"


@pytest.fixture(autouse=True)
def forget_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


def name_in(path):
    (extension,) = load(str(path))
    return extension.name


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:\n", r"broken\.py:2: SyntaxError"),
        ("\nimport no_such_thing", r"broken\.py:2: ModuleNotFoundError.*PEP 723"),
        ("import json\n\njson.loads('')", r"broken\.py:3: JSONDecodeError"),
        ("raise SystemExit(1)", r"broken\.py:1: SystemExit"),
        (HEAD + "Extension('a').on('nope')", r"broken\.py:2: There is no event 'nope'"),
        ("x = 1", "defines no extension"),
    ],
)
def test_a_failed_load_names_the_file_and_line(write_extension, caplog, source, message):
    path = write_extension("", "broken")
    path.write_text(source)
    with pytest.raises(LoadError, match=message):
        load(str(path))
    assert 'loader.py"' not in caplog.text
    assert ('broken.py", line' in caplog.text) == (":" in message and "Syntax" not in message)


def test_a_file_with_a_bom_and_crlf_loads(tmp_path):
    (tmp_path / "my ext.py").write_text(HEAD + "e = Extension('é')", "utf-8-sig", newline="\r\n")
    assert name_in(tmp_path / "my ext.py") == "é"


def test_a_file_named_like_a_standard_module_does_not_replace_it(write_extension):
    path = write_extension(HEAD + "import secrets\ne = Extension(secrets.token_hex(1))", "secrets")
    assert len(name_in(path)) == 2
    assert hasattr(sys.modules["secrets"], "token_hex")


def test_each_file_gets_its_own_sibling_of_a_shared_name(write_extension):
    for side in ("left", "right"):
        write_extension(f"NAME = {side!r}", f"{side}/shared_helper")
        path = write_extension(
            HEAD + "import shared_helper as h\ne = Extension(h.NAME)", f"{side}/a"
        )
        assert name_in(path) == side


def test_a_package_and_a_file_inside_one_can_import_relatively(write_extension, tmp_path):
    write_extension("NAME = 'inner'", "kit/names")
    source = HEAD + "from .names import NAME\ne = Extension(NAME)"
    write_extension(source, "kit/__init__")
    assert name_in(write_extension(source, "kit/tool")) == name_in(tmp_path / "kit") == "inner"


def test_a_quick_edit_of_the_same_size_is_seen(write_extension):
    for name in "ab":
        assert name_in(write_extension(HEAD + f"e = Extension({name!r})")) == name


GUARDED = "ext = Extension('first')\next.guard('bash')(lambda call: None)\n"


@pytest.mark.parametrize("loaded", ["pasted.py", "outer.py"])
def test_a_file_that_overwrites_an_extension_with_guards_does_not_load(write_extension, loaded):
    path = write_extension("", "pasted")
    path.write_text(HEAD + GUARDED + "ext = Extension('second')")
    write_extension(HEAD + "import pasted\ne = Extension('outer')", "outer")
    with pytest.raises(LoadError, match=r"pasted\.py:2: .*its guards would be lost"):
        load(str(path.with_name(loaded)))


def test_a_siblings_extension_is_loaded_only_if_it_is_imported_by_name(write_extension):
    write_extension(HEAD + GUARDED, "rules")
    assert name_in(write_extension(HEAD + "import rules\next = Extension('own')")) == "own"
    assert name_in(write_extension("from rules import ext")) == "first"
