"""What an expansion may come to, where that can be told without running anything."""

import os
import re
from collections import defaultdict

from shell_commands import COMPUTED, EXPANSION, UNKNOWN, source_of

ASSIGNMENT = re.compile(rf"(\w+)(\+?=|{COMPUTED}.*\]\+?=)(.*)", re.DOTALL)

VARIABLE = re.compile(r"\$([A-Za-z]\w*)|\$\{([A-Za-z]\w*)(?::?-([\w./ -]*))?\}")
LOOK_UP = r"(?:which|command -v|type -[pP]) ([\w.-]+)(?: 2>/dev/null)?"
# These print a script that sets up the environment, for `eval`.
SET_UP = re.compile(
    r"[$<]\((?:[\w./-]*/)?(?:ssh-agent|(?:py|rb|nod|dir|j|go)env|conda|(?:micro)?mamba|brew|fnm"
    r"|mise|opam|minikube|kubectl|poetry|pixi)(?: [\w.=/-]+)*\)"
)
# These print the name of a branch or a commit.
REVISION = re.compile(
    r"(?:\$\(|`)git (?:branch --show-current|describe(?: --[\w=]+)*|merge-base(?: [\w./@{}~^-]+)+"
    r"|(?:rev-parse|symbolic-ref)(?: --abbrev-ref| --short| --verify| -q)* \w[\w./@{}~^-]*)[)`]"
)
READERS = {"read", "readarray", "mapfile", "getopts"}
DECLARERS = {"declare", "export", "local", "readonly", "typeset"}
SET_BY_THE_SHELL = re.compile(r"IFS|REPLY|MAPFILE|OPTARG|(OLD)?PWD|FUNCNAME|DIRSTACK|BASH_\w+")


class Variables:
    """All that a line gives each variable, in any order, since a loop can run either first."""

    def __init__(self, line: str) -> None:
        self.values: dict[str, set[str]] = defaultdict(set)
        self.unknown = set(re.findall(r"\$\{(\w+):?=", line))
        self.all_unknown = bool(re.search(r"\bIFS=(?!\S* +read\b)|\$\{!\w+:?=", line))

    def note_assignments(self, words: list[str]) -> None:
        for found in filter(None, map(ASSIGNMENT.fullmatch, words)):
            self.values[found[1]].add(found[3] if found[2] == "=" else UNKNOWN)

    def note_program(self, name: str, args: list[str]) -> None:
        """Some of the shell's own commands set variables that are not written as `name=`."""
        names = [word.partition("=")[0] for word in args]
        if name in READERS or (name == "printf" and "".join(args).startswith("-v")):
            self.unknown.update(names, (word[2:] for word in names if word.startswith("-")))
        elif name not in DECLARERS:
            return
        aliased = name in DECLARERS and any(re.match(r"-\w*[nl]", word) for word in args)
        self.all_unknown |= aliased or any(COMPUTED in each for each in names)

    @staticmethod
    def is_output(word: str) -> bool:
        """Whether the word may be `<(command)`."""
        found = EXPANSION.fullmatch(word)
        return found is not None and source_of(found)[:2] in ("<(", "")

    def readings(self, word: str, start: int = 0) -> list[str] | None:
        """The word with each value of its first expansion from `start`, if those are known."""
        found = EXPANSION.match(word, word.index(COMPUTED, start))
        if not found or (values := self._values(source_of(found))) is None:
            return None
        return [word[: found.start()] + value + word[found.end() :] for value in sorted(values)]

    def may_be_option(self, word: str, depth: int = 0) -> bool:
        """Whether a computed word may give an option or a `+refspec`, and not only names."""
        if COMPUTED not in word:
            return any(part.startswith(("-", "+", ":")) for part in word.split())
        if re.match(r"--[\w-]+=", word):
            word = word.lstrip("-")
        readings = self.readings(word) if depth < 4 else None
        if readings and "" not in readings:  # an earlier line may have set what seems unset
            return any(self.may_be_option(each, depth + 1) for each in readings)
        if COMPUTED in (text := EXPANSION.sub(" ", word)):  # a pattern
            return not re.fullmatch(rf"[\w/{COMPUTED}]+\.\w+", word)  # such as *.py
        # Any expansion may be a space, or may print what its source spells.
        text += " ".join(map(source_of, EXPANSION.finditer(word)))
        return not word[0].isalnum() or bool(re.search(r"\s(-\w*f|--[fmh]|\+\w)", text))

    def _values(self, source: str) -> set[str] | None:
        if re.fullmatch(rf"(?:\$\(|`){LOOK_UP}(?: \|\| {LOOK_UP})*[)`]", source):
            return set(re.findall(LOOK_UP, source))
        if REVISION.fullmatch(source):
            return {"HEAD"}
        if SET_UP.fullmatch(source):
            return {":"}
        if source.startswith("$((") and re.fullmatch(r"[\w +*/%$-]*", source[3:-2]):
            return {"0"}
        if not (found := VARIABLE.fullmatch(source)):
            return None
        name, default = found[1] or found[2], found[3]
        if self.all_unknown or name in self.unknown or SET_BY_THE_SHELL.fullmatch(name):
            return None
        values = self.values[name] | {value for value in (os.environ.get(name), default) if value}
        return values or {""}
