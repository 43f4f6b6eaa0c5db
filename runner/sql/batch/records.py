"""Writes the selects that fetch a table's failing records for many tests at once, and that narrow a test to changes.

select *, case when (a is null) then 1 end as rdt_0_, case when (b < 0) then 1 end as rdt_1_
from t where (changed_at >= '2026-01-31 09:00:00' or changed_at is null) and ((a is null) or (b < 0))
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlglot import Dialect, exp

from runner.model.connection import Query
from runner.model.rows import ValueKind
from runner.sql.batch.plan import read_test
from runner.sql.batch.row_filter import COUNT, Duplicates, RowFilter, columns_in, orphans, row_filter
from runner.sql.parse import dialect_of
from runner.sql.row_filters import exact_literals, literal
from runner.sql.table_selects import column_named

_ADDED = re.compile(r"rdt_(\d+_)+")
TIME_KINDS = (ValueKind.DATE, ValueKind.TIMESTAMP, ValueKind.INSTANT)
# A 4-byte float prints 123456792 as 123456790.
_FLOAT_TYPE = re.compile(r"float|double|real", re.IGNORECASE)
_TEXT_TYPE = re.compile(r"char|text|string")


@dataclass(frozen=True)
class Rule:
    """A test whose rows follow from some records of one table."""

    name: str
    # As dbt would run it and, if that differs, as it would store its rows.
    sql: tuple[str, ...]
    shape: RowFilter | Duplicates


def rule_of(name: str, sql: str, rows_sql: str, adapter: str) -> Rule | None:
    """None unless both forms of the test have the same number of rows, for the same reason."""
    texts, dialect, shapes = tuple(dict.fromkeys((sql, rows_sql))), dialect_of(adapter), []
    for span in (read_test(text, dialect) for text in texts):
        shapes.append(None if isinstance(span, str) else row_filter(span, dialect) or orphans(span, dialect))
    first, last = shapes[0], shapes[-1]
    if len(texts) == 1 and last:
        return Rule(name, texts, last)
    if isinstance(first, RowFilter) and isinstance(last, RowFilter) and first == last and not last.is_grouped:
        return Rule(name, texts, last)
    return None


def column_sql(name: str, query: Query) -> str:
    """A column of the table. Only a name in quotes keeps its capitals."""
    bare = name.strip('"`')
    column = column_named(name.lower(), query) if bare == name else exp.column(bare, quoted=True)
    return column.sql(dialect_of(query.adapter))


def is_added(column: str) -> bool:
    """Whether a column of `records_sql` is ours, and not the table's."""
    return _ADDED.fullmatch(column) is not None


def flag_name(at: int) -> str:
    """The column that is null unless a record fails the rule at this position."""
    return f"rdt_{at}_"


def output_name(at: int, number: int) -> str:
    """The column that holds what the rule at this position selects."""
    return f"rdt_{at}_{number}_"


def records_sql(rules: Sequence[Rule], columns: Mapping[str, str] | None, among: str | None, adapter: str) -> str:
    """For row filters with one table and scope, or one search for orphans.

    Of the table's columns it selects `columns`, which are SQL by their names, and those that the rules read; with None,
    all. `among` is a condition on the table.
    """
    filters = [rule.shape for rule in rules if isinstance(rule.shape, RowFilter)]
    first, dialect = filters[0], dialect_of(adapter)
    texts = [*first.scope, *(each.condition for each in filters)]
    read = {name: sql for text in texts for name, sql in columns_in(text, dialect).items()}
    selected = ["*"] if columns is None else list({**columns, **read}.values())
    for at, each in enumerate(filters):
        selected.append(f"case when ({each.condition}) then 1 end as {flag_name(at)}")
        outputs = enumerate((each.outputs or {}).values())
        selected += [f"({sql}) as {output_name(at, number)}" for number, sql in outputs if sql != COUNT]
    conditions = [*first.scope, *filter(None, [among]), _any(each.condition for each in filters)]
    # The warehouse checks each test's own SQL without running it. One that selects a dropped column must still error.
    # They are CTEs, since a subquery would look for such a column in the scanned table too.
    checks = {f"rdt_check_{at}": sql for at, sql in enumerate(sql for rule in rules for sql in rule.sql)}
    ctes = ", ".join(f"{name} as (select 1 as n from (\n{sql}\n) t where 1 = 0)" for name, sql in checks.items())
    conditions += [f"not exists (select 1 from {name})" for name in checks]
    select = f"select {', '.join(selected)}\nfrom {first.table}\nwhere {_all(conditions)}"
    if first.parent is None:
        return f"with {ctes}\n{select}"
    joined = f"left join (\n{first.parent}\n) rdt_parent on rdt_child.{output_name(0, 0)} = rdt_parent.to_field"
    return f"with {ctes}\nselect rdt_child.* from (\n{select}\n) rdt_child {joined} where rdt_parent.to_field is null"


def duplicates_sql(sql: str, duplicates: Duplicates, among: str) -> str:
    """The test on the rows that share a first key with one that meets `among`. So each group is whole, or left out."""
    table, key = duplicates.table, duplicates.keys[0]
    rows = f"select * from {table} where ({key}) in (select {key} from {table} where {among})"
    # `in` finds no null, and an `or` would forgo any index.
    if not any(key in (tested, f"({tested})") for tested in _not_null(duplicates.scope)):
        rows += f" union all select * from {table} where ({key}) is null"
    return sql.replace(table, f"({rows}) rdt_changed")


def survey_sql(table: str, marker: str, latest: str, among: str | None, keys: Sequence[str], wanted: str | None) -> str:
    """The newest `marker` up to `latest`, with a row for each key of the rows that meet both `among` and `wanted`."""
    groups = [f"case when {wanted} then {key} end" for key in keys] if wanted else []
    columns = [f"{sql} as {flag_name(at)}" for at, sql in enumerate(groups)]
    where = f" where {among}" if among else f" where {marker} <= {latest}"
    newest = f"case when {marker} <= {latest} then {marker} end" if among else marker
    select = f"select {', '.join([*columns, f'max({newest}) as rdt_newest_'])} from {table}{where}"
    return f"{select} group by {', '.join(str(at + 1) for at in range(len(groups)))}" if groups else select


def moment_text(moment: datetime, kind: ValueKind) -> str:
    """It sorts no later than the canonical text of any value from that moment on."""
    return f"{moment:%Y-%m-%d}" if kind is ValueKind.DATE else f"{moment:%Y-%m-%dT%H:%M:%S}"


def moment_sql(moment: datetime, kind: ValueKind, adapter: str) -> str:
    """A literal, so that the warehouse can prune partitions by it."""
    written = literal(moment_text(moment, kind) + "Z" * (kind is ValueKind.INSTANT), kind)
    assert written is not None
    return written.sql(dialect_of(adapter))


def is_compared_by_text(kind: ValueKind, type_name: str) -> bool:
    """Whether equal values have one canonical text, collations aside. `1 day` and `24:00:00` are one interval."""
    if kind is ValueKind.TEXT:
        return _TEXT_TYPE.search(type_name) is not None
    return kind not in (ValueKind.JSON, ValueKind.TIMESTAMP_ARRAY)


def in_list(column: str, kind: ValueKind, type_name: str, values: Sequence[str | None], adapter: str) -> str | None:
    """True where the column has one of these values. None if one of them may not read back as itself."""
    texts = [value for value in values if value is not None]
    written = exact_literals(texts, kind)
    if written is None or not is_compared_by_text(kind, type_name) or _FLOAT_TYPE.search(type_name):
        return None
    generator = Dialect.get_or_raise(dialect_of(adapter)).generator()
    listed = [f"({column}) in ({', '.join(generator.sql(each) for each in written)})"] if texts else []
    return _any([*listed, *([f"({column}) is null"] if len(texts) < len(values) else [])])


def _not_null(conditions: Iterable[str]) -> list[str]:
    """The columns that these conditions say are not null."""
    return [found[1] for each in conditions if (found := re.fullmatch(r"(\S+) is not null", each))]


def _all(conditions: Iterable[str]) -> str:
    return " and ".join(f"({each})" for each in conditions)


def _any(conditions: Iterable[str]) -> str:
    return " or ".join(f"({each})" for each in conditions)
