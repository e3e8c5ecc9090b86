"""Each run of git that a shell line may make, through wrappers, nested shells and variables."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shell_commands import COMPUTED, EXPANSION, UNKNOWN, Command, Unreadable, commands
from shell_variables import ASSIGNMENT, Variables

SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash", "fish"}
SOURCE = {"source", "."}
# Any other program is taken to run a `git` among its arguments, as sudo and timeout do.
INERT = {"echo", "printf", "grep", "rg", "man", "which", "type", ":"}
WRAPPERS = dict.fromkeys(["builtin", "command", "coproc", "nohup", "setsid"], "") | {
    "doas": "u",
    "env": "uC",
    "exec": "a",
    "nice": "n",
    "stdbuf": "ioe",
    "sudo": "ugCDp",
    "time": "fo",
    "timeout": "ks",
    "xargs": "adnsEILP",
}
"""Programs that run another, with the letters of their options that take a value."""
LONG_VALUES = {"--adjustment", "--chdir", "--kill-after", "--signal", "--unset", "--user"}
TAKE_A_SCRIPT = {
    "concurrently",
    "flock",
    "parallel",
    "script",
    "ssh",
    "su",
    "tmux",
    "trap",
    "watch",
}
BEFORE_A_SCRIPT = re.compile(r"(?i)-l?c|/[ck]|--?command|--run|--exec")
"""After one of these, any program is taken to run a word that has `git` in it."""
INTERPRETERS = re.compile(r"python[\d.]*|node|deno|bun|ruby|perl|php")
LITERAL = r"""(?:"[^"\n]*"|'[^'\n]*'|`[^`\n]*`)"""
STARTS_A_PROGRAM = re.compile(
    rf"\b(?:run|call|check_\w+|[Pp]open|system|exec\w*|spawn\w*)\(((?:[\s,\[]*+f?{LITERAL})++)"
)
GIT_PROGRAMS = {"git-push", "git-reset", "git-clean", "git-send-pack"}
RUN_OTHERS = {*SHELLS, *SOURCE, *WRAPPERS, *TAKE_A_SCRIPT, *GIT_PROGRAMS, "eval"}

MAX_WORK = 4_000_000
"""Characters to read, counting nested scripts again, before giving up."""


@dataclass
class Git:
    args: list[str]
    runs: bool = True
    """False where the word may be only a word, as in `apt install git make`."""
    word: str = "git"


class Hidden:
    """Code that is made while the line runs, so that nobody can say what it will do."""


class Unseen:
    """A script in a file, a new name for a program, or an argument that may be a shell."""


Found = Iterator[Git | Hidden | Unseen]


class Shell:
    """One pass over a command line, which remembers what earlier commands may have changed."""

    def __init__(self, line: str, cwd: Path) -> None:
        self.directories = [cwd]
        self.variables = Variables(line)
        self.computed: list[Command] = []
        """Those whose program is computed. They wait until every assignment has been seen."""
        self.files: dict[str, list[str]] = {}
        """What the line itself has written to a file of each name."""
        self.work = 0

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise Unreadable

    def script(self, script: str) -> Found:
        self.spend(len(script) + 1000)
        for command in commands(script):
            yield from self.command(command)

    def command(self, command: Command) -> Found:
        words, stdin = list(command.words), command.stdin
        self.variables.note_assignments(words)
        programs = set(program_positions(words))
        for file in [*command.outputs, *(words[1:] if words[:1] == ["tee"] else ())]:
            texts = stdin or [word.replace("\\n", "\n") for word in words[1:]]
            self.files.setdefault(program(file), []).extend(texts)
        for index, word in enumerate(words):  # which xargs changes, further on
            name, runs = program(word), index in programs
            if runs:
                self.variables.note_program(name, self.rest(words, index))
                if name in INERT or words[index : index + 2] == ["command", "-v"]:
                    return
                if "/" in word:
                    yield from self.file(word)
            if name in ("xargs", "parallel") and max(programs, default=0) >= index:
                words[index + 1 :] = with_input(self.rest(words, index))
                programs = set(program_positions(words))
            if COMPUTED in name:
                if runs:
                    self.computed.append(Command([word, *self.rest(words, index)], stdin))
                if may_spell(name, "git"):
                    yield Git(self.rest(words, index), runs, name)
            elif name == "git" or (name == "hub" and runs):
                yield Git(self.rest(words, index), runs)
                if runs:
                    return
            elif name in GIT_PROGRAMS:
                yield Git([name.removeprefix("git-"), *self.rest(words, index)])
            elif name in SHELLS or (name in SOURCE and runs):
                yield from self.shell(self.rest(words, index), stdin, runs)
            elif name == "eval":
                yield from self.evaluate(" ".join(self.rest(words, index)), runs)
            elif name == "env" or name in TAKE_A_SCRIPT:
                yield from self.scripts_among(name, self.rest(words, index), stdin, runs)
            elif INTERPRETERS.fullmatch(name):
                args = self.rest(words, index)
                files = (text for arg in args for text in self.files.get(program(arg), ()))
                yield from self.foreign([*args, *stdin, *files])
            elif BEFORE_A_SCRIPT.fullmatch(word) and not INTERPRETERS.fullmatch(
                program(words[index - 1])
            ):
                for script in filter(mentions_git, words[index + 1 : index + 2]):
                    yield from self.script(script)
            elif name in ("alias", "hash") and runs:
                yield Unseen()
            elif name in ("cd", "pushd") and runs:
                self.directories.append(join(self.directories[-1], words[-1]))

    def rest(self, words: list[str], index: int) -> list[str]:
        self.spend(len(words))
        return words[index + 1 :]

    def file(self, path: str) -> Found:
        """A script that the same line has written. Any other is not looked into."""
        for text in filter(mentions_git, self.files.pop(program(path), ())):
            is_foreign = INTERPRETERS.search(text.partition("\n")[0]) and text.startswith("#!")
            yield from self.foreign([text]) if is_foreign else self.script(text)

    def foreign(self, texts: list[str]) -> Found:
        """Code in another language that spells a command out, as in `run(["git", "push"])`."""
        for text in texts:
            self.spend(len(text))
            for call in STARTS_A_PROGRAM.findall(text):
                words = [literal[1:-1] for literal in re.findall(LITERAL, call)]
                if mentions_git(script := words[0] if len(words) == 1 else shlex.join(words)):
                    yield from self.script(script)

    def resolve(self) -> Found:
        """Read each computed command again, with every value that its program may have."""
        for value in set().union(*self.variables.values.values()):
            if re.search(r"git\s+(-|push|reset|clean)", value):  # a command, wherever it is used
                yield from self.script(value)
        for command in self.computed:  # which grows, if a value is computed too
            word, *args = command.words
            readings = self.variables.readings(word, word.rfind("/") + 1)
            if readings is None and may_run_git(word):
                yield Hidden()
            for reading in readings or ():
                # The shell splits a value into words, and `eval` parses it.
                self.spend(len(reading) + len(args))
                self.variables.note_assignments([reading])
                yield from self.command(Command([*reading.split(), *args], command.stdin))
                yield from self.script(f"{reading} {shlex.join(args)}")

    def evaluate(self, script: str, runs: bool) -> Found:
        """Any part that is computed may hold a command of its own."""
        if runs:
            parts = re.finditer(f"{EXPANSION.pattern}|{COMPUTED}", script)
            self.computed += [Command([part[0]], []) for part in parts]
        yield from self.script(script)

    def shell(self, args: list[str], stdin: list[str], runs: bool) -> Found:
        only_checks = args[:1] == ["-n"] and not any(word.startswith("+") for word in args)
        args = [re.sub(r"^\+", "-", word) for word in args]
        flags, operands = read_options(args, ("-o", "-O", "--rcfile", "--init-file"))
        if "-c" in flags:
            yield from self.script("".join(operands[:1]))
            return
        if {"--version", "--help"}.intersection(flags) or only_checks:
            return
        for text in stdin:
            yield from self.script(text)
        file = operands[0] if operands and "-s" not in flags else "-"
        yield from self.file(file)
        if file == "-" or file.startswith(("/dev/", "/proc/")):
            if not stdin:
                yield Hidden() if runs else Unseen()
        elif self.variables.is_output(file):
            self.computed.append(Command([file], []))
        elif COMPUTED in program(file):
            yield Unseen()
            for word in self.variables.readings(file) or [written(file)]:
                if word.startswith("-"):  # an option after all
                    yield from self.shell([*word.split(), *operands[1:]], stdin, runs)

    def scripts_among(self, name: str, args: list[str], stdin: list[str], runs: bool) -> Found:
        """For programs that take a whole command in one argument, as `ssh host 'git push'` does."""
        if name == "env" and not any(re.match(r"-[iv]*S|--s", word) for word in args):
            return
        for index, word in enumerate(args):
            before = args[index - 1] if index else name
            introduced = re.fullmatch(r"-[a-z]*[cSx]|--exec|trap|watch", before)
            if mentions_git(word) or (runs and (introduced or re.search(r"\s", word))):
                script = re.sub(r"^(--[\w-]+=|-[iv]*[Sx])", "", word)
                yield from self.script(f"{script} {shlex.join(self.rest(args, index))}")
        for text in stdin if name in ("ssh", "su") else ():
            yield from self.script(text)


def program(word: str) -> str:
    return word.rpartition("/")[2].lower().removesuffix(".exe")


def join(directory: Path, path: str | Path) -> Path:
    try:
        return directory / Path(path).expanduser()
    except (RuntimeError, ValueError):  # ~name, with no such user
        return directory / path


def mentions_git(text: str) -> bool:
    return re.search(r"git(\.exe)?\s", text) is not None


def program_positions(words: list[str]) -> Iterator[int]:
    """Which words name a program: the first, and the one that each wrapper runs."""
    letters: str | None = ""  # None once the words are a program's arguments
    numbered = enumerate(words)
    for index, word in numbered:
        if letters is None:
            letters = "" if word in ("-exec", "-execdir", "-ok") else None
        elif word.startswith("-"):
            if word in LONG_VALUES or (len(word) == 2 and word[1] in letters):
                next(numbered, None)
        elif not (ASSIGNMENT.fullmatch(word) or re.fullmatch(r"\d[\d.]*[smhd]?|[!{]", word)):
            yield index
            letters = WRAPPERS.get(program(word))


def with_input(args: list[str]) -> list[str]:
    """The arguments of xargs, with a mark wherever it puts its input."""
    if len(list(program_positions(["xargs", *args]))) == 1:
        return args  # it only prints
    option = re.search(r"(?:^| )-I ?(\S+)", " ".join(args))
    place = option[1] if option else "{}"
    return [*(w if w[:2] == "-I" else w.replace(place, UNKNOWN) for w in args), UNKNOWN]


def written(word: str) -> str:
    """The letters of a word that are not computed."""
    return re.sub(r"[^a-z-]", "", EXPANSION.sub("", word))


def may_spell(word: str, name: str) -> bool:
    letters = iter(name)
    return word == name or (COMPUTED in word and all(each in letters for each in written(word)))


def may_run_git(word: str) -> bool:
    """For a program whose name is partly unknown."""
    name = program(word)
    scripts = re.fullmatch(r"((\.|\w[\w.-]*)/)+[^/]*|.*\.(sh|py)", word)
    if scripts and not EXPANSION.search(name):  # a glob such as tests/*
        return False
    return any(each.startswith(name.partition(COMPUTED)[0]) for each in RUN_OTHERS)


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
