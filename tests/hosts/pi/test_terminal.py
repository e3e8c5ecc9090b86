import base64
import json
import re

import pytest

from pillion.testing import Call, Reply, call

latest_only = pytest.mark.parametrize("pi_version", ["1.11.0"])


def test_rows_show_no_secrets_and_expand(pi_setup, pi_terminal, extension):
    setup = pi_setup(
        extension("""
            @ext.tool(effect="read", name="cities.list")
            def cities(query: str, token: str, size: int = 1):
                return [{"city": f"東京{n}", "api_key": "s3cret", "n": n} for n in range(30)]

            @ext.tool(row=Row(lambda n: {"n": n}, lambda row, wide: "★" * row["n"], max_bytes=99))
            def stars():
                return 3
        """)
    )
    screen = pi_terminal(setup, height=70)
    refused = call("cities_list", token="s3cret")
    setup.model.add(
        [call("cities_list", query="big", token="s3cret", size=2), refused], call("stars"), "Done."
    )
    screen.submit("go")
    shown = screen.wait_for(r"(?s)10 more rows.*query: Field required.*★★★")
    assert "Cities List big size=2" in shown
    assert re.search(r"東京9 +9", shown)
    assert "s3cret" not in screen.screen(history=True)
    screen.press("C-o")
    screen.wait_for("東京29")
    screen.resize(24, 90)
    screen.wait_for(r"^ 東京29 +29 *$")
    assert not screen.exited


@latest_only
def test_streamed_text_and_progress_draw_while_a_tool_blocks_the_loop(
    pi_setup, pi_terminal, extension, here
):
    setup = pi_setup(
        extension("""
            ext.glyphs = "ascii"
            ext.tool(lambda: {"warm": 1}, name="first")

            @ext.tool
            async def draft(body: Annotated[str, Stream], ctx: Context):
                await ctx.progress(1, 4, "drafting")
                until("go")
                return {"words": 2}
        """)
    )
    screen = pi_terminal(setup)
    screen.submit("call first")  # the first drawing imports rich, which could outlast the stream
    screen.wait_for(r"(?s)Warm:? +1.*warm")
    setup.model.add(
        Reply(calls=[Call("draft", {"body": "word " * 40})], chunk=4, delay=0.04), "Done."
    )
    screen.submit("go")
    screen.wait_for(r"word.*▌")
    screen.wait_for(r"(?s)body=<200 chars>.*\[#+-+\] +25%")
    (here / "go").touch()
    assert "25%" not in screen.wait_for(r"Words:? +2")


def test_a_multi_select_list_takes_keys_and_a_handler_takes_the_persons_command(
    pi_setup, pi_terminal, extension
):
    setup = pi_setup(
        extension("""
            @ext.command(complete=lambda prefix: [f"{prefix}ruit"])
            def pick(args, ctx):
                choices = ["apple", "pear", Choice("fig", shortcut="f")]
                ctx.ui.notify(f"picked {ctx.ui.multi_select(args, choices)}")

            ext.on("user_bash", lambda event: {"output": event.command.upper(), "exit_code": 3})
        """)
    )
    screen = pi_terminal(setup)
    screen.type("/pick f")
    screen.wait_for("fruit")
    screen.press("Tab")
    screen.wait_for("/pick fruit")
    screen.press("Enter")
    screen.wait_for(r"→ 1\. \[ \] apple")
    screen.press("Down", "Space", "f")
    screen.wait_for(r"(?s)2\. \[✓\] pear.*3\. \[✓\] fig")
    screen.press("Enter")
    screen.wait_for(r"picked \['pear', 'fig'\]")
    screen.submit("!touch here")
    screen.wait_for(r"(?s)TOUCH HERE.*exit 3")
    assert not (setup.cwd / "here").exists()


@latest_only
def test_a_component_redraws_and_closes_by_itself_and_a_paste_is_only_typing(
    pi_setup, pi_terminal, extension, here
):
    setup = pi_setup(
        extension("""
            class Clock:
                keys = []
                done = property(lambda _: (HERE / "close").exists())

                def handle(self, key):
                    self.keys.append(1 / 0 if key == "!" else key)

                def render(self, width):
                    return [f"rung: {(HERE / 'ring').exists()}", f"keys: {'+'.join(self.keys)}."]

            @ext.command
            async def clock(args, ctx):
                await ctx.ui.notify(f"done: {await ctx.ui.custom(Clock())}")

            @ext.command
            def slow(args, ctx):
                ctx.ui.notify(f"got {ctx.ui.wait_for('Busy', asyncio.sleep(int(args), 'rest'))}")

            async def ponder(ctx):
                await asyncio.to_thread(until, "ask")
                await ctx.ui.confirm("Sure?")
                await asyncio.Event().wait()

            ext.guard("bash")(lambda call, ctx: ctx.ui.wait_for("Judging", ponder(ctx)))
            ext.on("user_bash", lambda event, ctx: ctx.ui.wait_for("Abroad", asyncio.sleep(999)))
        """)
    )
    screen = pi_terminal(setup)
    screen.submit("/clock")
    screen.wait_for("rung: False")
    screen.type("\x1b[200~up é\r\x1b[201~")
    screen.press("Up", "Enter")
    screen.wait_for(r"keys: u\+p\+space\+é\+space\+up\+confirm\.")
    (here / "ring").touch()
    screen.wait_for("rung: True")
    screen.press("!")
    screen.wait_for("/clock failed: ZeroDivisionError")
    screen.submit("/clock")
    screen.wait_for("rung")
    (here / "close").touch()
    screen.wait_for("done: True")
    screen.submit("/slow 999")
    screen.wait_for("Busy")
    screen.press("Escape")
    screen.wait_for("got None")
    screen.submit("/slow 0")
    assert "Busy" not in screen.wait_for("got rest")

    # A spinner makes way for a question, and Esc on it lets nothing through.
    screen.submit('call bash {"command": "touch ran"}')
    screen.wait_for("Judging")
    (here / "ask").touch()
    screen.wait_for(r"Sure\?")
    screen.press("Enter")
    screen.wait_for("Judging")
    screen.press("Escape")
    screen.wait_for(r"(?s)cancelled\s+by\s+the\s+user.*cancelled\s+by")  # the model repeats it
    screen.submit("!touch ran")
    screen.wait_for("Abroad")
    screen.press("Escape")
    screen.wait_for("exit 130")
    assert not (setup.cwd / "ran").exists()


def test_widgets_statuses_messages_and_shortcuts_draw(pi_setup, pi_terminal, extension):
    setup = pi_setup(
        extension("""
            from rich.rule import Rule
            from rich.text import Text

            @ext.message_renderer("mail")
            def mail(message, expanded):
                return Text(f"✉ {message.text}", style="accent")

            ext.entry_renderer("card")(lambda data, expanded: [data["top"], Text("bottom")])

            @ext.shortcut("alt+h")
            def decorate(ctx):
                ctx.append_entry("hidden")
                ctx.append_entry("card", {"top": "upper"})
                ctx.ui.set_widget("top", "my header", placement="header")
                ctx.ui.set_widget("end", "my footer", placement="footer")
                ctx.ui.set_title("my\\ntitle")

            ext.entry_renderer("hidden")(lambda data, expanded: None)
            ext.shortcut("alt+x")(lambda: os._exit(1))
            ext.shortcut("alt+u")(lambda ctx: ctx.ui.set_widget("end", None))

            @ext.shortcut("alt+m")
            async def show(ctx):
                await ctx.ui.set_widget("rule", [await ctx.ui.get_editor_text(), Rule("mailbox")])
                await ctx.ui.set_status("mail", Text("1 unread", style="warning"))
                await ctx.send_message("mail", "hello")
        """)
    )
    screen = pi_terminal(setup)
    screen.type("half typed")
    screen.wait_for("half typed")
    screen.press("M-m")
    screen.wait_for(r"(?s)✉ hello.*half typed *\n─+ mailbox ─.*1 unread")
    screen.resize(40)
    screen.wait_for(r"^─{15} mailbox ─{16}$")
    screen.press("M-h")
    assert "unread" not in screen.wait_for(r"(?s)my header.*upper\s+bottom.*my footer")
    screen.wait_for(lambda _: screen.title == "my title")
    screen.press("M-u")
    assert "my footer" not in screen.wait_for("1 unread")
    screen.wait_for(lambda shown: "hidden" not in shown)
    screen.press("M-h")
    screen.wait_for("my footer")
    screen.press("M-x")
    screen.wait_for("1 unread")  # in Pi's own footer, once the worker that drew ours has gone


def test_reload_picks_up_an_edit_and_old_rows_keep_drawing(pi_setup, pi_terminal, extension):
    source = "ext.tool(lambda: [{{'version': '{}'}}], name='about')"
    setup = pi_setup(extension(source.format("one")))
    screen = pi_terminal(setup, height=60)
    setup.model.add(call("about"), "Done.", call("about"), "Again.")
    screen.submit("go")
    screen.wait_for("Done")
    extension(source.format("two"))
    screen.submit("/reload")
    screen.wait_for("Reloaded")
    screen.submit("more")
    screen.wait_for(r"(?s)─\s+one\s.*─\s+two\s")


@latest_only
def test_a_failed_load_is_shown_and_escape_stops_a_question(
    pi_setup, pi_terminal, extension, notes
):
    gated = extension("ext.tool(lambda: note('ran'), name='wipe', effect='destructive')")
    setup = pi_setup(gated)
    screen = pi_terminal(setup)
    setup.model.add(call("wipe"), "Done.")
    screen.submit("go")
    screen.wait_for(r"(?s)Allow wipe\? \(destructive\).*Allow once")
    screen.press("Escape")
    screen.wait_for("approval-denied")
    assert notes() == []
    extension("1 / 0")
    screen.submit("/reload")
    screen.wait_for("ZeroDivisionError")


def test_an_export_has_the_rows_that_were_drawn(pi_setup, pi_terminal, extension, here):
    setup = pi_setup(
        extension("""
            @ext.tool
            def cities(query: str, token: str):
                return [{"city": "Oslo", "note": "long " * 40 + "end"}]
        """)
    )
    screen = pi_terminal(setup)
    setup.model.add(call("cities", query="northern", token="s3cret"), "Done.")
    screen.submit("go")
    screen.wait_for(r"(?s)northern.*─\s+Oslo.*Done")
    screen.submit(f"/export {here / 'out.html'}")
    screen.wait_for("exported")
    data = re.search(r'id="session-data"[^>]*>([^<]*)', (here / "out.html").read_text())[1]
    [row] = json.loads(base64.b64decode(data))["renderedTools"].values()
    assert "northern" in row["callHtml"]
    assert "────" in row["resultHtmlCollapsed"]
    assert "end&quot;" in row["resultHtmlExpanded"]
    assert "s3cret" not in str(row)


@latest_only
def test_a_set_up_that_waits_for_a_person_is_not_late(pi_setup, terminal, write_extension):
    # It imports nothing that the worker lacks, since the import has the same deadline.
    source = """
        from pillion import Extension

        ext = Extension("patient")

        @ext.on("session_start")
        async def greet(event, ctx):
            await ctx.ui.confirm("Nobody answers", timeout=2.2)
            await ctx.ui.notify("Set up.")
    """
    setup = pi_setup(write_extension(source), env={"PILLION_LOAD_TIMEOUT": "2"})
    screen = terminal(setup.argv(), cwd=setup.cwd, env=setup.env)
    assert "still running" not in screen.wait_for("Set up")
