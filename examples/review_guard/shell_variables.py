"""What an expansion may come to, where that can be told without running anything."""

import os
import re
from collections import defaultdict

from shell_commands import COMPUTED, EXPANSION, QUOTED, UNKNOWN, source_of

ASSIGNMENT = re.compile(rf"(\w+)(\+?=|{COMPUTED}.*\]\+?=)(.*)", re.DOTALL)

VARIABLE = re.compile(r"\$([A-Za-z]\w*)|\$\{([A-Za-z]\w*)(?::?-([\w./ -]*))?\}")
LOOK_UP = r"(?:which|command -v|type -[pP]) ([\w.-]+)(?: 2>/dev/null)?"
# These print a script that sets up the environment, for `eval`.
SET_UP = re.compile(
    r"[$<]\((?:[\w./-]*/)?(?:ssh-agent|(?:py|rb|nod|dir|j|go)env|conda|(?:micro)?mamba|brew|fnm"
    r"|mise|opam|minikube|kubectl|poetry|pixi)(?: [\w.=/-]+)*\)"
)
# These print the name of a branch or a commit, or nothing.
REVISION = re.compile(
    r"(?:\$\(|`)git (?:branch --show-current|describe(?: --[\w=]+)*|merge-base(?: [\w./@{}~^-]+)+"
    r"|(?:rev-parse|symbolic-ref)(?: --abbrev-ref| --short| --verify| -q)* \w[\w./@{}~^-]*)[)`]"
)
MAX_READINGS = 200
ANY = "+\ue002"
"""Stands for a word that nobody knows. It starts as the worst of them would."""
READERS = {"read", "readarray", "mapfile", "getopts"}
DECLARERS = {"declare", "export", "local", "readonly", "typeset"}
SET_BY_THE_SHELL = re.compile(r"IFS|REPLY|MAPFILE|OPTARG|(OLD)?PWD|FUNCNAME|DIRSTACK|BASH_\w+")


class Variables:
    """All that a line gives each variable, in any order, since a loop can run either first."""

    def __init__(self, line: str) -> None:
        self.values: dict[str, set[str]] = defaultdict(set)
        self.unknown = set(re.findall(r"\$\{(\w+):?=", line))
        self.all_unknown = bool(re.search(r"\bIFS=(?!\S* +read\b)|\$\{!\w+:?=", line))
        self.sourced = False

    def note_assignments(self, words: list[str]) -> None:
        for found in filter(None, map(ASSIGNMENT.fullmatch, words)):
            self.values[found[1]].add(found[3] if found[2] == "=" else UNKNOWN)

    def note_program(self, name: str, args: list[str]) -> None:
        """Some of the shell's own commands set variables that are not written as `name=`."""
        self.sourced |= name in ("source", ".")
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

    def may_be_option(self, word: str) -> bool:
        """Whether a computed word may give an option, a `+refspec` or a `:refspec`."""
        texts = self.texts(word.lstrip("-") if re.match(r"--[\w-]+=", word) else word)
        return any(re.search(r"(?:^|\s)[-+:]", text) or _may_match_option(text) for text in texts)

    def texts(self, word: str) -> list[str]:
        """All that a word may come to, before the shell splits it and matches its globs."""
        pending, texts = [word], []
        for _ in range(MAX_READINGS):
            word = pending.pop()
            if found := EXPANSION.search(word):
                pending += (word.replace(found[0], each, 1) for each in self._worst(found))
            else:
                texts.append(word)
            if not pending:
                return texts
        return [f" {ANY}"]

    def _worst(self, expansion: re.Match[str]) -> set[str]:
        """Its values. `ANY` has a space before it where it may be several words."""
        quoted, source = expansion[0].startswith(QUOTED), source_of(expansion)
        values, variable = self._values(source), VARIABLE.fullmatch(source)
        if values is None:
            return {ANY if quoted and not re.match(r"\$\{?(\w+\[)?@", source) else f" {ANY}"}
        if variable and (self.sourced or values == {""}):  # set where we cannot see
            values = values | {ANY}
        return values if quoted else {value.replace(QUOTED, COMPUTED) for value in values}

    def _values(self, source: str) -> set[str] | None:
        if re.fullmatch(rf"(?:\$\(|`){LOOK_UP}(?: \|\| {LOOK_UP})*[)`]", source):
            return set(re.findall(LOOK_UP, source))
        if REVISION.fullmatch(source):
            return {"HEAD", ""}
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


def _may_match_option(word: str) -> bool:
    """Whether a glob or braces may give one. `*.py` cannot."""
    plain = re.sub(rf"[*?\[{COMPUTED}]", "*", word)
    return "*" in plain and not re.fullmatch(r"[\w/*]+\.\w+|https?://\S+", plain)
