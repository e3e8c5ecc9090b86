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
def is_query(sql: str) -> bool:
    return sql.lstrip().startswith("SELECT")


@cached
def returns(sql: str) -> bool:
    return bool(re.search(r"\bRETURNING\b", sql, re.I))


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
def over_arrays(sql: str, types: tuple[str, ...]) -> str:
    """A query or UPDATE that does at once what `sql` would for each set of its parameters.

    It takes an array for each of those, which have these `types`. A query's rows end with the
    position of their set, from 1.
    """
    columns = [f"unnest(CAST(?{n} AS {kind}[])) AS p{n}" for n, kind in enumerate(types, 1)]
    asker = f"generate_series(1, cardinality(CAST(?1 AS {types[0]}[]))) AS asker"
    given = f"(SELECT {', '.join(columns)}, {asker}) AS given"  # FROM unnest() would copy each
    sql = re.sub(r"\?(?=\d)", "given.p", sql.strip())
    if sql.startswith("UPDATE"):
        return sql.replace(" WHERE ", f" FROM {given} WHERE ", 1)
    # With the OFFSET, the query keeps the plan that it has alone.
    query = f"SELECT * FROM ({sql}) AS query OFFSET 0"
    return f"SELECT found.*, given.asker FROM {given}, LATERAL ({query}) AS found"


@cached
def over_rows(sql: str) -> str:
    """An INSERT of one whole row, made to take an array of them. That is cheaper to encode."""
    return re.sub(r"(\w+) VALUES \([?\d, ]+\)", r"\1 SELECT * FROM unnest(CAST(?1 AS \1[]))", sql)
