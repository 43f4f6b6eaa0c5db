"""Reads a table's failing records once for all of its row rules, where a batch would only count them.

That is done for a table that has known or excepted rows, whose tests would each scan it once or twice more, and for
one that has a `changed_at`, of which only the changed rows need be read (`changes.py`).

    scan     id=4 amount=null status=paid   fails not_null_amount
             id=5 amount=7    status=lost   fails accepted_values_status
    tests    not_null_amount: (4, null, paid)     accepted_values_status: (lost, 1)     not_null_id: no rows
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from runner.dbt.changes import ChangedTable, Fingerprints, Read, TrackedTest
from runner.dbt.execution import CompiledSql, Execution
from runner.errors import WarehouseError
from runner.model.connection import Query
from runner.model.frames import whole
from runner.model.project import Table
from runner.model.records import SELECTED, FailingRecords, Scanned
from runner.model.rows import MOST_RECORDS, FailingRows, ValueKind
from runner.sql.batch import records as sql
from runner.sql.batch.plan import MOST_TESTS
from runner.sql.batch.row_filter import COUNT, Duplicates, RowFilter


@dataclass(frozen=True)
class _Member:
    rule: sql.Rule
    query: Query
    table: Table | None
    expects_rows: bool
    tracked: TrackedTest | None  # None unless its table has a `changed_at` that it can go by


def plan_scans(execution: Execution, tests: Mapping[str, CompiledSql], adapter: str) -> list[Scan]:
    """For those of these tests that gain by one. Scans of one table share a survey of its changes."""
    plan, fingerprints = execution.plan, Fingerprints(execution, adapter)
    alike: dict[object, list[_Member]] = defaultdict(list)
    for name, compiled in sorted(tests.items()):
        test = execution.tests[name]
        if rule := sql.rule_of(name, compiled.sql, compiled.rows_sql, adapter):
            shape, tables = rule.shape, execution.coverage.relations_of(execution.nodes[name])
            relation = next((each for each in tables if f"{shape.table} ".startswith(f"{each} ")), "")
            query, table = Query(compiled.rows_sql, adapter, tables), tables.get(relation)
            tracked = fingerprints.tracked(test, compiled, shape, relation) if table and table == test.table else None
            shares = isinstance(shape, RowFilter) and shape.parent is None
            member = _Member(rule, query, table, name in plan.expected_rows, tracked)
            alike[(shape.table, shape.scope, tracked is None) if shares else name].append(member)
    groups = [
        members[at : at + MOST_TESTS]
        for members in alike.values()
        if members[0].tracked or any(each.expects_rows and isinstance(each.rule.shape, RowFilter) for each in members)
        for at in range(0, len(members), MOST_TESTS)
    ]
    changed: dict[str, ChangedTable] = {}
    scans = []
    for members in groups:
        if tracked_tests := [each.tracked for each in members if each.tracked]:
            relation = tracked_tests[0].relation
            changes = changed.setdefault(relation, ChangedTable(execution, tracked_tests[0], members[0].query))
            scans.append(Scan(execution, members, changes, changes.add(tracked_tests)))
        else:
            scans.append(Scan(execution, members))
    return scans


@dataclass(frozen=True)
class Scan:
    """Row rules with one table and scope, or one search for duplicates or orphans."""

    execution: Execution
    members: Sequence[_Member]
    changes: ChangedTable | None = None
    why_whole: str | None = None  # for a table that has a `changed_at`

    @property
    def names(self) -> list[str]:
        return [member.rule.name for member in self.members]

    def run(self, read: Read) -> str:
        """Puts each test in `execution.scanned`, and returns a line for the log. Raises WarehouseError before that."""
        started, tracked = time.monotonic(), [member.tracked for member in self.members if member.tracked]
        changes = self.changes if self.changes and self.changes.survey(read) else None
        part = changes.part_for(tracked) if changes and not self.why_whole else None
        among = part.condition if part else None
        columns = None if self._needs_every_column(in_part=part is not None) else self._key_columns(changes)
        found = read(self._sql(columns, among), MOST_RECORDS)
        scanned = {}
        for at, member in enumerate(self.members):
            records = records_of(found, at, member.rule.shape, has_every_column=columns is None)
            records = part.with_carried(member.tracked, records) if part and member.tracked else records
            scanned[member.rule.name] = self._scanned(member, records, changes, part is not None)
        seconds = time.monotonic() - started
        self.execution.scanned |= {
            name: replace(each, seconds=seconds / len(scanned)) for name, each in scanned.items()
        }
        how = "the changed rows" if part else f"all rows, as {self.why_whole}" if self.why_whole else "all rows"
        table = self.members[0].table
        return f"A scan of {table.name if table else 'a table'} for {len(scanned)} tests took {seconds:.2f} s: {how}."

    def _needs_every_column(self, in_part: bool) -> bool:
        """Columns cost money on some warehouses, so all are read only where that is cheap or a test is sure to ask."""
        has_key = bool((table := self.members[0].table) and table.primary_key)
        shapes = (member.rule.shape for member in self.members if in_part or member.expects_rows)
        filters = (shape for shape in shapes if isinstance(shape, RowFilter))
        return any(not each.outputs or not (has_key or each.is_grouped) for each in filters)

    def _key_columns(self, changes: ChangedTable | None) -> dict[str, str]:
        first = self.members[0]
        columns = {name: sql.column_sql(name, first.query) for name in (first.table.primary_key if first.table else ())}
        return columns | ({changes.marker: changes.marker_sql} if changes else {})

    def _sql(self, columns: Mapping[str, str] | None, among: str | None) -> str:
        query, shape = self.members[0].query, self.members[0].rule.shape
        if isinstance(shape, Duplicates):
            return sql.duplicates_sql(query.sql, shape, among) if among else query.sql
        return sql.records_sql([member.rule for member in self.members], columns, among, query.adapter)

    def _scanned(
        self, member: _Member, records: FailingRecords, changes: ChangedTable | None, in_part: bool
    ) -> Scanned:
        values = whole(records.values)
        if records.is_grouped and values.height and not _groups_are_sure(values, records):
            records = replace(records, own=None)
        sources = records.sources_of({})
        count = values.n_unique(sources) if sources and records.is_grouped and values.height else values.height
        records = replace(records, values=self.execution.plan.spill(values))
        scanned = Scanned(records, values.height, None if sources is None else count, in_part=in_part)
        return changes.with_checkpoint(member.tracked, scanned) if changes and member.tracked else scanned


def records_of(found: FailingRows, at: int, shape: RowFilter | Duplicates, has_every_column: bool) -> FailingRecords:
    """Those of the rule at this position in the scan. A search for duplicates has its own rows as its records."""
    own: Mapping[str, str | None] | None
    if isinstance(shape, Duplicates):
        values, names = found.values, {name: SELECTED + name for name in found.kinds}
        own = names
    else:
        if sql.flag_name(at) in found.unreadable:
            raise WarehouseError("its flags can't be read")
        values = found.values.filter(pl.col(sql.flag_name(at)).is_not_null())
        names = {name: name for name in found.kinds if not sql.is_added(name)}
        outputs = shape.outputs or {}
        own = {name: None if each == COUNT else SELECTED + name for name, each in outputs.items()} or dict(names)
        own = own if outputs or (has_every_column and shape.outputs is not None) else None
        names |= {sql.output_name(at, number): SELECTED + name for number, name in enumerate(outputs)}
    names = {name: new for name, new in names.items() if name in found.kinds and name not in found.unreadable}
    return FailingRecords(
        values.select(pl.col(name).alias(new) for name, new in names.items()).lazy(),
        {new: found.kinds[name] for name, new in names.items()},
        {new: found.types.get(name, "") for name, new in names.items()},
        own,
        isinstance(shape, RowFilter) and shape.is_grouped,
    )


def _groups_are_sure(values: pl.DataFrame, records: FailingRecords) -> bool:
    """A collation can put `a`, `A` and `á ` in one group, and only the warehouse knows whether it does."""
    for name in records.kinds.keys() & (records.own or {}).values():
        texts = values[name].unique()
        loose = texts.str.normalize("NFKD").str.to_lowercase().str.replace_all(r"[^\p{L}\p{N}]", "")
        if len(texts) > 1 and not sql.is_compared_by_text(records.kinds[name], records.types[name]):
            return False
        if records.kinds[name] is ValueKind.TEXT and loose.n_unique() < len(texts):
            return False
    return True
