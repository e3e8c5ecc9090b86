"""The chat in a real terminal."""

import json
import re
import runpy
import signal
import sys
from pathlib import Path

import psutil
import pytest

from pillion.home import read_json
from pillion.testing import Reply, call

EXAMPLE = Path(__file__).parents[3] / "examples" / "review_guard"

TOOLS = """
    import asyncio, time
    from rich.text import Text
    from pillion import Context, Extension

    ext = Extension("tools")

    @ext.tool(effect="read")
    async def wait(ctx: Context) -> str:
        await ctx.progress(1, 2, "waiting")
        while not (ctx.cwd / "go").exists():
            await asyncio.sleep(0.02)
        return "went"

    @ext.tool(effect="read")
    def say(text: str, times: int = 1) -> str:
        return "\\n".join(f"{text} {n}" for n in range(times))

    @ext.tool(effect="destructive")
    async def wipe(script: str, ctx: Context) -> str:
        (ctx.cwd / "wiped").touch()
        return "wiped"

    @ext.command("ask", complete=lambda prefix: [w for w in ("all", "later") if prefix in w])
    async def ask(args: str, ctx: Context) -> None:
        "Ask in every way."
        answers = [
            await ctx.ui.confirm("Sure?", "Really."),
            await ctx.ui.select("Fruit?", ["apple", "pear", "fig"]),
            len(await ctx.ui.input("Password?", "type here")),
            await ctx.ui.editor("Notes?", "one"),
            await ctx.ui.multi_select("Several?", ["a", "b", "c"]),
            await ctx.ui.confirm("Quick?", timeout=0.6),
        ]
        await ctx.ui.notify(repr(answers))

    @ext.command("later")
    async def later(args: str, ctx: Context) -> None:
        while not (ctx.cwd / "go").exists():
            await asyncio.sleep(0.02)
        await ctx.ui.notify(f"answered {await ctx.ui.confirm('Sure?')}")

    @ext.command("freeze")
    async def freeze(args: str, ctx: Context) -> None:
        from pillion.hosts.native import stopping
        stopping.PATIENCE = float(args)
        (ctx.cwd / "frozen").touch()
        time.sleep(60)

    class Broken:
        def __rich__(self):
            raise ValueError("no picture")

    @ext.shortcut("Alt+M")
    async def show(ctx: Context) -> None:
        await ctx.ui.set_status("s", Text("all well", "success"))
        await ctx.ui.set_widget("down", ["under"], placement="belowEditor")
        await ctx.ui.set_widget("bad", Broken())
        await ctx.send_message("note", "plain words")
        await ctx.ui.set_editor_text("drafted")
        await ctx.ui.set_widget("up", [Text("over"), await ctx.ui.get_editor_text()])

    class Typed:
        keys, done = [], False
        handle = keys.append

        def render(self, width):
            return f"typed {','.join(self.keys)}."

    @ext.command("dress")
    async def dress(args: str, ctx: Context) -> None:
        await ctx.ui.set_title("Shop")
        await ctx.ui.set_widget("foot", "my footer", placement="footer")
        await ctx.append_entry("score", 7)
        await ctx.ui.custom(Typed())

    class Film:
        frames, done = 0, False
        handle = print

        def render(self, width):
            self.frames += 1
            self.done = self.frames >= 8
            return "playing"

    @ext.command("film")
    async def film(args: str, ctx: Context) -> None:
        await ctx.ui.custom(Film())
        await ctx.ui.notify("The end.")

    @ext.entry_renderer("score")
    def score(data, expanded):
        return f"SCORE {data}"

    @ext.message_renderer("note")
    def note(message, expanded):
        return Text(f"NOTE {message.text} {expanded}", "link https://example.com")
"""


@pytest.fixture
def project(setup, write_extension):
    return setup(write_extension(TOOLS))


@pytest.fixture
def chat(terminal):
    def start(project, *args, env=(), **size):
        screen = terminal(project.argv(*args), cwd=project.cwd, env=project.env | dict(env), **size)
        screen.wait_for("scripted/scripted")
        return screen

    return start


def send(screen, text):
    screen.type(text)
    screen.press("Enter")


def idle(screen, pattern):
    return screen.wait_for(lambda text: re.search(pattern, text, re.M) and "to stop" not in text)


def prompts(project):
    messages = project.model.requests[-1]["messages"]
    texts = [each["content"] for each in messages if each["role"] == "user"]
    return [text if isinstance(text, str) else text[0]["text"] for text in texts]


def paste(screen, text):
    screen.type(f"\x1b[200~{text}\x1b[201~")


def test_a_long_streamed_reply_leaves_each_line_in_the_scrollback_once(project, chat):
    text = "# Title\n\n" + "".join(f"- **item** {n}\n" for n in range(150)) + "\nThe `end`."
    project.model.add(Reply(text, thinking="Hmm.", chunk=25, delay=0.005))
    screen = chat(project, height=8)
    send(screen, "hello")
    idle(screen, r"The end\.[\s\S]*↑\S+ ↓\S+")
    lines = [line for line in screen.screen(history=True).splitlines() if line]
    items = [f"• item {n}" for n in range(150)]
    assert lines[2:-1] == ["> hello", "Hmm.", "Title", *items, "The end.", ">"]


def test_rows_show_streaming_arguments_and_expand(project, chat):
    slow = call("write", path="a.txt", content="first words\n" + "more\n" * 4000)
    project.model.add(call("say", text="line", times=30), Reply(calls=[slow], chunk=60, delay=0.5))
    screen = chat(project, height=60)
    send(screen, "go")
    assert "line 29" not in screen.wait_for(r"ctrl\+o to expand[\s\S]*a\.txt[\s\S]*first words")
    screen.press("C-o")
    screen.wait_for("line 29")


def test_the_review_guard_draws_its_table_bar_and_question(setup, chat, tmp_path):
    repo = runpy.run_path(str(EXAMPLE / "conftest.py"))["Repo"](tmp_path)
    repo.create()
    repo.write({"cart.py": "total = sum\n"})
    wait = "sh -c 'until [ -e ../go ]; do sleep 0.05; done'"
    checks = ["--check-types", "true", "--check-tests", wait]
    project = setup(EXAMPLE / "review_guard.py", cwd=repo.path, args=checks)
    project.model.add(call("review_scope"), call("run_checks"), call("bash", command="git push -f"))
    project.model.add("I will not force it.")
    row = r"cart\.py\W+modified\W+1\W+2"

    screen = chat(project)
    send(screen, "Ship it")
    screen.wait_for(rf"{row}[\s\S]*checking tests\s+█+░+")
    screen.resize(50)
    screen.wait_for(r"^  █+░+ \d+%$")
    (tmp_path / "go").touch()
    assert "░" not in screen.wait_for(r"Allow this force-push\?\s+git push -f")
    screen.press("Escape")
    idle(screen, r"I will not force it\.[\s\S]*review guard: 1 blocked")
    assert screen.screen(history=True).count("Run Checks") == 1

    resumed = chat(project, "--continue")
    resumed.wait_for(rf"{row}[\s\S]*The user declined[\s\S]*review guard: 1 blocked")
    assert not repo.overwritten


def test_every_dialog_answers_and_leaves_no_trace(project, chat):
    screen = chat(project)
    send(screen, "/ask")
    for shown, keys in [
        (r"Sure\?\s+Really\.", ["n", "Enter"]),
        (r"Fruit\?", ["Down", "Enter", "Enter"]),
        (r"Password\?\s+> type here", ["hunter22", "BSpace", "Enter"]),
        (r"Notes\?", ["C-j", "two", "Enter"]),
        (r"Several\?", ["Space", "Up", "Space", "Enter"]),
    ]:
        screen.wait_for(shown)
        screen.press(*keys)
    screen.wait_for(re.escape(repr([False, "pear", 7, "one\ntwo", ["a", "c"], False])))
    screen.press("Up")
    screen.wait_for("^> /ask$")
    history = project.agent_dir / "history.jsonl"
    assert "hunter" not in history.read_text() + screen.screen(history=True)
    assert history.stat().st_mode & 0o777 == 0o600


def test_an_approval_shows_all_of_a_long_input(project, chat):
    project.model.add(call("wipe", script="\n".join(f"step {n};" for n in range(300))), "Done.")
    screen = chat(project, width=40, height=12)
    send(screen, "go")
    screen.wait_for(r"lines are above\.\s+→ Allow once")
    shown = re.findall(r"│ step (\d+);", screen.screen(history=True))
    assert shown == [str(n) for n in range(300)]
    screen.press("Enter")
    idle(screen, "Done")
    assert (project.cwd / "wiped").exists()


def test_keys_typed_ahead_answer_no_question(project, chat):
    screen = chat(project)
    send(screen, "/later")
    screen.type("y")
    (project.cwd / "go").touch()
    screen.wait_for(lambda text: screen.type("e") or "A question is waiting" in text)
    screen.press("Enter", "Enter", "Enter")
    screen.wait_for(r"echo: ye+[\s\S]*Sure\?")
    send(screen, "and another thing")
    screen.wait_for("Nothing matches")
    screen.press("Escape")
    screen.wait_for("answered False")


def test_typing_steers_and_a_stop_gives_queued_text_back(project, chat):
    project.model.add(call("wait"), call("wait"), "Steered.")
    screen = chat(project)
    send(screen, "go")
    screen.wait_for("waiting")
    send(screen, "go left")
    screen.type("then rest")
    screen.press("M-Enter")
    screen.wait_for(r"Steering: go left\s+Follow-up: then rest")
    screen.press("Escape")
    idle(screen, r"Stopped\.\s+> go left\s+then rest")
    screen.press("C-c")
    send(screen, "again")
    screen.wait_for(r"> again[\s\S]*waiting")
    send(screen, "go right")
    screen.wait_for("Steering: go right")
    (project.cwd / "go").touch()
    idle(screen, r"> go right\s+Steered\.")
    assert prompts(project) == ["go", "again", "go right"]


def test_a_prompt_can_have_lines_wide_characters_and_pastes(project, chat):
    screen = chat(project, width=20)
    screen.type("漢字" * 8 + "\\")
    screen.press("Enter")
    paste(screen, "two\r\n\x1b[31mthree\tfour")
    screen.wait_for(r"^> (漢字){4}\n  (漢字){4}\n  two\n  three four")
    screen.press("M-b", "C-k", "C-j", "x", "Enter")
    idle(screen, "echo")
    assert prompts(project) == ["漢字" * 8 + "\ntwo\nthree\t\nx"]
    later = chat(project)
    later.press("Up")
    later.wait_for(r"> (漢字){8}\n  two")


def test_commands_their_arguments_and_skills_complete(project, chat):
    skill = project.agent_dir / "skills" / "tidy" / "SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: tidy\ndescription: Tidy up.\n---\nSweep.")
    screen = chat(project)
    screen.type("/as")
    screen.wait_for("Ask in every way")
    screen.press("Tab")
    screen.wait_for(r"> /ask\s+all\s+later")
    screen.press("Up", "Tab")
    screen.wait_for(r"^> /ask later\nscripted")
    screen.press("C-c")
    send(screen, "/modle")
    screen.wait_for(r"Did you mean 'model'\?[\s\S]*> /modle")
    screen.press("C-c", "/tid", "Tab", "Enter")
    idle(screen, r"echo:[\s\S]*Sweep\.")
    send(screen, "/help")
    screen.wait_for(r"/skill:tidy +Tidy up\.[\s\S]*Alt\+M")


def test_extensions_draw_and_a_broken_picture_harms_nothing(project, chat):
    screen = chat(project)
    screen.press("M-m")
    screen.wait_for(r"^over\ndrafted\n> drafted\nunder\nscripted/scripted.*all well")
    screen.wait_for("NOTE plain words False")
    screen.wait_for("widget bad cannot be drawn")
    screen.press("C-o")
    screen.wait_for("NOTE plain words True")
    screen.press("C-c")
    send(screen, "/reload")
    assert "all well" not in screen.wait_for(r"Reloaded ──\s+>\nscripted")

    send(screen, "hi")
    idle(screen, "echo: .*hi")
    send(screen, "/dress")
    screen.wait_for(r"SCORE 7\s+typed \.")
    paste(screen, "up 1")
    screen.wait_for(r"typed u,p,space,1\.")
    screen.press("C-c", "x", "BSpace")
    screen.wait_for(r"^>\nmy footer\s*\Z")
    assert screen.title == "Shop"
    send(screen, "/film")
    screen.wait_for("The end")  # drawn again and again, and ended, with no key
    chat(project, "-c").wait_for(r"echo: .*hi\s+SCORE 7")


def test_sessions_are_named_forked_moved_in_and_resumed(project, chat):
    screen = chat(project, height=80)
    for text in ("one", "two"):
        send(screen, text)
        idle(screen, f"echo: {text}")
    send(screen, "/name Counting")
    screen.wait_for("· Counting")
    send(screen, "/tree")
    screen.wait_for("from where")
    screen.press("Up", "Enter")
    screen.wait_for("Leave it")
    screen.press("Enter")
    screen.wait_for(r"Moved ──\s+> one\s+echo: one\s+> two\nscripted")
    send(screen, " more")
    idle(screen, "echo: two more")
    assert prompts(project) == ["one", "two more"]
    send(screen, "/fork")
    screen.wait_for("→ two more")
    screen.press("Enter")
    screen.wait_for(r"Forked ──\s+> one\s+echo: one\s+> two more\nscripted")
    screen.press("C-c")
    send(screen, "/new")
    screen.wait_for("New session")
    send(screen, "/resume")
    screen.wait_for("Resume which")
    send(screen, "count")
    screen.wait_for(r"Resumed ──[\s\S]*echo: two more[\s\S]*· Counting")


def test_retries_errors_and_compaction_are_shown(project, chat):
    settings = {"retry": {"baseDelayMs": 10}, "compaction": {"keepRecentTokens": 1}}
    (project.agent_dir / "settings.json").write_text(json.dumps(settings))
    project.model.add(Reply(status=503, error="Busy"), "Fine.", Reply(status=401, error="Bad key"))
    screen = chat(project)
    send(screen, "/compact")
    screen.wait_for("Nothing to compact")
    send(screen, "one")
    idle(screen, r"Busy[\s\S]*Trying again in 0.01 s \(1 of 3\)\.\s+Fine\.")
    send(screen, "two")
    idle(screen, "The model failed: .*Bad key")
    project.model.add("The gist.")
    send(screen, "/compact")
    screen.wait_for(r"Compacted from[\s\S]*The gist\.")


def test_only_our_own_escapes_reach_the_terminal(project, terminal, tmp_path):
    nasty = "a\x1b]0;owned\x07\x1b]8;;http://x\x1b\\b\x1b[2J\x9b31m\x1b[41mc"
    text = f"{nasty} [label](https://example.com)\n```\n{nasty}\n```\nend"
    project.model.add(Reply(nasty, nasty, [call("say", text=nasty), call(nasty)]))
    project.model.add(Reply(text, chunk=3))
    record = "import pty, sys; log = open(sys.argv[1], 'wb', 0); import os\n"
    record += "pty.spawn(sys.argv[2:], lambda fd: (log.write(d := os.read(fd, 4096)), d)[1])"
    argv = [sys.executable, "-c", record, tmp_path / "raw", *project.argv("go")]
    screen = terminal(argv, cwd=project.cwd, env=project.env | {"NO_COLOR": "1"})
    idle(screen, r"abc label \(https://example\.com\)[\s\S]*^end")
    screen.press("M-m")
    screen.wait_for("NOTE")
    ours = r"\x1b\[(\?(2026|2004|25|12|7)[hl]|\d*[AC]|2K|J)"
    assert not re.search("[\x1b\x07\x9b]", re.sub(ours, "", (tmp_path / "raw").read_text()))


def in_a_shell(terminal, project, prompt):
    script = 'before=$(stty -g); "$@"; echo "status $?"; [ "$before" = "$(stty -g)" ] && echo same'
    argv = ["sh", "-c", f"{script}; read _", "sh", *project.argv(prompt)]
    return terminal(argv, cwd=project.cwd, env=project.env)


@pytest.mark.parametrize("way", ["C-d", "C-c C-c", "/quit Enter", "SIGTERM"])
def test_the_terminal_is_restored_however_the_chat_ends(project, terminal, way):
    project.model.add(call("wait"))
    screen = in_a_shell(terminal, project, "go")
    screen.wait_for("waiting")
    if way == "SIGTERM":
        psutil.Process(screen.pid).children()[0].terminate()
    else:
        screen.press(*way.split())
    status = 143 if way == "SIGTERM" else 0
    shown = screen.wait_for(rf"Stopped\.\s+To go on: pillion run .*\nstatus {status}\nsame")
    assert "scripted/scripted" not in shown


@pytest.mark.parametrize(("signals", "patience"), [("SIGINT SIGTERM", 99), ("SIGTERM", 0.1)])
def test_the_terminal_is_restored_even_if_an_extension_holds_the_loop(
    project, terminal, signals, patience
):
    screen = in_a_shell(terminal, project, f"/freeze {patience}")
    screen.wait_for(lambda _: (project.cwd / "frozen").exists())
    process = psutil.Process(screen.pid).children()[0]
    for name in signals.split():
        process.send_signal(signal.Signals[name])
    screen.wait_for(r"status (130|143)\nsame")
    assert ("in freeze" in project.log) == (signals == "SIGTERM")


def test_a_secret_stays_out_of_the_scrollback_and_the_history(setup, chat):
    project = setup("secrets")
    screen = chat(project)
    send(screen, "/secrets")
    screen.wait_for(r"→ \[add to local\]")
    screen.press("Enter")
    screen.wait_for("secret's name")
    send(screen, "shop")
    screen.wait_for(lambda text: "secret's name" not in text and "enter to accept" in text)
    send(screen, "hunter2")
    screen.wait_for(r"shop[\s\S]*add to local")
    assert "hunter2" in (project.agent_dir / "secrets" / "shop.json").read_text()
    history = (project.agent_dir / "history.jsonl").read_text()
    assert "hunter2" not in history + screen.screen(history=True)


def test_with_no_model_the_first_screen_says_what_to_do(project, terminal):
    models = project.agent_dir / "models.json"
    models.rename(aside := models.with_name("aside"))
    argv = [sys.executable, "-m", "pillion", "run"]
    screen = terminal(argv, cwd=project.cwd, env=project.env)
    screen.wait_for(r"export ANTHROPIC_API_KEY=[\s\S]*models\.json")
    send(screen, "hello")
    screen.wait_for(r"There is no model[\s\S]*> hello\nno model")
    aside.rename(models)
    screen.press("C-c", "/model", "Enter")
    screen.wait_for("→ scripted/scripted")
    screen.press("Enter")
    screen.wait_for("^scripted/scripted")


@pytest.mark.parametrize(("answer", "saved"), [("y", [True]), ("", [])])
def test_a_project_is_trusted_only_on_a_yes_and_r_offers_its_sessions(
    inside, terminal, answer, saved
):
    project = inside()
    project.run("earlier")
    (project.cwd / ".pi").mkdir()
    (project.cwd / ".pi" / "SYSTEM.md").write_text("Be terse.")
    screen = terminal(project.argv("-r", "later"), cwd=project.cwd, env=project.env)
    screen.wait_for(r"SYSTEM\.md\nTrust it")
    send(screen, answer)
    screen.wait_for(r"Resume which session\?\s+→ .*earlier")
    screen.press("Enter")
    idle(screen, r"echo: earlier[\s\S]*echo: later")
    assert prompts(project) == ["earlier", "later"]
    assert ("Be terse." in str(project.model.requests[-1])) == bool(saved)
    assert ("not trusted" in screen.screen(history=True)) != bool(saved)
    assert list(read_json(project.agent_dir / "trust.json").values()) == saved
