"""From options to an exit status."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable

from pillion.home import home
from pillion.hosts.environment import HANDED_OVER
from pillion.hosts.native import session_choice
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.modes.attachments import piped_text
from pillion.hosts.native.options import Options
from pillion.hosts.native.project import trust
from pillion.hosts.native.stopping import until_signalled
from pillion.hosts.native.streams import private_streams
from pillion.sessions import Session


def run(options: Options, say: Callable[[str], object]) -> int:
    # A relative one would come to mean a folder of whichever project a session leads to.
    if os.environ.get("PILLION_HOME"):
        os.environ["PILLION_HOME"] = str(home())
    session = session_choice.first_session(options)
    if options.mode == "tui" and options.approve is None and HANDED_OVER not in os.environ:
        _ask_for_trust(session, say)
    chat = Chat(options, session)
    chat.environment.enter(chat.project.extensions, say)
    with private_streams() as streams:
        chat.log = streams.log
        if options.mode == "tui":
            from pillion.hosts.native import terminal

            work = terminal.run(chat, streams)
        elif options.mode == "rpc":
            from pillion.hosts.native.modes import rpc

            work = rpc.run(chat, streams)
        else:
            from pillion.hosts.native.modes import printing

            work = printing.run(chat, streams, piped_text(streams.stdin))
        gc.freeze()
        gc.enable()
        return until_signalled(work, streams)


def _ask_for_trust(session: Session, say: Callable[[str], object]) -> None:
    if (guarded := trust.guarded(session.cwd)) and trust.decision(session.cwd) is None:
        say("This project has its own extensions, skills or settings, which can run code as you:")
        for path in guarded:
            say(f"  {path}")
        print("Trust it? [y]es, [n]o, or Enter for not now: ", end="", file=sys.stderr, flush=True)
        if (answer := sys.stdin.readline().strip().lower()) in ("y", "yes", "n", "no"):
            trust.save(session.cwd, answer.startswith("y"))
