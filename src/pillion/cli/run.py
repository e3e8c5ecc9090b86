"""`pillion run`: Pillion's own agent. Like `pillion pi`, it starts too often to wait for click."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from pillion.cli import say
from pillion.errors import UsageError
from pillion.home import home, read_text
from pillion.hosts.native.options import Options
from pillion.packages import Entry
from pillion.packages.planning import anchored

# The spellings, with a value's name if it takes one; and what --help says.
OPTIONS = {
    "-p, --print": "Run the prompts, print the last reply and leave.",
    "--mode text|json|rpc": "Write Pi's JSON events, or speak its RPC protocol.",
    "-e, --extension SOURCE": "A .py file, directory, module, bundled name, package or git+ URL.",
    "--python PYTHON": "Run those extensions in this interpreter.",
    "-ne, --no-extensions": "Leave out the installed extensions.",
    "--allow TOOL": "Let this tool run without approval.",
    "-a, --approve": "Trust this project's extensions, skills and settings, for this run.",
    "-na, --no-approve": "Leave them out.",
    "--model MODEL": "provider/id, perhaps with a thinking level: openai/gpt-5:high.",
    "--provider NAME": "The provider of --model.",
    "--api-key KEY": "The key for --model.",
    "--thinking LEVEL": "off, minimal, low, medium, high, xhigh or max.",
    "--list-models": "List the models that have their keys, or those with the words given.",
    "-c, --continue": "Go on with this directory's latest session.",
    "-r, --resume": "Pick a session to go on with.",
    "--session PATH|ID": "Go on with this session, in its own directory.",
    "--session-id ID": "Go on with this session, or start it.",
    "--fork PATH|ID": "Go on with a copy of this session, in this directory.",
    "--session-dir DIR": "Keep sessions here.",
    "--no-session": "Save nothing.",
    "-n, --name NAME": "Name the session.",
    "-t, --tools NAMES": "Only these tools (read,grep), or changes (+codemode,-write).",
    "-xt, --exclude-tools NAMES": "None of these tools. Both take * in a name.",
    "-nbt, --no-builtin-tools": "Start with the built-in tools off.",
    "-nt, --no-tools": "No tools but those that --tools adds.",
    "--system-prompt TEXT|FILE": "Replace the start of the system prompt.",
    "--append-system-prompt TEXT|FILE": "Add to the system prompt.",
    "--skill PATH": "Load a skill, or a directory of them.",
    "-ns, --no-skills": "Look for no other skills.",
    "-nc, --no-context-files": "Read no AGENTS.md or CLAUDE.md.",
    "-h, --help": "Show this.",
}
USAGE = """\
Usage: pillion run [OPTIONS] [@FILE]... [PROMPT]...

  Pillion's own agent. In a terminal it opens a chat; elsewhere it runs as with -p.
  Piped text and files go ahead of the first prompt. Other options go to extensions.

Options:"""

# Pi has these for features that Pillion lacks, so scripts that turn them off are obeyed.
_IDLE = ("--offline", "--no-mcp", "--no-themes", "--no-prompt-templates", "-np")
_ONE_OF = ("continue", "resume", "session", "fork")
_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")

Given = dict[str, list[str]]


def run(arguments: list[str]) -> NoReturn:
    given, words = _split(arguments)
    if "help" in given:
        print(USAGE, *(f"  {option:<34}{text}" for option, text in OPTIONS.items()), sep="\n")
        sys.exit(0)
    if "list-models" in given:
        _list_models(words)
        sys.exit(0)
    options = parse(arguments)
    gc.disable()  # until the imports are done: they make many objects and no garbage
    with _importing_aiohttp():
        from pillion.hosts.native import main
    sys.exit(main.run(options, say))


def _list_models(words: list[str]) -> None:
    from pillion.models import available

    names = [f"{model.provider}/{model.id}" for model in available()]
    if found := [name for name in names if all(word.lower() in name.lower() for word in words)]:
        print(*found, sep="\n")
    else:
        say(f"No model found. Set a key such as ANTHROPIC_API_KEY, or edit {home()}/models.json.")


@contextlib.contextmanager
def _importing_aiohttp() -> Iterator[None]:
    """A third of that import is OpenSSL reading certificates, which another core can do meanwhile.

    The rest needs the GIL. Were that shared, the certificates would come last and overlap nothing.
    """
    thread = threading.Thread(target=import_module, args=["aiohttp"], daemon=True)
    thread.start()
    while thread.is_alive() and "aiohttp.connector" not in sys.modules:
        thread.join(0.005)
    yield
    thread.join()


def _split(arguments: list[str]) -> tuple[Given, list[str]]:
    """The values of our options by their long names, and all other words in their order."""
    known: dict[str, tuple[str, bool]] = {}
    for option in OPTIONS:
        parts = option.replace(",", "").split()
        spellings = [part for part in parts if part.startswith("-")]
        known |= dict.fromkeys(spellings, (spellings[-1][2:], parts != spellings))
    given: Given = {}
    words: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        spelling, equals, value = argument.partition("=")
        if argument == "--":
            words += [argument, *remaining]
        elif spelling in known:
            name, takes_value = known[spelling]
            if takes_value and not equals:
                value = next(remaining, "")
            if takes_value and (not value or (value in known and not equals)):
                raise UsageError(f"{spelling} needs a value. See `pillion run --help`.")
            if equals and not takes_value:
                raise UsageError(f"{spelling} takes no value. See `pillion run --help`.")
            given.setdefault(name, []).append(value)
        elif argument not in _IDLE:
            words.append(argument)
    return given, words


def parse(arguments: list[str]) -> Options:
    given, words = _split(arguments)
    last = {name: values[-1] for name, values in given.items()}
    _check(last)
    cwd = Path.cwd()
    model, thinking = last.get("model"), last.get("thinking")
    if model and model.rpartition(":")[2] in _LEVELS and ":" in model:
        model, _, suffix = model.rpartition(":")
        thinking = thinking or suffix
    if model and (provider := last.get("provider")):
        model = f"{provider}/{model.removeprefix(f'{provider}/')}"
    options = Options(
        words=words,
        extensions=[
            anchored(Entry(e, last.get("python")), cwd) for e in given.get("extension", ())
        ],
        allow=_names(given.get("allow", [])),
        approve=False if "no-approve" in given else True if "approve" in given else None,
        model=model,
        api_key=last.get("api-key"),
        thinking=thinking,
        resume_latest="continue" in given,
        resume="resume" in given,
        session=last.get("session"),
        session_id=last.get("session-id"),
        session_dir=_path(last["session-dir"]) if "session-dir" in last else None,
        fork=last.get("fork"),
        no_session="no-session" in given,
        name=last.get("name"),
        tools=_names(given["tools"]) if "tools" in given else None,
        no_tools="no-tools" in given,
        exclude_tools=_names(given.get("exclude-tools", [])),
        no_builtin_tools="no-builtin-tools" in given,
        system_prompt=_text(last.get("system-prompt", "")),
        append_system_prompt=[_text(each) for each in given.get("append-system-prompt", ())],
        skills=[_path(each) for each in given.get("skill", ())],
        no_extensions="no-extensions" in given,
        no_skills="no-skills" in given,
        no_context_files="no-context-files" in given,
    )
    if (mode := last.get("mode")) in ("json", "rpc"):
        options.mode = "json" if mode == "json" else "rpc"
    elif "print" not in given and os.isatty(0) and os.isatty(1):
        options.mode = "tui"
    if options.resume and options.mode != "tui":
        raise UsageError("--resume needs a terminal. Use --continue or --session.")
    for path in options.skills:
        if not path.exists():
            raise UsageError(f"There is no skill at {path}. Check the path.")
    return options


def _check(last: dict[str, str]) -> None:
    if last.get("mode", "text") not in ("text", "json", "rpc"):
        raise UsageError("--mode is text, json or rpc.")
    for name, needed in (("python", "extension"), ("provider", "model"), ("api-key", "model")):
        if name in last and needed not in last:
            raise UsageError(f"--{name} goes with --{needed}. Add that, or leave it out.")
    for group in (_ONE_OF, ("session-id", *_ONE_OF[:3]), ("fork", "no-session")):
        if len(both := [f"--{name}" for name in group if name in last]) > 1:
            raise UsageError(f"{' and '.join(both)} do not go together. Keep one.")


def _names(lists: list[str]) -> list[str]:
    return [name.strip() for each in lists for name in each.split(",") if name.strip()]


def _path(given: str) -> Path:
    return Path(os.path.expanduser(given)).absolute()  # noqa: PTH111 (never raises)


def _text(given: str) -> str:
    """The text of the file that it names, or else itself."""
    if os.path.isfile(path := _path(given)):  # noqa: PTH113 (never raises)
        return read_text(path)
    if given.lower().endswith((".md", ".txt")) and len(given.split()) == 1:
        raise UsageError(f"{path} does not exist. Check the path.")
    return given
