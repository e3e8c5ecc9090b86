"""Whether a shell command would make git destroy work. Nothing in the command is run."""

import functools
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from shell_commands import COMPUTED, DOCUMENT, QUOTED, Command, Unreadable
from shell_programs import (
    MAX_WORK,
    Found,
    Git,
    Hidden,
    Shell,
    given,
    join,
    may_spell,
    read_options,
    written,
)
from shell_variables import ANY


@dataclass(frozen=True)
class Risk:
    what: str
    advice: str


FORCE_PUSH = Risk("force-push", "Use --force-with-lease, which spares commits you have not seen.")
HARD_RESET = Risk("hard reset", "Use git stash, or git reset --keep, which spare uncommitted work.")
CLEAN = Risk("forced clean", "See what would go with git clean -n, or use git stash -u.")
DISCARD = Risk("bulk discard of changes", "Keep them in a stash, or name the files to restore.")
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
CHECKOUT_VALUES = ("-b", "-B", "--orphan", "-s", "--source", "--pathspec-from-file")
WILDCARD = re.compile(rf"^:|\*|\{{}}|{COMPUTED}(?!.*[\]}}])")
"""In a path, with the `{}` of find. Other braces, and brackets, name only a few files."""
LISTS_PATHS = re.compile(r"--name-only|--show-toplevel|\b(ls-files|pwd|PWD)\b|status[^;&\n]*\|")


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
        self.stashed = False
        self.later: list[Iterator[Risk]] = []
        """Checks of computed words, which wait until every assignment has been seen."""

    def risks(self) -> Iterator[Risk]:
        yield from self.judge(self.shell.script(self.line))
        yield from self.judge(self.shell.resolve())
        for check in self.later:
            yield from check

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
        self.later.append(self.split_options(args[:count], has_verb=count < len(args)))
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
            case "checkout" | "restore":
                self.later.append(self.restore(options, name, args))
            case "switch" | "read-tree" | "checkout-index" if resets_hard(name, args):
                yield DISCARD
            case "stash":
                yield from self.stash(args)
            case "clone" | "remote":
                self.moves_config |= given(read_options(args, ())[0], "--mirror")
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
        self.later.append(self.hidden_options(args))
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
                if key == f"remote.{remote}.mirror" and not is_false(value):
                    yield FORCE_PUSH
                elif key == f"remote.{remote}.push" and re.match(r"\+|:.", value):
                    yield FORCE_PUSH if value.startswith("+") else DELETE

    def restore(self, options: list[str], name: str, args: list[str]) -> Iterator[Risk]:
        """Named files may be restored, but not a directory, a pattern or an unknown list."""
        flags, operands = read_options(args, CHECKOUT_VALUES)
        if given(flags, "-S", "--staged") and not given(flags, "-W", "--worktree"):
            return
        paths = operands if name == "restore" else after_dashes(args) or operands[1:]
        takes_all = given(flags, "-f", "--force", "-p", "--patch") and not paths
        if takes_all or "--pathspec-from-file" in flags:
            yield DISCARD
        inside = Path(*(value for option, value in pairwise(options) if option == "-C"))
        # Also without -C, which may be computed.
        places = {join(each, step) for each in self.shell.directories for step in (inside, "")}
        self.shell.spend(100 * len(places) * len(operands))
        doubts = not given(flags, "--ours", "--theirs")  # such a list is of the conflicts
        for path in self.values(paths):
            if is_many(path, places) or (doubts and path.endswith(ANY)):
                yield DISCARD
        # Git takes checkout's first word for a path too, unless it names a commit.
        for word in self.values(operands[: len(operands) - len(paths)]):
            if word.endswith(ANY):
                if doubts and LISTS_PATHS.search(self.bare):
                    yield DISCARD
            elif is_many(word, places) and not self.is_branch(word, places):
                yield DISCARD

    def values(self, words: list[str]) -> set[str]:
        """Each as one word and as several, since it may or may not have been in quotes."""
        texts = (text for word in words for text in self.shell.variables.texts(word))
        return {each.rstrip("/") for text in texts for each in (text, *text.split())} - {""}

    def is_branch(self, word: str, places: set[Path]) -> bool:
        self.shell.spend(len(places) * MAX_WORK // 200)
        question = ("rev-parse", "-q", "--verify", f"refs/heads/{word}")
        return any(self.ask_git("-C", str(place), *question) for place in places)

    def stash(self, args: list[str]) -> Iterator[Risk]:
        action = args[0] if args and not args[0].startswith("-") else "push"
        if action == "clear" or (action == "drop" and self.stashed):
            yield DISCARD
        elif action not in ("list", "show"):
            self.stashed = action in ("push", "save")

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
        self.later.append(self.hidden_options(before))

    def hidden_options(self, args: list[str]) -> Iterator[Risk]:
        if any(COMPUTED in word and self.shell.variables.may_be_option(word) for word in args):
            yield UNCLEAR

    def split_options(self, options: list[str], has_verb: bool) -> Iterator[Risk]:
        """The shell splits an unquoted value, so `-C $d` may bring a subcommand with it."""
        for word in (word for word in options if COMPUTED in word.replace(QUOTED, "")):
            for text in self.shell.variables.texts(word):
                if re.search(r"\s[a-z-]", text) or (ANY in text and not has_verb):
                    yield UNCLEAR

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


def resets_hard(name: str, args: list[str]) -> bool:
    """Whether this is a hard reset under another name."""
    flags, _ = read_options(args, ("-c", "-C"))
    if name == "read-tree":
        return given(flags, "--reset") and "-u" in flags
    forced = given(flags, "-f", "--force", "--discard-changes")
    return forced and (name == "switch" or given(flags, "-a", "--all"))


def after_dashes(args: list[str]) -> list[str]:
    return args[args.index("--") + 1 :] if "--" in args else []


def is_many(path: str, places: set[Path]) -> bool:
    is_directory = (os.path.isdir(join(place, path)) for place in places)  # noqa: PTH112 (never raises)
    return bool(WILDCARD.search(path)) or any(is_directory)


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
