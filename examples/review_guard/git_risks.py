"""Whether a shell command would make git destroy work. Nothing in the command is run."""

import functools
import re
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shell_commands import COMPUTED, DOCUMENT, Command, Unreadable
from shell_programs import (
    MAX_WORK,
    Found,
    Git,
    Hidden,
    Shell,
    given,
    may_spell,
    read_options,
    written,
)


@dataclass(frozen=True)
class Risk:
    what: str
    advice: str


FORCE_PUSH = Risk("force-push", "Use --force-with-lease, which spares commits you have not seen.")
HARD_RESET = Risk("hard reset", "Use git stash, or git reset --keep, which spare uncommitted work.")
CLEAN = Risk("forced clean", "See what would go with git clean -n, or use git stash -u.")
DISCARD = Risk("discard of all changes", "Use git stash, or name the files to restore.")
DELETE = Risk("deletion from the remote", "To replace a branch, push with --force-with-lease.")
UNCLEAR = Risk("command that may hide a force-push", "Write it out plainly, with no variables.")

VERBS = ("push", "reset", "clean")
GIT_VALUES = {
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
}
PUSH_VALUES = ("-o", "--push-option", "--repo", "--receive-pack", "--exec", "--recurse-submodules")
WHOLE_TREE = {".", "./", ":/", ":/.", COMPUTED, "*"}


def find_risk(line: str, cwd: Path) -> Risk | None:
    """The first reason to ask a person before `line` runs in `cwd`."""
    reading, unclear = Reading(line, cwd), None
    try:
        for risk in reading.risks():
            if risk is not UNCLEAR:
                return risk
            unclear = risk
    except (Unreadable, RecursionError):
        return unclear if reading.is_plain() and bash_can_parse(line) else UNCLEAR
    return unclear


class Reading:
    """What the runs of git in one command line would do."""

    def __init__(self, line: str, cwd: Path) -> None:
        self.line, self.bare = line, unquoted(line)
        self.hints = [re.search(word, self.bare) for word in ("(?i)git", r"\b(push|reset|clean)\b")]
        self.moves_config = bool(
            re.search(
                r"\b(GIT_CONFIG\w*|GIT_(COMMON_)?DIR|(XDG_CONFIG_)?HOME)=|--config-env", self.bare
            )
        )
        self.shell = Shell(self.bare, cwd)
        self.settings: list[str] = []
        self.ask_git = functools.cache(ask_git)
        self.computed: set[str] = set()
        """Words that must not turn out to be options. They wait for every assignment."""

    def risks(self) -> Iterator[Risk]:
        yield from self.judge(self.shell.script(self.line))
        yield from self.judge(self.shell.resolve())
        if any(map(self.shell.variables.may_be_option, self.computed)):
            yield UNCLEAR

    def is_plain(self) -> bool:
        """Whether a line can do no harm, though it could not be read. The grammar refuses some
        good shell."""
        code = unquoted(DOCUMENT.sub(without_text, self.line))
        computes = re.search(r"[$`*?{\[]|\b(\w{0,2}sh|eval|source|xargs)\b|\. +/", code)
        return not (computes or any(self.hints))

    def judge(self, found: Found) -> Iterator[Risk]:
        for each in found:
            if isinstance(each, Git):
                yield from self.git(each)
            # Code in a file is let through, like any script, unless the line hints at git.
            elif isinstance(each, Hidden) or all(self.hints):
                yield UNCLEAR

    def git(self, call: Git) -> Iterator[Risk]:
        args = call.args
        self.shell.spend(len(args))
        count = 0
        while count < len(args) and args[count].startswith("-"):
            count += 2 if args[count] in GIT_VALUES else 1
        if count >= len(args):
            return
        options, name, args = args[:count], args[count], args[count + 1 :]
        if COMPUTED in name + call.word and (options or name not in VERBS):
            likely = call.runs or written(call.word + name)
            fits = likely and any(may_spell(name, verb) for verb in VERBS)
            if fits and (is_forced(args) or given(read_options(args, ())[0], "--hard")):
                yield UNCLEAR
            if COMPUTED in call.word:
                return
        match name:
            case "push" | "send-pack":
                yield from self.push(options, args)
            case "subtree" if "push" in args and any(word.startswith("+") for word in args):
                yield FORCE_PUSH
            case "reset":
                flags, _ = read_options(args, ("--pathspec-from-file",))
                if given(flags, "--hard"):
                    yield HARD_RESET
                elif not given(flags, "--soft", "--mixed", "--keep"):
                    self.doubt(args)
            case "checkout" | "switch" | "restore" | "read-tree" | "checkout-index":
                if discards_all(name, args):
                    yield DISCARD
            case "clean":
                yield from self.clean(options, args)
            case "config":
                _, operands = read_options(args, ("-f", "--file", "--type"))
                if len(operands) > 1 and "." in operands[-2]:
                    self.settings += ["-c", "=".join(operands[-2:])]
            case "submodule" | "rebase" | "bisect":  # these can run a command
                yield from self.judge(self.shell.scripts_among(name, args, [], call.runs))
                for word in {"foreach", "run"}.intersection(args):
                    command = Command(args[args.index(word) + 1 :], [])
                    yield from self.judge(self.shell.command(command))
            case _ if name not in git_commands():  # lfs is often not installed yet
                yield from self.alias(options, name, args, call.runs and name != "lfs")

    def push(self, options: list[str], args: list[str]) -> Iterator[Risk]:
        flags, operands = read_options(args, PUSH_VALUES)
        self.computed.update(word for word in args if COMPUTED in word)
        if is_dry_run(flags):
            return
        if is_forced(args):
            yield FORCE_PUSH
        if given(flags, "-d", "--delete", "--prune") or any(re.match(":.", w) for w in operands):
            yield DELETE
        if self.moves_config or COMPUTED in "".join(options):
            yield UNCLEAR
        config = self.config(options)
        remotes = {key[7:].rpartition(".")[0] for key, _ in config if key.startswith("remote.")}
        named = [word for word in operands[:1] if COMPUTED not in word]
        for remote in remotes.intersection(named or remotes):
            for key, value in config:
                mirrors = key == f"remote.{remote}.mirror" and not is_false(value)
                if mirrors or (key == f"remote.{remote}.push" and value.startswith("+")):
                    yield FORCE_PUSH

    def clean(self, options: list[str], args: list[str]) -> Iterator[Risk]:
        flags, _ = read_options(args, ("-e", "--exclude"))
        forced = given(flags, "-f", "--force", "-i", "--interactive")
        if forced or not is_dry_run(flags):
            self.doubt(args)
        if is_dry_run(flags):
            return
        if forced:
            yield CLEAN
        elif self.moves_config:
            yield UNCLEAR
        elif any(k == "clean.requireforce" and is_false(v) for k, v in self.config(options)):
            yield CLEAN

    def alias(self, options: list[str], name: str, args: list[str], surely: bool) -> Iterator[Risk]:
        meanings = {value for key, value in self.config(options) if key == f"alias.{name.lower()}"}
        if surely and (not meanings or self.moves_config):
            yield UNCLEAR  # defined where we cannot see, or a typo that git may correct and run
        for meaning in meanings:
            if meaning.startswith("!"):
                self.settings += options  # git hands them on to the commands that it starts
                yield from self.judge(self.shell.script(f"{meaning[1:]} {shlex.join(args)}"))
                continue
            try:
                words = shlex.split(meaning)
            except ValueError:
                raise Unreadable from None
            yield from self.git(Git([*options, *words, *args]))

    def doubt(self, args: list[str]) -> None:
        before = args[: args.index("--")] if "--" in args else args
        self.computed.update(word for word in before if COMPUTED in word)

    def config(self, options: list[str]) -> list[tuple[str, str]]:
        """Git's settings in each directory that the line may have entered by now."""
        found = []
        for directory in self.shell.directories:
            self.shell.spend(MAX_WORK // 200)
            listing = self.ask_git("-C", str(directory), *self.settings, *options, "config", "-lz")
            entries = (entry.partition("\n") for entry in listing.split("\0"))
            found += [(key, value if has_value else "true") for key, has_value, value in entries]
        return found


def unquoted(line: str) -> str:
    return re.sub(r"\\\n|['\"\\]|``", "", line)


def without_text(document: re.Match[str]) -> str:
    """The first line of a here-document, or all of it if it runs commands."""
    quote, _, rest, body = document.groups()
    return f"{rest}\n" if quote or not re.search(r"\$[(\\]|`", body) else document[0]


def is_forced(args: list[str]) -> bool:
    flags, operands = read_options(args, PUSH_VALUES)
    return given(flags, "-f", "--force", "--mirror") or any(w.startswith("+") for w in operands)


def is_dry_run(flags: list[str]) -> bool:
    return given(flags, "-n", "--dry-run") and not given(flags, "--no-dry-run")


def discards_all(name: str, args: list[str]) -> bool:
    """Whether this is a hard reset under another name."""
    flags, operands = read_options(args, ("-b", "-B", "-c", "-C", "-s", "--source"))
    forced = given(flags, "-f", "--force", "--discard-changes")
    match name:
        case "read-tree":
            return given(flags, "--reset") and "-u" in flags
        case "checkout-index":
            return forced and given(flags, "-a", "--all")
        case "restore" if given(flags, "-S", "--staged") and not given(flags, "-W", "--worktree"):
            return False
    whole = not WHOLE_TREE.isdisjoint(operands)
    resolves = given(flags, "--ours", "--theirs", "-p", "--patch")
    return (whole and not resolves) or (forced and "--" not in args[:-1])


def is_false(value: str) -> bool:
    return value.lower() in ("false", "no", "off", "0", "")


@functools.cache
def git_commands() -> set[str]:
    """The names that no alias can take."""
    return set(ask_git("--list-cmds=main,others").split())


def bash_can_parse(line: str) -> bool:
    script = line.encode(errors="replace")
    return subprocess.run(["bash", "-n"], input=script, capture_output=True).returncode == 0


def ask_git(*args: str) -> str:
    try:
        done = subprocess.run(["git", *args], capture_output=True, timeout=5)
    except (ValueError, OSError, subprocess.TimeoutExpired):
        raise Unreadable from None
    return done.stdout.decode(errors="replace")
