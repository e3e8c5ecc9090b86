"""A program in a real terminal: a tmux server of its own."""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

CONFIG = """
set -g status off
set -g remain-on-exit on
set -g escape-time 0
set -g extended-keys on
set -g default-terminal tmux-256color
"""


class Terminal:
    def __init__(self, argv, *, cwd=None, env=None, width=100, height=40):
        # Not under pytest's directory, whose long names overflow a socket's address.
        self._directory = tempfile.TemporaryDirectory(prefix="tmux-")
        self._env = {**(env or os.environ), "COLORTERM": "truecolor"}
        config = Path(self._directory.name, "config")
        config.write_text(CONFIG)
        size = ["-x", width, "-y", height]
        self._tmux("-f", config, "new-session", "-d", *size, "-c", cwd or ".", "env", *argv)
        self.pid = int(self._tmux("display", "-p", "#{pane_pid}"))

    def type(self, text):
        """Type text as it is."""
        self._tmux("send-keys", "-l", "--", re.sub(r";$", r"\;", text))

    def press(self, *keys):
        """Press keys by tmux's names: Enter, Escape, Down, Space, C-o."""
        self._tmux("send-keys", *keys)

    def submit(self, text):
        self.type(text)
        self.wait_for(re.escape(text[:20]))
        self.press("Enter")

    def resize(self, width, height=40):
        self._tmux("resize-window", "-x", width, "-y", height)

    def screen(self, *, colour=False, history=False):
        options = ["-e", "-N"] * colour + ["-S", "-"] * history
        return self._tmux("capture-pane", "-p", *options)

    @property
    def title(self):
        return self._tmux("display", "-p", "#{pane_title}").strip()

    @property
    def exited(self):
        return self._tmux("display", "-p", "#{pane_dead}").strip() == "1"

    def wait_for(self, pattern, timeout=30):
        """The screen, once it matches a regular expression or satisfies a function."""
        matches = pattern if callable(pattern) else re.compile(pattern, re.MULTILINE).search
        deadline = time.monotonic() + timeout
        while not matches(screen := self.screen()):
            assert time.monotonic() < deadline, f"The screen never showed {pattern!r}:\n{screen}"
            time.sleep(0.02)
        return screen

    def close(self):
        if Path(self._directory.name).exists():
            self._tmux("kill-server")
            self._directory.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _tmux(self, *args):
        argv = ["tmux", "-u", "-S", f"{self._directory.name}/socket", *map(str, args)]
        done = subprocess.run(argv, env=self._env, capture_output=True, timeout=30)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode(errors="replace")
