"""Works out what each test was called before the renames that `meta.renamed_from` declares.

    model orders, renamed from purchases; its column amount, renamed from total
    not_null_orders_amount  <-  not_null_purchases_amount, not_null_orders_total or not_null_purchases_total

The renames may have come one at a time, so each mix of them is listed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Any

from runner.model.project import DataTest, Project, Renames, Table
from runner.model.stored_names import short_hash

_MOST_MIXES = 64


def generated_name_suffix(arguments: Mapping[str, Any]) -> str:
    """How dbt ends the name of a generic test: its arguments' values, in the order of the arguments' names."""
    values: list[object] = []
    for value in (value for name, value in sorted(arguments.items()) if name != "model"):
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    return "_" + "__".join(re.sub(r"\W+", "_", str(value), flags=re.ASCII) for value in values)


def arguments_hash(generic: str, arguments: Mapping[str, object]) -> str:
    """It is stored, so its result must never change."""
    return short_hash(json.dumps([generic, arguments], sort_keys=True, default=str))


def with_former_names(project: Project) -> Project:
    """Fills in each test's `renames`."""
    renamed = [table for table in project.tables.values() if table.renamed_from or _columns(table)]

    def completed(test: DataTest) -> DataTest:
        text = json.dumps(test.arguments, default=str) if renamed else ""
        own = test.table_ids
        read = [table for table in renamed if table.unique_id in own or re.search(_reference(table.name), text)]
        if not (read or test.meta.renamed_from):
            return test
        tables = {old: table.name for table in read for old in table.renamed_from}
        columns = {old: new for table in read if table.unique_id in own for old, new in _columns(table).items()}
        in_arguments = {old: new for table in read for old, new in _columns(table).items()}
        return replace(test, renames=Renames(tuple(_former_tests(test, tables, in_arguments)), columns, tables))

    return replace(project, tests=tuple(map(completed, project.tests)))


def _columns(table: Table) -> dict[str, str]:
    return {old: name for name, column in table.columns.items() for old in column.renamed_from}


def _reference(table: str) -> str:
    """The table's name where it is quoted in a `ref` or `source`."""
    return rf"(?<=['\"]){re.escape(table)}(?=\\?['\"]\s*[,)])"


def _former_tests(test: DataTest, tables: Mapping[str, str], columns: Mapping[str, str]) -> Iterator[DataTest]:
    text = json.dumps(test.arguments, default=str)
    # For each table and column that the test names: the pattern that finds it, with each name that it has had.
    options = [
        [(pattern, new, name) for name in (new, *(old for old in names if names[old] == new))]
        for names, pattern_of in ((tables, _reference), (columns, lambda name: rf"(?i)\b{re.escape(name)}\b"))
        for new in dict.fromkeys(names.values())
        if re.search(pattern := pattern_of(new), text) or (names is tables and new == test.table_name)
    ]
    for mix in islice(product(*options), _MOST_MIXES):
        changes = [(pattern, new, old) for pattern, new, old in mix if old != new]
        table = next((old for _, new, old in changes if new == test.table_name and old in tables), test.table_name)
        column = next((old for _, new, old in changes if new == test.column and old in columns), test.column)
        former = replace(test, table_name=table, column=column, arguments=_with_old_names(test.arguments, changes))
        if test.generic:
            former = replace(former, arguments_hash=arguments_hash(test.generic, former.arguments))
        if test.name_is_generated:
            start, _, version = test.name.removesuffix(generated_name_suffix(test.arguments)).rpartition(
                test.table_name
            )
            former = replace(former, name=f"{start}{table}{version}{generated_name_suffix(former.arguments)}")
        yield from [former] if changes else ()
        yield from (replace(former, name=name) for name in test.meta.renamed_from)


def _with_old_names(value: Any, changes: list[tuple[str, str, str]]) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_old_names(each, changes) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_old_names(each, changes) for each in value]
    for pattern, _, old in changes if isinstance(value, str) else ():
        value = re.sub(pattern, old.replace("\\", r"\\"), value)
    return value
