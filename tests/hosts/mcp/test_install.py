import json
import tomllib

import pytest

from pillion import UsageError
from pillion.hosts.mcp.agents import settings
from pillion.hosts.mcp.agents.installed import Installed
from pillion.packages.planning import Entry

GUARD = 'ext.guard("bash", "mcp__docs__search")(lambda call: None)'
THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "audit"}]}
HOOKS = {"z": "é", "hooks": {"Stop": [], "PreToolUse": [THEIRS]}, "a": [1.5]}
TOML = """\
# My settings
model = "o9"   # the big one

[mcp_servers.docs]  # keep
command = 'docs'

# Profiles
[profiles.fast]
model = "mini"
"""
CONFIG = ".codex/config.toml"
FILES = {
    "claude": {
        ".claude.json": json.dumps({"mcpServers": {"docs": {"command": "docs"}}}, indent=2),
        ".claude/settings.json": "\ufeff" + json.dumps(HOOKS, indent="\t", ensure_ascii=False),
    },
    "codex": {
        CONFIG: TOML.replace("\n", "\r\n"),
        ".codex/hooks.json": json.dumps(HOOKS, indent=4, ensure_ascii=False) + "\n",
    },
}


def save(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_bytes(text.encode())


def read(home, files):
    return {name: (home / name).read_bytes().decode() for name in files}


@pytest.mark.parametrize("agent", FILES)
def test_uninstalling_leaves_the_settings_byte_for_byte(
    pillion, extension, notes, scratch_home, agent
):
    save(scratch_home, files := FILES[agent])
    source = extension(f"{GUARD}; note('loaded')")
    done = pillion("install", source, "--host", agent)
    assert (done.returncode, "no such tool" in done.stderr) == (0, False)
    assert notes() == ["loaded"]
    assert ("/hooks" in done.stderr) == (agent == "codex")
    installed = read(scratch_home, files)
    servers, hooks = (text.removeprefix("\ufeff") for text in installed.values())
    listed = (
        json.loads(servers)["mcpServers"]
        if agent == "claude"
        else tomllib.loads(servers)["mcp_servers"]
    )
    assert list(listed) == ["docs", "pillion"]
    assert ("unified_exec_tty = false" in servers) == (agent == "codex")
    assert json.loads(hooks)["hooks"]["PreToolUse"][0] == THEIRS
    assert pillion("list").stdout.split() == [agent, "demo", str(source)]
    assert pillion("update").returncode == 0
    assert read(scratch_home, files) == installed
    report = pillion("doctor")
    assert ("until you trust it" in report.stdout) == report.returncode == (agent == "codex")
    source.unlink()
    if agent == "codex":  # a comment after our table belongs to the next one
        later = "\r\n# Added later\r\n[tui]\r\nx = 1\r\n"
        save(scratch_home, {CONFIG: installed[CONFIG] + later})
        files = files | {CONFIG: files[CONFIG] + later}
    assert pillion("uninstall", "demo", "--host", agent).returncode == 0
    assert read(scratch_home, files) == files


def test_a_tool_of_ours_needs_no_hook_unless_the_host_has_one_of_that_name():
    installed, names = Installed.read("claude"), ["mine", "bash", "WebFetch"]
    installed.record.put(Entry("demo", None), ["demo"], [])
    installed.record.data.update(guarded={"demo": names}, served={"demo": names})
    assert installed.hooked == {"bash", "WebFetch"}


def guard_in_codex(*names):
    """Make the settings match an extension that guards these. With no names, there is none."""
    installed = Installed.read("codex")
    if names:
        installed.record.put(Entry("demo", None), ["demo"], [])
        installed.record.data["guarded"] = {"demo": list(names)}
    for path, content in settings.changes(installed, "python").items():
        path.write_bytes(content)
    return settings.open_terminal(installed)


@pytest.mark.parametrize(
    ("config", "closed"),
    [
        ("", True),
        ("model = 'o9'", True),
        ("[features]  # mine\r\napps = false\r\n\r\n[tui]\r\n", True),
        ("[features]\n", True),
        ("\ufefffeatures.apps = false\n", True),
        ("[features.code_mode]\nenabled = false\n", True),
        ("note = '''\n[features]\n'''\n", True),
        ("[features]\nunified_exec_tty = false\n", True),
        ("[features]\nunified_exec_tty = true\n", False),
        ("features = { apps = false }\n", False),
    ],
)
def test_a_guard_on_bash_turns_off_codexs_terminals_or_warns(scratch_home, config, closed):
    save(scratch_home, {CONFIG: config})

    def tty():
        text = (scratch_home / CONFIG).read_text("utf-8-sig")
        return tomllib.loads(text).get("features", {}).get("unified_exec_tty")

    before = tty()
    for names in (["bash"], ["*"]):
        assert (guard_in_codex(*names) is None) == (tty() is False) == closed
    assert (guard_in_codex("write"), tty()) == (None, before)
    guard_in_codex("bash")
    guard_in_codex()
    assert read(scratch_home, [CONFIG]) == {CONFIG: config}


def test_a_feature_that_the_owner_puts_beside_ours_outlasts_it(scratch_home):
    save(scratch_home, {CONFIG: ""})
    guard_in_codex("bash")
    save(scratch_home, {CONFIG: (scratch_home / CONFIG).read_text() + "\napps = false\n"})
    guard_in_codex()
    assert tomllib.loads((scratch_home / CONFIG).read_text()) == {"features": {"apps": False}}


def test_settings_that_cannot_be_read_are_not_touched(pillion, extension, scratch_home):
    save(scratch_home, files := {".claude/settings.json": "{ // mine\n}", ".claude.json": "{}"})
    done = pillion("install", extension(GUARD), "--host", "claude")
    assert (done.returncode, "Cannot read" in done.stderr) == (1, True)
    assert read(scratch_home, files) == files
    assert not list(scratch_home.glob("pillion/hosts/*/pillion.json"))


def test_the_owners_own_server_of_our_name_is_not_replaced(scratch_home):
    save(scratch_home, {CONFIG: "[mcp_servers.pillion]\ncommand = 'mine'\n"})
    with pytest.raises(UsageError, match="Rename it"):
        guard_in_codex("bash")
