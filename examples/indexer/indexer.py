"""A code search that every conversation shares. Run it with `pillion serve indexer.py`,
or load code_search.py in a conversation, which starts it when it is needed.

Indexing is a background job with progress, and reads only the files that have changed. Searches
run beside it and beside each other, each on its own connection to one SQLite file.
"""

import contextlib
import sqlite3
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pillion import Context, Extension, Failure

ext = Extension("indexer", description="Searches git repositories.")

MAX_FILE_BYTES = 1024 * 1024
LINES_PER_CHUNK = 30
FILES_PER_COMMIT = 200

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS files (
    id INTEGER PRIMARY KEY, root TEXT, path TEXT, stamp TEXT, UNIQUE (root, path)
);
-- A chunk's rowid is its file's id in the high bits and its first line in the low 24.
CREATE VIRTUAL TABLE IF NOT EXISTS chunks USING fts5(text, tokenize = trigram);
"""

writing = threading.Lock()


@dataclass
class Indexed:
    repository: str
    files: int
    changed: int
    removed: int


@dataclass
class Hit:
    path: str
    line: int
    text: str


finished = ext.event("index.finished", Indexed, description="A repository's index is up to date.")


@ext.lifespan
def database() -> Iterator[Path]:
    path = Path.home() / ".cache" / "pillion-indexer" / "index-v1.db"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(SCHEMA)
        yield path


@ext.tool(effect="local-write", idempotency="safe", background=True, concurrent=True)
def index(ctx: Context, repository: str = ".") -> Indexed:
    """Bring a git repository's search index up to date.

    Args:
        repository: A directory in it. By default, your project.
    """
    root = find_root(repository, ctx)
    listed = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    paths = sorted(set(listed.split("\0")) - {""})
    with writing, contextlib.closing(sqlite3.connect(ctx.resource)) as db:
        known = dict(db.execute("SELECT path, stamp FROM files WHERE root = ?", [str(root)]))
        present, changed = set(), 0
        for done, path in enumerate(paths):
            if ctx.cancelled:
                db.commit()  # the next run goes on from here
                raise Failure("stopped", "Indexing was stopped.")
            ctx.progress(100 * done // len(paths), 100, "indexing")
            if stamp := stamp_of(root / path):
                present.add(path)
                if stamp != known.get(path):
                    forget(db, root, path)
                    add(db, root, path, stamp)
                    if (changed := changed + 1) % FILES_PER_COMMIT == 0:
                        db.commit()  # searches see what has been read so far
        for path in known.keys() - present:
            forget(db, root, path)
        db.commit()
    summary = Indexed(str(root), len(present), changed, len(known.keys() - present))
    finished.emit(summary)
    return summary


@ext.tool(effect="read", concurrent=True)
def search(
    query: str, ctx: Context, repository: str = ".", limit: Annotated[int, Field(ge=1, le=50)] = 10
) -> list[Hit]:
    """Find the places in a repository where all of some words occur together, best first.

    Args:
        query: Words or parts of identifiers, of three characters or more, in any letter case.
        repository: A directory in it. By default, your project.
    """
    root = find_root(repository, ctx)
    words = [word for word in query.lower().replace("\0", " ").split() if len(word) >= 3]
    if not words:
        raise Failure("short-query", "No word has three characters.", recovery="Use longer ones.")
    match = " ".join('"' + word.replace('"', '""') + '"' for word in words)
    with contextlib.closing(sqlite3.connect(ctx.resource)) as db:
        if not db.execute("SELECT 1 FROM files WHERE root = ?", [str(root)]).fetchone():
            raise Failure("not-indexed", f"{root} has no index.", recovery="Call index first.")
        found = db.execute(
            """SELECT path, chunks.rowid & 0xffffff, text
            FROM chunks JOIN files ON files.id = chunks.rowid >> 24
            WHERE chunks MATCH ? AND root = ? ORDER BY rank LIMIT ?""",
            [match, str(root), limit],
        )
        return [best_line(path, first, text, words) for path, first, text in found]


def best_line(path: str, first: int, chunk: str, words: list[str]) -> Hit:
    lines = enumerate(chunk.split("\n"), first)
    number, text = max(lines, key=lambda line: sum(word in line[1].lower() for word in words))
    return Hit(path, number, text.strip()[:200])


def add(db: sqlite3.Connection, root: Path, path: str, stamp: str) -> None:
    file = db.execute("INSERT INTO files VALUES (NULL, ?, ?, ?)", [str(root), path, stamp])
    try:
        data = (root / path).read_bytes()
    except OSError:
        return
    if b"\0" not in data:
        lines = data.decode("utf-8-sig", "replace").split("\n")
        chunks = [
            (file.lastrowid << 24 | start + 1, "\n".join(lines[start : start + LINES_PER_CHUNK]))
            for start in range(0, len(lines), LINES_PER_CHUNK)
        ]
        db.executemany("INSERT INTO chunks (rowid, text) VALUES (?, ?)", chunks)


def forget(db: sqlite3.Connection, root: Path, path: str) -> None:
    query = "DELETE FROM files WHERE root = ? AND path = ? RETURNING id"
    for [id] in db.execute(query, [str(root), path]).fetchall():
        db.execute("DELETE FROM chunks WHERE rowid >= ? AND rowid < ?", [id << 24, id + 1 << 24])


def stamp_of(file: Path) -> str | None:
    """What changes when the file does. None for one to leave out, such as a link to elsewhere."""
    with contextlib.suppress(OSError):
        about = file.lstat()
        if file.is_file() and not file.is_symlink() and about.st_size <= MAX_FILE_BYTES:
            return f"{about.st_mtime_ns} {about.st_ctime_ns} {about.st_size}"
    return None


def find_root(directory: str, ctx: Context) -> Path:
    """The daemon has a directory of its own, so a relative path starts from the caller's."""
    start = (ctx.caller.project_root or ctx.cwd) / Path(directory).expanduser()
    return Path(git(start, "rev-parse", "--show-toplevel").removesuffix("\n"))


def git(directory: Path, *arguments: str) -> str:
    # A repository's own settings could otherwise name a program for git to run.
    command = ["git", "-c", "core.fsmonitor=false", "-C", str(directory), *arguments]
    ran = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    if ran.returncode:
        raise Failure("not-a-repository", f"{directory} is not in a git repository.")
    return ran.stdout.decode(errors="replace")
