import subprocess
import sys

import pytest

from pillion.testing import call

NAMES = ["read", "write", "edit", "bash", "grep", "find", "ls"]


def shape(schema):
    kept = {"type": schema["type"], "required": sorted(schema.get("required", ()))}
    kept["items"] = shape(schema["items"]) if "items" in schema else None
    return kept | {name: shape(each) for name, each in schema.get("properties", {}).items()}


def test_names_and_parameters_are_those_of_real_pi(coding, pi, write_extension):
    nothing = write_extension("import pillion\next = pillion.Extension('nothing')")
    theirs = pi(nothing, args=["--tools", ",".join(NAMES)]).tools()
    ours = coding.runtime.tools
    assert {name: shape(tool.parameters) for name, tool in ours.items()} == {
        name: shape(tool.parameters) for name, tool in theirs.items()
    }
    assert list(coding.tools()) == NAMES[:4]


@pytest.mark.parametrize("pi_version", ["1.11.0"])
def test_the_rows_are_drawn_in_pi(pi_setup, pi_terminal):
    setup = pi_setup("coding")
    (setup.cwd / "a.txt").write_text("one\ntwo\n")
    edit = call("edit", path="a.txt", edits=[{"oldText": "two", "newText": "2"}])
    setup.model.add(edit, call("bash", command="seq 101 109"), "All done.")
    screen = pi_terminal(setup, "go")
    screen.wait_for(r"(?s)-2 two\s+\+2 2.*… 4 earlier lines\s+105.*109.*All done")


def test_loading_imports_nothing_that_only_a_call_needs():
    code = (
        "import sys, pillion.bundled.coding, pillion.bundled.codemode, pillion.bundled.tool_search;"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"regex", "wcmatch", "PIL", "psutil", "rich", "difflib", "docstring_parser"}
    assert not {*heavy, "pydantic_monty"} & set(loaded)
