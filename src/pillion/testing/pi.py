"""Real Pi, driven over its RPC mode, with only the model scripted."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Unpack

from pillion.errors import Unsupported, UsageError
from pillion.messages import TextContent, ToolResult
from pillion.testing.driver import Answer, Declared, Dialog, Driver, Json
from pillion.testing.scratch import PiOptions, PiSetup, Setup, Source, end
from pillion.testing.script import Call

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Pi(Driver):
    """Runs `pillion pi` with these extensions in a scratch home.

    With `ui=False`, Pi makes one long run in JSON mode, whose model waits for each next call.
    Nobody is there to answer, type or stop it.
    """

    _setup: type[Setup] = PiSetup

    def __init__(self, *sources: Source, ui: bool = True, **options: Unpack[PiOptions]) -> None:
        super().__init__()
        self._sources, self._options, self._ui = sources, options, ui
        self.events: list[Json] = []
        """Every record that Pi has written."""
        self.stderr = ""
        self._responses: dict[str, Json] = {}
        self._running = False
        self._settled_at = self._turn_ended_at = 0
        self._writing = threading.Lock()

    def _open(self) -> None:
        self.setup = self._cleanup.enter_context(self._setup(*self._sources, **self._options))
        self.cwd, self.model = self.setup.cwd, self.setup.model
        self.model.pause(not self._ui)
        mode = ("--mode", "rpc") if self._ui else ("--mode", "json", "-p", "Begin.")
        self._process = self.setup.spawn(*mode)
        self.pid = self._process.pid
        self._readers = [
            threading.Thread(target=read, args=[pipe], daemon=True)
            for read, pipe in [
                (self._read_events, self._process.stdout),
                (self._read_stderr, self._process.stderr),
            ]
        ]
        for reader in self._readers:
            reader.start()
        self._cleanup.callback(self._quit)
        if self._ui:
            self.request("get_state")
        else:
            self._close_stdin()  # Pi would read it as more of the prompt
            self.wait_for(lambda: self.model.requests, what="Pi to ask the model")

    def _quit(self) -> None:
        self.model.pause(False)
        self._close_stdin()
        end(self._process, 10)
        for reader in self._readers:
            reader.join(2)

    def _close_stdin(self) -> None:
        assert self._process.stdin
        with self._writing, contextlib.suppress(OSError):
            self._process.stdin.close()

    # Pi's own

    def request(self, type: str, /, **fields: Any) -> Any:
        """Send one RPC command and return its `data`. A refusal fails the test."""
        return self.wait_for(self._send(type, **fields), what=f"the answer to {type}").get("data")

    def prompt(self, text: str) -> str:
        """Say something to the model, and return its last words once the run has settled."""
        self._wait_until_idle()
        self.request("prompt", message=text)
        self._wait_until_idle()
        return str(self.request("get_last_assistant_text").get("text") or "")

    def run(self, *args: Source) -> subprocess.CompletedProcess[str]:
        """Another Pi with the same home and model, run to its end: `run("-p", "hello")`."""
        return self.setup.run(*args, timeout=self.timeout)

    @property
    def session_file(self) -> Path:
        if self._ui:
            return Path(self.request("get_state")["sessionFile"])
        name = f"*_{self.events[0]['id']}.jsonl"
        return self.wait_for(lambda: next(self.setup.home.rglob(name), None), what="a session file")

    # The driver

    def tools(self) -> dict[str, Declared]:
        """It takes a prompt to see this, so the session grows by one."""
        if self._ui:
            self.prompt("Which tools do you have?")
        functions = [tool["function"] for tool in self.model.requests[-1].get("tools", ())]
        return {f["name"]: Declared(f["description"], f["parameters"]) for f in functions}

    def abort(self) -> None:
        self.request("abort")
        self._held.clear()  # Pi does not say when it closes a dialog
        self._wait_until_idle()

    @property
    def log(self) -> str:
        return self.setup.log

    def _start(self, calls: tuple[Call, ...]) -> Callable[[], list[ToolResult] | None]:
        ids = [call.id or f"call_{os.urandom(8).hex()}" for call in calls]
        if self._ui:
            self._wait_until_idle()
        mark, asked = len(self.events), len(self.model.requests)
        turn = [dataclasses.replace(call, id=id) for call, id in zip(calls, ids, strict=True)]
        self.model.add(turn, first=True)  # turns that the test added are for what follows
        if self._ui:
            self.request("prompt", message="Go on.")
        self.wait_for(lambda: self._find(mark, "tool_execution_start"), what="the model's calls")

        def results() -> list[ToolResult] | None:
            goes_on = len(self.model.requests) > asked and self._turn_ended_at > mark
            finished = self._settled_at > mark or (goes_on and not self._ui)
            return self._results(mark, ids) if finished else None

        return results

    def _results(self, mark: int, ids: list[str]) -> list[ToolResult]:
        stored = list(self._find(mark, "turn_end")[0]["toolResults"])
        ends = self._find(mark, "tool_execution_end")
        returned = {event["toolCallId"]: event["result"] for event in ends}
        results = []
        for id in ids:
            if not stored or stored[0]["toolCallId"] != id:  # a stop came before its turn
                results.append(ToolResult(content=[TextContent(text="No result")], is_error=True))
                continue
            # The stored message is what the model reads, but it lacks the structured value.
            fields = returned.get(id, {}) | stored.pop(0)
            known = [field.alias or "" for field in ToolResult.model_fields.values()]
            results.append(ToolResult.model_validate({k: fields[k] for k in known if k in fields}))
        return results

    def _command(self, name: str, args: str) -> Callable[[], bool]:
        if name not in [command["name"] for command in self.request("get_commands")["commands"]]:
            raise UsageError(f"There is no command /{name}.{self._evidence()}")
        response = self._send("prompt", message=f"/{name} {args}".rstrip())
        return lambda: response() is not None

    def _entries(self) -> list[Json]:
        if self._ui:
            return list(self.request("get_entries")["entries"])
        return [json.loads(line) for line in self.session_file.read_bytes().splitlines()]

    def _ended(self) -> str | None:
        if self._process.poll() is None:
            return None
        for reader in self._readers:
            reader.join(1)
        return f"Pi exited with status {self._process.returncode}"

    def _outputs(self) -> dict[str, str]:
        return {"Pi's stderr": self.stderr} | super()._outputs()

    # The pipes

    def _wait_until_idle(self) -> None:
        mark = self._settled_at
        # Pi is asked, since a run that it has just accepted has sent no event yet.
        if self.request("get_state")["isStreaming"]:
            self.wait_for(lambda: self._settled_at > mark, what="the run to settle")
        self.wait_for(lambda: not self._running, what="Pi to be idle")

    def _find(self, mark: int, type: str) -> list[Json]:
        return [event for event in self.events[mark:] if event["type"] == type]

    def _send(self, type: str, /, **fields: Any) -> Callable[[], Json | None]:
        if not self._ui:
            raise Unsupported('With ui=False, Pi takes no input. Use run("-p", ...), or ui=True.')
        id = os.urandom(8).hex()
        self._write({"id": id, "type": type, **fields})

        def response() -> Json | None:
            found = self._responses.get(id)
            if found and not found["success"]:
                raise AssertionError(f"Pi refused {type}: {found['error']}{self._evidence()}")
            return found

        return response

    def _write(self, record: Json) -> None:
        assert self._process.stdin
        # If Pi has gone, the wait that follows says so, with its stderr.
        with self._writing, contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(json.dumps(record).encode() + b"\n")
            self._process.stdin.flush()

    def _read_stderr(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                self.stderr += line.decode(errors="replace")

    def _read_events(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                try:
                    event = json.loads(line)
                except ValueError:
                    self.errors.append(f"Pi wrote a line that is not JSON: {line[:200]!r}")
                    continue
                self.events.append(event)
                self._observe(event)
                self._news.set()

    def _observe(self, event: Json) -> None:
        match event["type"]:
            case "response":
                self._responses[event.get("id", "")] = event
            case "agent_start":
                self._running = True
            case "turn_end":
                self._turn_ended_at = len(self.events)
            case "agent_settled":
                self._running, self._settled_at = False, len(self.events)
            case "tool_execution_update":
                self.updates.append(ToolResult.model_validate(event["partialResult"]))
            case "extension_error":
                self._notify(event["error"], "error")
            case "extension_ui_request":
                self._serve(event)

    def _serve(self, request: Json) -> None:
        def send(answer: Answer) -> None:
            key = "confirmed" if isinstance(answer, bool) else "value"
            fields = {"cancelled": True} if answer is None else {key: answer}
            self._write({"type": "extension_ui_response", "id": request["id"], **fields})

        match request["method"]:
            case "confirm" | "select" | "input" | "editor" as kind:
                text = (
                    request.get("message") or request.get("placeholder") or request.get("prefill")
                )
                options = request.get("options", [])
                self._ask(Dialog(kind, request["title"], text or "", options), send)
            case "notify":
                self._notify(request["message"], request.get("notifyType", "info"))
            case "setStatus":
                text = request.get("statusText")
                self._show(self.statuses, request["statusKey"], text and _COLOUR.sub("", text))
            case "setWidget":
                lines = request.get("widgetLines")
                lines = lines and [_COLOUR.sub("", line).rstrip() for line in lines]
                self._show(self.widgets, request["widgetKey"], lines)
