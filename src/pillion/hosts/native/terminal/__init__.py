"""The inline chat. What is finished goes to the scrollback, and the rest is redrawn below it."""

from pillion.hosts.native.terminal.app import run

__all__ = ["run"]
