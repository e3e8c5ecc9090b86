"""The simple commands in a shell script, as the words that their programs would get.

tree-sitter finds the commands, however deeply nested. Their words are split here, because the
grammar and bash disagree about backslashes and about words that follow a redirection.
"""

import codecs
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

COMPUTED = "\ue000"
"""Stands for text that only the running shell knows: a variable, a substitution or a glob."""
EXPANSION = re.compile(f"{COMPUTED}((?:[0-9a-f]{{2}})*)\ue001")
"""The same mark with its source, in hex so that no later reading splits it."""
UNKNOWN = f"{COMPUTED}\ue001"
QUOTED = f"{COMPUTED}22"
"""How the mark starts within double quotes, where the shell does not split its value."""
MAX_SOURCE = 200
INLINE = "999<"
"""Comes before a here-document that was made one word. The grammar trips over `<<<` as well."""

BASH = Language(tree_sitter_bash.language())
COMMANDS = {"command", "declaration_command", "unset_command", "variable_assignment"}
CHAINS = {"list", "pipeline", "negated_command"}
EXPANSIONS = {
    "arithmetic_expansion",
    "array",
    "command_substitution",
    "expansion",
    "process_substitution",
    "simple_expansion",
}
DOCUMENT = re.compile(
    r"""(?ms)(?<!<)<<-? ?(['"]?)(\w+)\1(?=[ \t\n;&|)<>])((?:\\\n|[^\n])*+)\n(.*?)^\t*\2$"""
)
CLOSED_QUOTES = r"""(?s)(?:[^'"`\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")*+"""
TOKEN = re.compile(
    r"""(?P<space>[ \t]+) | (?P<newline>\n)
      | (?P<redirect>\d{0,3}(?:<<<|[<>]&-|[<>]+[&|]?) | &>>?)
      | \$'(?P<ansi>(?:\\.|[^'\\])*)' | '(?P<single>[^']*)' | \$?"(?P<double>(?:\\.|[^"\\])*)"
      | \\(?P<escaped>.)
      | (?P<pattern>[*?$`] | \[(?=[^\s\[]*\]) | \{(?=[^ \t\n{}]*(?:,|\.\.|\{)))
      | (?P<plain>[A-Za-z_/.-]+ | .)""",
    re.VERBOSE | re.DOTALL,
)


class Unreadable(Exception):
    """What the script would run cannot be told from its text."""


@dataclass
class Command:
    words: list[str]
    stdin: list[str]
    """Its here-documents and here-strings."""
    outputs: list[str] = field(default_factory=list)
    """The files that it is redirected to."""


def commands(script: str) -> Iterator[Command]:
    script = script.replace(QUOTED, COMPUTED)  # those quotes were an outer shell's
    # A lone $ is only text, but the grammar would join it to the next word.
    source = re.sub(r"\$(?=\s)", "_", script).encode(errors="replace")
    root = Parser(BASH).parse(source).root_node
    if root.has_error:
        source, root = _with_documents_inline(source.decode())
    stack: list[tuple[Node, list[Node]]] = [(root, [])]
    while stack:
        node, redirects = stack.pop()
        if node.type == "comment" and not _starts_a_word(source, node.start_byte):
            raise Unreadable  # to bash, this is no comment
        if node.type == "command_substitution" and source[node.start_byte] == ord("`"):
            yield from commands(re.sub(r"\\([`\\$])", r"\1", _text(node)[1:-1]))
            continue
        if node.type in ("heredoc_body", "expansion", "word", "regex") and (rest := _missed(node)):
            yield from commands(rest)
        if node.type == "for_statement":
            yield from _loop_values(node)
        if node.type in COMMANDS or (redirects and node.type not in CHAINS):
            yield from _split([node, *redirects] if node.type in COMMANDS else redirects)
        children = node.named_children
        # The grammar hangs the last command's redirections on the whole chain.
        heir = children[-1] if node.type in CHAINS else None
        if node.type == "redirected_statement":
            heir = children[0]
            redirects = [*(c for c in children if c.type.endswith("_redirect")), *redirects]
        stack += [(child, redirects if child == heir else []) for child in reversed(children)]


def _with_documents_inline(script: str) -> tuple[bytes, Node]:
    """The grammar refuses much that may follow `<<EOF`, such as `2>&1 | tail`."""
    source, places, done = b"", [], 0
    for found in DOCUMENT.finditer(script):
        quote, _, rest, body = found.groups()
        runs_commands = not quote and re.search(r"\$[({]|[`\\]", body)
        if runs_commands or not re.fullmatch(CLOSED_QUOTES, rest):
            continue
        source += script[done : found.start()].encode() + b" "
        places.append(len(source))
        text = shlex.quote(body) if quote else '"' + body.replace('"', r"\"") + '"'
        source, done = source + f"{INLINE} {text}{rest}".encode(), found.end()
    source += script[done:].encode()
    root = Parser(BASH).parse(source).root_node
    marks = (root.descendant_for_byte_range(place, place + 3) for place in places)
    if root.has_error or not all(mark and mark.type == "file_descriptor" for mark in marks):
        raise Unreadable
    return source, root


def source_of(expansion: re.Match[str]) -> str:
    source = bytes.fromhex(expansion[1]).decode(errors="replace")
    return source.removeprefix('"').replace("\\\n", "")


def _missed(node: Node) -> str:
    """A script with the substitutions that the grammar took for text, if there are any."""
    if node.type == "heredoc_body" and _is_quoted(node):
        return ""
    text = re.sub(r'\\\n|"', "", _masked_children(node)).removeprefix("${")
    # In a double-quoted string, it finds them all.
    return f': "{text} "' if re.search(r"`|\$\(", re.sub(r"\\.", "", text)) else ""


def _starts_a_word(source: bytes, at: int) -> bool:
    return at == 0 or (source[at - 1] in b" \t\n;&|(" and source[at - 2 : at - 1] != b"\\")


def _split(nodes: list[Node]) -> Iterator[Command]:
    parts = [part for node in nodes for part in (node, *node.children)]
    command = Command([], [_document(part) for part in parts if part.type == "heredoc_body"])
    word: list[str] | None = None
    redirect = ""
    for token in TOKEN.finditer(" ".join(map(_masked, nodes)) + "\n"):
        if token.lastgroup not in ("space", "newline", "redirect"):
            if token[0] != "\\\n":
                word = word or []
                word.append(_unquote(token))
            continue
        if word is not None:
            if redirect in ("", "<<<", INLINE):
                (command.stdin if redirect else command.words).append("".join(word))
            elif ">" in redirect:
                command.outputs.append("".join(word))
            word, redirect = None, ""
        if token["redirect"] and not token[0].endswith("-"):
            redirect = token[0].lstrip("0")
        elif token["newline"]:
            yield command
            command = Command([], command.stdin)


def _loop_values(loop: Node) -> Iterator[Command]:
    """`for x in a b` as the assignments that it makes."""
    name = "".join(map(_text, loop.children_by_field_name("variable")))
    for command in _split(loop.children_by_field_name("value")):
        yield Command([f"{name}={word}" for word in command.words or [UNKNOWN]], [])


def _unquote(token: re.Match[str]) -> str:
    kind = token.lastgroup or ""
    text = token[kind]
    match kind:
        case "pattern":
            return COMPUTED
        case "double":
            return re.sub(r'\\\n|\\([$`"\\])', r"\1", text).replace(COMPUTED, QUOTED)
        case "ansi" if re.fullmatch(r"(?:[^\\]|\\[nt'\"\\]|\\x[2-7][0-9a-fA-F])*", text):
            return codecs.decode(text.encode("ascii", "backslashreplace"), "unicode_escape")
        case "ansi":
            return UNKNOWN
    return text


def _masked(node: Node) -> str:
    """The node's source, with a mark in place of each expansion."""
    if node.type == "subshell":  # after `time`. Its commands are found like any others.
        return ":"
    if node.type in EXPANSIONS:
        short = node.end_byte - node.start_byte <= MAX_SOURCE
        return f"{COMPUTED}{_text(node).strip().encode().hex()}\ue001" if short else UNKNOWN
    if node.type == "heredoc_redirect":
        kept = [*node.children_by_field_name("argument"), *node.children_by_field_name("redirect")]
        return " ".join(map(_masked, kept))
    return _masked_children(node)


def _masked_children(node: Node) -> str:
    source, at, parts = node.text or b"", 0, []
    for child in node.children:
        parts += [source[at : child.start_byte - node.start_byte].decode(), _masked(child)]
        at = child.end_byte - node.start_byte
    return "".join(parts) + source[at:].decode()


def _document(body: Node) -> str:
    """A here-document as its reader gets it. Variables stay, and count as computed if it is run."""
    text = _text(body)
    return text if _is_quoted(body) else re.sub(r"\\\n|\\([$`\\])", r"\1", text)


def _is_quoted(body: Node) -> bool:
    siblings = body.parent.children if body.parent else []
    return any(re.search(r"['\"\\]", _text(n)) for n in siblings if n.type == "heredoc_start")


def _text(node: Node) -> str:
    return (node.text or b"").decode()
