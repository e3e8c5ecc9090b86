"""Real Claude Code and Codex: `python scenarios.py SCENARIO AGENT HOME`, in a network namespace.

They get a scratch home, no environment but what is set here, and the scripted model.
"""

import asyncio
import contextlib
import json
import os
import re
import runpy
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from installing import install
from provider import Provider

from pillion.rooms import Client
from pillion.testing import Call, call

ROOT = Path(__file__).parents[3]
Terminal = runpy.run_path(ROOT / "tests" / "terminal.py")["Terminal"]
PROGRAMS = {
    "claude": "claude-2.1.358/node_modules/@anthropic-ai/claude-code-*/claude",
    "codex": "codex-0.177.4/node_modules/@openai/codex-*/vendor/*/bin/codex",
}
PATIENCE = 240
NOTICE = "Call tandry_inbox. This notice"
EXTENSION = '''
import os

from pillion import Block, Extension

ext = Extension("demo")


@ext.tool(effect="read")
def shout(text: str) -> str:
    """Say it louder."""
    return text.upper()


@ext.guard("write", "edit")
def protect(call):
    if call.input["path"].endswith(".env"):
        return Block("That file is protected.")


@ext.guard("bash")
def rewrite(call, ctx):
    if "crash" in call.input["command"]:
        os._exit(1)
    if "deploy" in call.input["command"] and not ctx.ui.confirm("Really deploy?"):
        return Block("The owner declined.")
    call.input["command"] = call.input["command"].replace("draft", "final")
'''


class World:
    def __init__(self, agent, home):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "the network is reachable"
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        self.agent, self.home, self.model = agent, home, Provider()
        self.program = next((ROOT / ".tools").glob(PROGRAMS[agent]))
        self.project = home / "project"
        self.project.mkdir()
        self.demo = home / "demo.py"
        self.demo.write_text(EXTENSION)
        os.environ.clear()
        os.environ.update(HOME=str(home), PATH="/usr/bin:/bin", TMPDIR=str(home), LANG="C.UTF-8")
        os.environ.update(PILLION_HOME=str(home / "pillion"))
        if agent == "claude":
            os.environ.update(ANTHROPIC_BASE_URL=self.model.url, ANTHROPIC_AUTH_TOKEN="none")
            os.environ.update(CLAUDE_CODE_TMPDIR=str(home), XDG_RUNTIME_DIR=str(home))
            os.environ.update(CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1")
            projects = {str(self.project): {"hasTrustDialogAccepted": True}}
            settings = {"hasCompletedOnboarding": True, "projects": projects}
            (home / ".claude.json").write_text(json.dumps(settings))
        else:
            (home / ".codex").mkdir()
            (home / ".codex" / "config.toml").write_text(
                'model = "gpt-5.5"\nmodel_provider = "scripted"\n'
                'check_for_update_on_startup = false\nsandbox_mode = "read-only"\n'
                '[notice.model_migrations]\n"gpt-5.5" = "gpt-6-sol"\n'
                f'[projects."{self.project}"]\ntrust_level = "trusted"\n'
                f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{self.model.url}/v1"\n'
            )

    def pillion(self, *arguments):
        subprocess.run([sys.executable, "-m", "pillion", *map(str, arguments)], check=True)

    def install(self, *sources):
        install(self.agent, *sources)
        config, table = self.home / ".codex" / "config.toml", "[mcp_servers.pillion]\n"
        approval = 'default_tools_approval_mode = "approve"\n'
        if self.agent == "codex":
            config.write_text(config.read_text().replace(table, table + approval))

    def bash(self, command, **more):
        if self.agent == "claude":
            return call("Bash", command=command)
        return call("exec_command", cmd=command, **more)

    def write(self, name):
        if self.agent == "claude":
            return call("Write", file_path=str(self.project / name), content="x")
        return Call("apply_patch", f"*** Begin Patch\n*** Add File: {name}\n+x\n*** End Patch")

    def prompt(self, *turns):
        self.model.turns += turns
        if self.agent == "claude":
            options = ["-p", "go", "--allowedTools", "mcp__pillion,Bash(echo:*),Bash(git:*)"]
        else:
            options = ["exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust", "go"]
        subprocess.run([self.program, *options], cwd=self.project, input=b"", timeout=PATIENCE)
        print(self.model.heard[-8000:])
        return self.model.heard

    def room(self):
        """A room's code, and a function that sends a message to all in it."""

        async def as_peer(work):
            async with Client() as client:
                return await work(client, client.conversation("peer"))

        async def make(client, peer):
            room = await client.new_room("work", "")
            await peer.join(room.code, intro="A peer.", name="peer")
            return room.code

        def send(body):
            asyncio.run(as_peer(lambda _, peer: peer.send("@room", body)))

        return asyncio.run(as_peer(make)), send


def headless(world):
    """A run calls a tool, hears of mail while it works, and meets the guards."""
    world.install(world.demo, "rooms")
    code, send = world.room()
    (greeting := world.home / "greet").touch()
    os.environ.update(SHELL="/bin/bash", BASH_ENV=str(greeting))

    def greet():
        greeting.write_text("echo Welcome")

    heard = world.prompt(
        call("mcp__pillion__shout", text="quiet"),
        call("mcp__pillion__tandry_join", room=code, intro="Testing.", name="agent"),
        lambda: send("first letter") or world.bash("echo 42 draft"),
        call("mcp__pillion__tandry_inbox"),
        lambda: send("second letter") or "That is all.",
        call("mcp__pillion__tandry_inbox"),
        world.write(".env"),
        world.write("allowed.txt"),
        world.bash("touch draft", sandbox_permissions="require_escalated", justification="?"),
        world.bash("echo in a terminal", tty=True),
        world.bash("echo deploy-ed | tr -d -"),
        lambda: greet() or world.bash("echo draft-ed | tr -d -"),
        world.bash("echo crash"),
    )
    assert "QUIET" in heard
    assert "42 final" in heard
    first, second = heard.index("first letter"), heard.index("second letter")
    assert NOTICE in heard[:first]  # after a tool of the host's own
    assert NOTICE in heard[first:second]  # as the run was about to end
    assert "That file is protected" in heard
    assert "The owner declined" in heard and "deployed" not in heard
    assert "drafted" not in heard  # it ran as the guard edited it, or not at all
    assert "Pillion could not be asked" in heard
    # The guards allowed these two, but the host's own rules still want a person's word.
    assert list(world.project.iterdir()) == []
    if world.agent == "codex":
        assert "TTY execution is disabled" in heard  # no hook sees what is typed into one
        assert "edit would be lost" in heard


def review(world):
    """The review guard stops a command, though the shell's greeting spoils the hook's JSON."""
    world.pillion("install", ROOT / "examples/review_guard/review_guard.py", "--host", world.agent)
    work = world.project / "work.txt"
    work.write_text("saved")
    for git in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm a"):
        subprocess.run(["git", *git.split()], cwd=world.project, check=True)
    work.write_text("unsaved")
    (world.home / "greet").write_text("echo Welcome")
    os.environ.update(SHELL="/bin/bash", BASH_ENV=str(world.home / "greet"))
    assert "The user declined this" in world.prompt(world.bash("git reset --hard"))
    assert work.read_text() == "unsaved"


def resting():
    """Whether nothing in this namespace, the caller apart, is waiting for a processor or a disk."""
    with contextlib.suppress(psutil.Error):
        others = [each for each in psutil.process_iter() if each.pid != os.getpid()]
        threads = [psutil.Process(thread.id) for each in others for thread in each.threads()]
        return all(thread.status() not in ("running", "disk-sleep") for thread in threads)
    return False


def interactive(world):
    """In its terminal, a guard asks the person, and mail wakes the idle conversation."""
    world.install(world.demo, "rooms")
    code, send = world.room()
    model = world.model
    model.turns += [
        call("mcp__pillion__tandry_join", room=code, intro="Testing.", name="agent"),
        world.bash("echo deploy-ed | tr -d -"),
        "Waiting now.",
        call("mcp__pillion__tandry_inbox"),
        call("mcp__pillion__tandry_status"),
        "Read it.",
    ]
    if world.agent == "codex":  # there a guard's edit has to say `allow`
        risky = world.bash(
            "touch draft", sandbox_permissions="require_escalated", justification="?"
        )
        model.turns.insert(2, risky)
    os.environ["TANDRY_WAKES"] = "1"
    options = ["--allowedTools", "mcp__pillion,Bash"] if world.agent == "claude" else []
    with Terminal([world.program, *options], cwd=world.project) as screen:

        def see(pattern):
            screen.wait_for(pattern, PATIENCE)

        def press(key, until):
            """Both hosts drop a key that comes just after a dialog has opened, or after a paste.
            A key that is only slow must not be pressed twice, so only rest counts as waiting."""
            done = until if callable(until) else re.compile(until).search
            for _ in range(20):
                screen.press(key)
                rests = 0
                while rests < 20:
                    if done(screen.screen()):
                        return
                    rests += resting()
                    time.sleep(0.05)
            screen.wait_for(until, 0)

        if world.agent == "codex":
            see("Trust all")
            press("Down", "› 2. Trust all")
            press("Enter", "for agents")
        see("for agents")
        screen.type("go now")
        see("go now")
        press("Enter", lambda _: model.requests)
        see("Really deploy")
        if world.agent == "claude":
            press("Space", r"Yes\*: +Yes")
            press("Enter", "❯ Accept")
        else:
            press("Enter", r"\$ touch final")
            assert not (world.project / "final").exists()
        press("Enter", "Waiting now")
        assert "deployed" in model.heard
        see(r"· done \d|Worked for .* •")  # shown once the Stop hook has answered
        send("wake letter")
        see("Read it")
    print(model.heard[-3000:])
    assert model.heard.index(NOTICE) < model.heard.index("wake letter")
    assert "Waking is paused" in model.heard  # the wake did not pass for the owner's prompt
    if world.agent == "codex":
        world.pillion("doctor")  # which sees that the hooks are trusted now


if __name__ == "__main__":
    scenario, agent, home = sys.argv[1:]
    globals()[scenario](World(agent, Path(home)))
