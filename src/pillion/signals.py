"""Hearing a request to stop, whatever the main thread is doing."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import TypeVarTuple

if sys.platform == "win32":
    _Loop = asyncio.ProactorEventLoop
else:
    _Loop = asyncio.SelectorEventLoop

Ts = TypeVarTuple("Ts")
Heard = Callable[[int], object]


def on_stop(first: Heard, again: Heard) -> None:
    """Call `first` once, for the first SIGINT, SIGTERM or SIGHUP, and `again` for later ones.

    Call this on the running loop. The callbacks run on any thread, or in a signal handler.
    """
    loop = asyncio.get_running_loop()
    stops = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        stops.append(signal.SIGHUP)
    once = threading.Lock()

    def listener() -> Callable[..., None]:
        count = itertools.count()  # one step, so that a handler within a handler counts too

        def hear(number: int, _: object = None) -> None:
            if next(count):
                again(number)
            elif once.acquire(blocking=False):
                first(number)

        return hear

    def watch() -> None:
        hear = listener()
        with reader, writer:
            while number := reader.recv(1)[0]:
                if number in stops:
                    hear(number)
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(lambda: None)  # other handlers run once it wakes

    # Either listener can be deaf. Python runs a handler only on the main thread, and not while
    # that sleeps through a signal that another thread took. A thread waits for the GIL, which a
    # regular expression keeps.
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=watch, name="signals", daemon=True).start()
    handler = listener()
    for number in stops:
        signal.signal(number, handler)
    if sys.platform != "win32":
        _keep_from_forks(stops)


def exit_within(seconds: float, status: int) -> None:
    """Let the process end in its own way, but let no task or thread keep it for longer."""
    timer = threading.Timer(seconds, os._exit, [status])
    timer.daemon = True
    timer.start()


def _keep_from_forks(stops: list[signal.Signals]) -> None:
    """Else ending a `multiprocessing` child would stop this process, and not the child."""

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)

    def forget() -> None:
        signal.set_wakeup_fd(-1)
        for number in stops:
            signal.signal(number, signal.SIG_DFL)
        unblock()

    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, stops),
        after_in_parent=unblock,
        after_in_child=forget,
    )


class SharingLoop(_Loop):
    """asyncio's own signal handlers would take the process's one wake-up socket from `on_stop`."""

    def add_signal_handler(self, sig: int, callback: Callable[[*Ts], object], *args: *Ts) -> None:
        signal.signal(sig, lambda *_: self.call_soon_threadsafe(callback, *args))

    def remove_signal_handler(self, sig: int) -> bool:
        return callable(signal.signal(sig, signal.SIG_DFL))
