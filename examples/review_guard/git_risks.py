"""Whether a shell command would make git destroy work. Nothing in the command is run."""

import contextlib
import functools
import re
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shell_commands import COMPUTED, Command, Unreadable, commands


@dataclass(frozen=True)
class Risk:
    what: str
    advice: str


FORCE_PUSH = Risk("force-push", "Use --force-with-lease, which spares commits you have not seen.")
HARD_RESET = Risk("hard reset", "Use git stash, or git reset --keep, which spare uncommitted work.")
CLEAN = Risk("forced clean", "See what would go with git clean -n, or use git stash -u.")
UNCLEAR = Risk("command that may hide a force-push", "Write it out plainly, with no variables.")

SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "source", "."}
# Any other program is taken to run a `git` among its arguments, as sudo and timeout do.
INERT = {"echo", "printf", "grep", "rg", "man", "which", "type", ":"}
WRAPPERS = {"command", "env", "exec", "nice", "nohup", "sudo", "time", "timeout", "xargs"}
TAKE_A_SCRIPT = {"flock", "parallel", "script", "ssh", "su", "tmux", "trap", "watch"}
ADD_ARGUMENTS = {"xargs", "parallel"}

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
MAX_WORK = 4_000_000
"""Characters to read, counting nested scripts again, before giving up and asking."""


def find_risk(line: str, cwd: Path) -> Risk | None:
    """The first reason to ask a person before `line` runs in `cwd`."""
    reading, unclear = Reading(line, cwd), None
    try:
        for risk in reading.script(line):
            if risk is not UNCLEAR:
                return risk
            unclear = risk
    except (Unreadable, RecursionError):
        # The grammar refuses some good shell, such as `python <<EOF 2>&1 | tail`.
        return UNCLEAR if any(reading.hints) or not bash_can_parse(line) else unclear
    return unclear


class Reading:
    """One pass over a command line, which remembers what earlier commands may have changed."""

    def __init__(self, line: str, cwd: Path) -> None:
        bare = re.sub(r"\\\n|['\"\\]|``", "", line)
        self.hints = ["git" in bare.lower(), bool(re.search(r"\b(push|reset|clean)\b", bare))]
        self.moves_config = bool(re.search(r"\b(GIT_CONFIG\w*|GIT_DIR|\w*HOME)=", bare))
        self.directories = [cwd]
        self.settings: list[str] = []
        self.work = 0

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise Unreadable

    def script(self, script: str) -> Iterator[Risk]:
        self.spend(len(script) + 1000)
        for command in commands(script):
            yield from self.command(command)

    def hidden(self) -> Iterator[Risk]:
        """Unseen code is let through, like any script, unless the line hints at git."""
        if all(self.hints):
            yield UNCLEAR

    def command(self, command: Command) -> Iterator[Risk]:
        words, wrapped = command.words, False
        start = next((i for i, word in enumerate(words) if not re.match(r"\w+\+?=", word)), None)
        if start is None or program(words[start]) in INERT:
            return
        for index in range(start, len(words)):
            name, first = program(words[index]), index == start
            if COMPUTED in name and (first or wrapped):
                yield from self.hidden()
            wrapped = wrapped or name in WRAPPERS
            if name in ADD_ARGUMENTS:
                self.spend(len(words))
                words = [*(word.replace("{}", COMPUTED) for word in words), COMPUTED]
            if name in SHELLS - {"."} or (name == "." and first):
                yield from self.shell(self.rest(words, index), command.stdin)
            elif name == "eval":
                yield from self.script(" ".join(self.rest(words, index)))
            elif name == "env" or name in TAKE_A_SCRIPT:
                yield from self.scripts_among(name, self.rest(words, index), command.stdin)
            elif name in ("cd", "pushd") and first:
                self.enter(words[-1])
            elif name == "git":
                yield from self.git(self.rest(words, index), surely=first or wrapped)
                if first:
                    return
            elif name in ("git-push", "git-reset", "git-clean"):
                yield from self.git([name.removeprefix("git-"), *self.rest(words, index)])
            elif COMPUTED in name and words[index + 1 : index + 2] in (
                ["push"],
                ["reset"],
                ["clean"],
            ):
                yield from self.git(self.rest(words, index))

    def rest(self, words: list[str], index: int) -> list[str]:
        self.spend(len(words))
        return words[index + 1 :]

    def enter(self, directory: str) -> None:
        with contextlib.suppress(RuntimeError):  # ~name, with no such user
            self.directories.append(self.directories[-1] / Path(directory).expanduser())

    def shell(self, args: list[str], stdin: list[str]) -> Iterator[Risk]:
        flags, operands = read_options(args, ("-o", "-O"))
        if "-c" in flags:
            for operand in operands:
                yield from self.script(operand)
            return
        for text in stdin:
            yield from self.script(text)
        file = operands[0] if operands and "-s" not in flags else "-"
        piped = file == "-" or file.startswith(("/dev/", "/proc/"))
        if (piped and not stdin) or COMPUTED in program(file):
            yield from self.hidden()

    def scripts_among(self, name: str, args: list[str], stdin: list[str]) -> Iterator[Risk]:
        """For programs that take a whole command in one argument, as `ssh host 'git push'` does."""
        if name == "env" and not any(re.match(r"-[iv]*S|--s", word) for word in args):
            return
        for index, word in enumerate(args):
            if re.search(r"git\s", word):
                script = re.sub(r"^(--[\w-]+=|-[iv]*[Sx])", "", word)
                yield from self.script(f"{script} {shlex.join(self.rest(args, index))}")
        for text in stdin if name in ("ssh", "su") else ():
            yield from self.script(text)

    def git(self, args: list[str], surely: bool = True) -> Iterator[Risk]:
        """`surely` is false where the word may be only a word, as in `apt install git make`."""
        self.spend(len(args))
        count = 0
        while count < len(args) and args[count].startswith("-"):
            count += 2 if args[count] in GIT_VALUES else 1
        if count >= len(args):
            return
        options, name, args = args[:count], args[count], args[count + 1 :]
        match name:
            case "push" | "send-pack":
                yield from self.push(options, args)
            case "reset":
                flags, _ = read_options(args, ("--pathspec-from-file",))
                if given(flags, "--hard"):
                    yield HARD_RESET
                elif may_be_option(args) and not given(flags, "--soft", "--mixed", "--keep"):
                    yield UNCLEAR
            case "clean":
                yield from self.clean(options, args)
            case "config":
                _, operands = read_options(args, ("-f", "--file", "--type"))
                if len(operands) > 1 and "." in operands[-2]:
                    self.settings += ["-c", "=".join(operands[-2:])]
            case "submodule" | "rebase" | "bisect":  # these can run a command
                yield from self.scripts_among(name, args, [])
                if name != "rebase":
                    yield from self.command(Command([name, *args], []))
            case _ if name not in git_commands():
                yield from self.alias(options, name, args, surely)

    def push(self, options: list[str], args: list[str]) -> Iterator[Risk]:
        flags, operands = read_options(args, PUSH_VALUES)
        if given(flags, "-f", "--force", "--mirror") or any(w.startswith("+") for w in operands):
            yield FORCE_PUSH
        if self.moves_config or any(COMPUTED in word for word in [*options, *args]):
            yield UNCLEAR
        config = self.config(options)
        remotes = {key[7:].rpartition(".")[0] for key, _ in config if key.startswith("remote.")}
        for remote in remotes.intersection(operands[:1] or remotes):
            for key, value in config:
                mirrors = key == f"remote.{remote}.mirror" and not is_false(value)
                if mirrors or (key == f"remote.{remote}.push" and value.startswith("+")):
                    yield FORCE_PUSH

    def clean(self, options: list[str], args: list[str]) -> Iterator[Risk]:
        flags, _ = read_options(args, ("-e", "--exclude"))
        if given(flags, "-n", "--dry-run") and not given(flags, "--no-dry-run"):
            return
        if given(flags, "-f", "--force"):
            yield CLEAN
        elif may_be_option(args) or self.moves_config:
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
                yield from self.script(f"{meaning[1:]} {shlex.join(args)}")
                continue
            try:
                words = shlex.split(meaning)
            except ValueError:
                raise Unreadable from None
            yield from self.git([*options, *words, *args])

    def config(self, options: list[str]) -> list[tuple[str, str]]:
        """Git's settings in each directory that the line may have entered by now."""
        found = []
        for directory in self.directories:
            self.spend(MAX_WORK // 200)
            listing = ask_git("-C", str(directory), *self.settings, *options, "config", "-lz")
            entries = (entry.partition("\n") for entry in listing.split("\0"))
            found += [(key, value if has_value else "true") for key, has_value, value in entries]
        return found


def program(word: str) -> str:
    return word.rpartition("/")[2].lower().removesuffix(".exe")


def read_options(args: list[str], with_value: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Flags and operands as git reads them: `-uf` is two flags, but `-o -f` is one."""
    flags: list[str] = []
    operands: list[str] = []
    words = iter(args)
    for word in words:
        if word in ("--", "--end-of-options"):
            operands += words
        elif word.startswith("--"):
            flags.append(word.partition("=")[0])
            if "=" not in word and given([word], *with_value):
                next(words, None)
        elif word.startswith("-") and word != "-":
            for index, letter in enumerate(word[1:], 2):
                flags.append(f"-{letter}")
                if f"-{letter}" in with_value:
                    if index == len(word):
                        next(words, None)
                    break
        else:
            operands.append(word)
    return flags, operands


def given(flags: list[str], *names: str) -> bool:
    """Whether any of `names` is among the flags. Git accepts the start of a long one."""
    return any(name.startswith(flag) for flag in flags if flag != "--" for name in names)


def may_be_option(args: list[str]) -> bool:
    before = args[: args.index("--")] if "--" in args else args
    return any(COMPUTED in word and word.startswith(("-", COMPUTED)) for word in before)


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
