"""The Hub's SQL, as PostgreSQL is given it."""

from __future__ import annotations

import functools
import re

cached = functools.lru_cache(1024)

_PARAMETER = re.compile(r"(?<=\?)\d+")


@cached
def native(sql: str) -> str:
    if re.search(r"\b(CREATE|ALTER) TABLE\b", sql):  # text sorts by its bytes, as in SQLite
        return re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', sql).replace("WITHOUT ROWID", "")
    return re.sub(r"\?(?=\d)", "$", sql)


@cached
def returns(sql: str) -> bool:
    return bool(re.search(r"\bRETURNING\b", sql, re.I))


@cached
def sole_table(sql: str) -> str | None:
    """The table that a statement changes, if it looks at no other."""
    found = re.match(r"(?:INSERT INTO|UPDATE|DELETE FROM) (\w+) (.*)", sql, re.S)
    if found and not re.search(r"\b(SELECT|FROM|USING)\b", found[2], re.I):
        return found[1].lower()
    return None


@cached
def joined(statements: tuple[str, ...]) -> str:
    """Changes to different tables as one statement, which takes all their parameters in order."""
    parts, taken = [], 0
    for sql in statements:
        parts.append(_shifted(sql, taken))
        taken += max(map(int, _PARAMETER.findall(sql)), default=0)
    steps = ", ".join(f"step{number} AS ({part})" for number, part in enumerate(parts[:-1]))
    return f"WITH {steps} {parts[-1]}" if steps else parts[-1]


def _shifted(sql: str, by: int) -> str:
    return _PARAMETER.sub(lambda number: str(int(number[0]) + by), sql)


@cached
def numbered(sql: str, parameters: int) -> str:
    """The statement with a last column, from one more parameter, that says whose row it is."""
    sql, number = native(sql), f"${parameters + 1}::int AS asker"
    return f"{sql}, {number}" if returns(sql) else f"SELECT *, {number} FROM ({sql}) AS query"
