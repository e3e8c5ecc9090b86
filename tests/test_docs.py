"""The examples in the README and the pages on writing extensions."""

import ast
import json
import re
import runpy
from pathlib import Path

import pytest

from pillion.events import InputEvent
from pillion.extension.tool import ToolOptions

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


@pytest.fixture
def page(write_extension):
    return lambda name: write_extension("\n".join(blocks(name)))


def test_the_readmes_first_example_is_short_and_runs_in_pi(pi, write_extension):
    example = blocks("README.md")[0]
    assert len(example.splitlines()) <= 10
    host = pi(write_extension(example))
    (host.cwd / "a.txt").write_text("one two three")
    assert host.call("count_words", path="a.txt").text == "3"


def test_the_readmes_guard_and_command_run_in_pi(pi, write_extension):
    host = pi(write_extension("\n".join(blocks("README.md")[:2])))
    assert host.call("bash", command="echo deploy").text == "The owner declined."
    host.command("/triage bugs")
    host.wait_for(lambda: "labelled bugs" in json.dumps(host.model.requests))


def test_the_tools_page(pillion_host, page):
    host = pillion_host(page("docs/tools.md"), allow=["close_issue"])
    assert host.call("open_issues", limit=99).value == [{"number": 7, "title": "Login is slow"}]
    assert host.call("close_issue", number=8).text.startswith("no-such-issue")
    login = json.loads(host.call("log_in", password="x").text)
    assert login == {"session": "[REDACTED]", "csrf_token": "not secret"}
    draft = host.call("draft", body="a b")
    assert (draft.text, draft.details["presentation"]) == ("Saved.", {"count": 2})


def test_every_tool_option_is_documented():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in ToolOptions.__optional_keys__ if f"`{name}" not in text] == []


def test_the_extensions_page(pillion_host, page):
    host = pillion_host(page("docs/extensions.md"))
    assert host.call("bash", command="./deploy").is_error
    assert host.statuses == {"release": "sqlite 3"}
    assert host.emit(InputEvent("tag the RC")).text == "tag the release candidate"
    host.command("/notes 1.1")
    assert "stable notes for 1.1" in json.dumps(host.entries())
    assert host.errors == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_between_pages_lead_somewhere():
    for source in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", source.read_text(), flags=re.S | re.M)
        for path, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", prose):
            target = source.parent / (path or source.name)
            assert target.exists(), f"{source.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{source.name} links to #{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [p.name for p in (ROOT / "docs").glob("*.md") if f"docs/{p.name}" not in readme] == []


def test_bundled_extensions_import_only_what_the_api_reference_lists():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    modules = {*re.findall(r"^## `(.*)`", page, re.M)}
    names = {*re.findall(r"^(?:###|-) `(?:async )?(\w+)", page, re.M)}
    imports = {
        (node.module, alias.name)
        for path in (ROOT / "src" / "pillion" / "bundled").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and re.match(r"pillion(?!\.bundled)", node.module)
        for alias in node.names
    }
    unlisted = {
        f"{module}.{name}"
        for module, name in imports
        if f"{module}.{name}" not in modules and not (module in modules and name in names)
    }
    assert unlisted == {"pillion.errors.how_to_install"}  # which speaks of Pillion's own extras


def test_the_generated_pages_are_current():
    api, speed = (runpy.run_path(ROOT / "scripts" / n) for n in ("api_page.py", "speed_chart.py"))
    assert api["PAGE"].read_text("utf-8") == api["page"](), "Run `make docs`."
    assert speed["CHART"].read_text("utf-8") == speed["chart"](), "Run `make docs`."
