"""Pillion's hook for Claude Code and Codex: `python -I -S hook.py guard|start|event|wait HOST_PID`.

It passes the payload to the MCP server that the same host started, and prints the answer. It runs
on each guarded call, so it imports only what is built into the interpreter.
"""

import _socket
import posix
import sys
import time

PROTOCOL = b"pillion-hook/2"
STARTING = 15
"""Seconds to wait for a server that is not there yet."""
SILENCE = 30
"""Seconds without a word from a server, which speaks every few while it works."""
LATEST = 540
"""Seconds after which it denies, whatever the server does. The host allows ten minutes."""
IF_QUIET = 4
"""The server's status for an answer that the call must not run without."""

began = time.monotonic()


def ask(name: str, verb: str, payload: bytes) -> bytes:
    channel = _socket.socket(_socket.AF_UNIX)
    try:
        channel.settimeout(None if verb == "wait" else SILENCE)
        channel.connect(name)
        channel.sendall(b"%b %b %d\n%b" % (PROTOCOL, verb.encode(), len(payload), payload))
        reply = bytearray()
        while not reply.endswith(b"\0"):
            if not (more := channel.recv(1 << 20)):
                raise EOFError("its server ended")
            if verb != "wait" and time.monotonic() - began > LATEST:
                raise TimeoutError("nobody answered in time")
            reply += more
        return bytes(reply[:-1]).lstrip(b".")
    finally:
        channel.close()


def find(host: str, payload: bytes) -> str | None:
    """Codex has a server for each thread, and each says how likely it is to be the one."""
    names = [name for name in posix.listdir() if name.startswith(f"{host}.") and lives(name)]
    if len(names) > 1:
        names.sort(key=lambda name: (ask(name, "rank", payload), posix.stat(name).st_mtime))
    return names[-1] if names else None


def lives(name: str) -> bool:
    try:
        posix.kill(int(name.partition(".")[2]), 0)
    except OSError:
        return False
    return True


def answer(verb: str, host: str) -> bytes:
    payload = sys.stdin.buffer.read()
    posix.chdir(__file__.rpartition("/")[0] + "/run")  # a socket's path must be short
    deadline = began + (0 if verb == "event" else STARTING)
    while not (name := find(host, payload)):
        if time.monotonic() >= deadline:
            raise LookupError("its MCP server is not running")
        time.sleep(0.05)
    return ask(name, verb, payload)


def shell_prints() -> bool:
    """Codex runs this in the user's shell, and ignores an answer that follows a greeting."""
    return posix.system('[ -z "$("${SHELL:-sh}" -c : </dev/null 2>/dev/null)" ]') != 0


def main(verb: str, host: str) -> int:
    try:
        reply = answer(verb, host)
        status = int(reply[:1])
    except Exception as error:
        fault = f"Pillion could not be asked ({error}). Reconnect it in /mcp, or run "
        fault += "`pillion doctor`. Deleting its hook from the settings turns its guards off."
        # To the host, 2 blocks the call, and any other failure lets it through.
        status = {"guard": 2, "start": 1}.get(verb, 0)
        reply = b" \n" + (fault.encode() if status else b"")
    if status == IF_QUIET:
        status = 0
        if shell_prints():
            fault = "Blocked, because a guard's edit would be lost. Tell the user: their shell "
            fault += "prints something as it starts, and must do that only when interactive."
            status, reply = 2, b" \n" + fault.encode()
    printed, _, complaint = reply[1:].partition(b"\n")
    sys.stdout.buffer.write(printed)
    sys.stderr.buffer.write(complaint)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
