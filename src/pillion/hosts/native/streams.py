"""The process's real stdio, kept from extensions and from the programs that they start."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TextIO

from pillion.extension import faults
from pillion.home import log_path
from pillion.hosts.stdio import print_to, take_stdio
from pillion.presentation.text import clean


@dataclass(slots=True)
class Streams:
    stdin: BinaryIO
    stdout: BinaryIO
    stderr: TextIO
    log: Path | None
    """Where descriptors 1 and 2 now lead. Descriptor 0 is the null device."""
    restorers: list[Callable[[bool], object]] = field(default_factory=list)
    """They put the terminal back after a signal, on any thread. True means the process ends now."""
    lost: bool = False
    """Whether stdout has refused something, so that the run must not pass for a success."""

    def write(self, data: bytes) -> bool:
        """False once stdout takes no more."""
        try:
            if not self.lost:
                self.stdout.write(data)
                self.stdout.flush()
        except OSError as error:
            self.lost = True
            if not isinstance(error, ConnectionError):  # a reader such as `head` has had enough
                self.say(f"Cannot write the output: {error.strerror}. Check where it goes.")
            with contextlib.suppress(OSError):
                self.stdout.close()
        return not self.lost

    def say(self, message: str) -> None:
        with contextlib.suppress(OSError):
            print(f"pillion: {clean(message)}", file=self.stderr, flush=True)


@contextlib.contextmanager
def private_streams() -> Iterator[Streams]:
    stdin, stdout = take_stdio()
    stderr = os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="backslashreplace")
    streams = Streams(stdin, stdout, stderr, print_to(log_path()))
    faults.log_to_stderr()
    try:
        yield streams
    except BaseException:
        os.dup2(stderr.fileno(), 2)  # for the last words
        raise
