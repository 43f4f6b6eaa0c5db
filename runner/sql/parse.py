"""Parses a compiled test, and finds the project's tables in it."""

from __future__ import annotations

import logging
import re
from functools import cache, lru_cache

import sqlglot
from sqlglot import exp

from runner.model.connection import Query
from runner.model.project import Table

# sqlglot warns of every statement that it can't read, and we say so ourselves where it matters.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())
# Longer SQL is not read at all.
MOST_CHARACTERS = 500_000
_MOST_NESTED_TYPES = 8
_BRACKETS = re.compile(r"'[^']*'|--.*|\w+(\s*[(\[])?|[()\[\]]")
_DIALECTS = {"sqlserver": "tsql", "synapse": "tsql", "glue": "spark", "alloydb": "postgres", "athena": "trino"}


@cache
def dialect_of(adapter: str) -> str:
    """sqlglot's name for a dbt adapter's SQL. Empty, which is sqlglot's general one, for an adapter it lacks."""
    name = _DIALECTS.get(adapter, adapter)
    return name if name in {dialect.value for dialect in sqlglot.Dialects} else ""


def parse(query: Query) -> exp.Query | None:
    """A tree that the caller may change. None if the SQL is not one select that sqlglot can read in good time."""
    tree = _parsed(query.sql, dialect_of(query.adapter))
    return tree.copy() if tree else None


def table_at(node: exp.Table, query: Query) -> tuple[str, Table] | None:
    """The relation's name and the project's table that this node names. None for a CTE or a table outside dbt."""
    dialect, parts = dialect_of(query.adapter), tuple(part.name.lower() for part in node.parts)
    return next(((name, table) for name, table in query.tables.items() if _parts(name, dialect) == parts), None)


@lru_cache(maxsize=32)  # several readers ask about the same test in turn
def _parsed(sql: str, dialect: str) -> exp.Query | None:
    if len(sql) > MOST_CHARACTERS or _is_nested_too_deeply(sql):
        return None
    try:
        statements = [statement for statement in sqlglot.parse(sql, dialect) if statement]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    return statements[0] if len(statements) == 1 and isinstance(statements[0], exp.Query) else None


def _is_nested_too_deeply(sql: str) -> bool:
    """sqlglot tries `date(…)` as a type and then as a function, so each one inside another doubles its time."""
    depths = [0]
    for bracket in _BRACKETS.finditer(sql):
        if bracket[0] in ")]":
            del depths[max(1, len(depths) - 1) :]
        elif bracket[0][-1] in "([" and not bracket[0].startswith(("'", "--")):
            depths.append(depths[-1] + (bracket[0][:-1].strip().upper() in exp.DataType.Type.__members__))
            if depths[-1] > _MOST_NESTED_TYPES:
                return True
    return False


@lru_cache(maxsize=4096)
def _parts(relation: str, dialect: str) -> tuple[str, ...]:
    try:
        return tuple(part.name.lower() for part in exp.to_table(relation, dialect=dialect).parts)
    except sqlglot.errors.SqlglotError:
        return ()
