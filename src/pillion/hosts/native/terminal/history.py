"""Earlier prompts, in a file that only its owner can read."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from prompt_toolkit.history import History

VERSION = 1
MAX_BYTES = 1024 * 1024
"""Then the file is set aside, in place of the one before it."""


class PromptHistory(History):
    def __init__(self, path: Path, *, save: bool) -> None:
        super().__init__()
        self._path, self._older, self._save = path, path.with_suffix(".old.jsonl"), save

    def load_history_strings(self) -> Iterator[str]:
        for path in (self._path, self._older):
            with contextlib.suppress(OSError):
                for line in reversed(path.read_bytes().splitlines()):
                    with contextlib.suppress(ValueError):  # a torn line
                        match json.loads(line):
                            case {"version": version, "text": str(text)} if version == VERSION:
                                yield text

    def store_string(self, string: str) -> None:
        line = json.dumps({"version": VERSION, "text": string}).encode() + b"\n"
        if not self._save or len(line) > MAX_BYTES:
            return
        with contextlib.suppress(OSError):  # a prompt matters more than its history
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            if self._path.exists() and self._path.stat().st_size > MAX_BYTES:
                self._path.replace(self._older)
            with open(self._path, "ab", 0, opener=lambda p, f: os.open(p, f, 0o600)) as file:
                file.write(line)
