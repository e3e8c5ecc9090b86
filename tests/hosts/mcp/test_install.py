import json
import tomllib

import pytest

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
def test_uninstalling_leaves_the_settings_byte_for_byte(pillion, extension, scratch_home, agent):
    save(scratch_home, files := FILES[agent])
    source = extension(GUARD)
    done = pillion("install", source, "--host", agent)
    assert (done.returncode, "no such tool" in done.stderr) == (0, False)
    installed = read(scratch_home, files)
    servers, hooks = (text.removeprefix("\ufeff") for text in installed.values())
    listed = (
        json.loads(servers)["mcpServers"]
        if agent == "claude"
        else tomllib.loads(servers)["mcp_servers"]
    )
    assert list(listed) == ["docs", "pillion"]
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


@pytest.mark.parametrize(
    ("agent", "files", "advice"),
    [
        ("claude", {".claude/settings.json": "{ // mine\n}", ".claude.json": "{}"}, "Cannot read"),
        ("codex", {".codex/config.toml": "[mcp_servers.pillion]\ncommand = 'mine'\n"}, "Rename it"),
    ],
)
def test_settings_that_cannot_be_kept_are_not_touched(
    pillion, extension, scratch_home, agent, files, advice
):
    save(scratch_home, files)
    done = pillion("install", extension(GUARD), "--host", agent)
    assert (done.returncode, advice in done.stderr) == (1, True)
    assert read(scratch_home, files) == files
    assert not list(scratch_home.glob("pillion/hosts/*/pillion.json"))
