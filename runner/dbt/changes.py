"""Narrows a scan to the rows that have changed since the last run, by a table's `meta.changed_at`.

    last run    saw changed_at up to 10:00; orders 4 and 5 failed, and both are known
    survey      the newest is now 11:00, and among the rows from 09:00 on is order 5
    scan        where changed_at >= 09:00 or changed_at is null or id in (5)
    records     those that it finds, and order 4 as it was

A record is carried forward only if its test had no new row and the same things forgive it. Otherwise it is tested
again by key, so that one which was deleted does not go on failing.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache

import polars as pl

from runner.dbt import faults
from runner.dbt.execution import CompiledSql, Execution
from runner.dbt.macros import Macros
from runner.dbt.tables import parents_of
from runner.errors import WarehouseError
from runner.model.connection import Query
from runner.model.project import DataTest, Table
from runner.model.records import SELECTED, Checkpoint, FailingRecords, Scanned
from runner.model.rows import FailingRows
from runner.model.stored_names import short_hash
from runner.privacy.database_errors import masked_error
from runner.sql.batch import records as sql
from runner.sql.batch.row_filter import Duplicates, RowFilter
from runner.sql.time_bounds import may_read_clock
from runner.text.columns import column_name

# Runs a select, with the most rows that it may have. Raises WarehouseError.
Read = Callable[[str, int | None], FailingRows]
# The materializations whose rows change only when they are loaded. A source has none.
_STORED = (None, "table", "incremental", "seed", "snapshot")


@dataclass(frozen=True)
class TrackedTest:
    """A test whose rows can change only when a record of its table does, or when one is deleted."""

    test: DataTest
    table: Table
    relation: str
    shape: RowFilter | Duplicates
    fingerprint: str
    code_hash: str  # of the models behind it
    models: frozenset[str]  # those of them that dbt builds
    # The columns of its records by which they are tested again.
    key: tuple[str, ...]
    last: Checkpoint | None  # None too if that was of other SQL or code
    unbuilt_since: datetime | None  # as in a Checkpoint, before this run has built anything
    why_whole: str | None

    @property
    def carries(self) -> bool:
        """A group of duplicates can lose a record to a change that shows only its new value, so it never does."""
        return bool(self.last and self.last.forgiven_by) and isinstance(self.shape, RowFilter)


class Fingerprints:
    """Finds out whether a test, and the code behind its table, are what they were."""

    def __init__(self, execution: Execution, adapter: str) -> None:
        self._execution, macros = execution, cache(lambda: Macros(execution.coverage.macros, adapter))
        self._code = cache(lambda key: macros().expanded(getattr(execution.nodes[key], "raw_code", None) or ""))
        self._behind, self._views_read_clock = cache(self._code_behind), cache(self._may_views_read_clock)
        self._is_personal = cache(self._has_personal_marker)

    def tracked(
        self, test: DataTest, compiled: CompiledSql, shape: RowFilter | Duplicates, relation: str
    ) -> TrackedTest | None:
        """None if the test has no use for its table's `changed_at`."""
        execution, table = self._execution, test.table
        if table is None or not table.changed_at or not self._can_be_narrowed(compiled, shape, relation):
            return None
        if self._is_personal(table.unique_id):
            return None
        node = execution.nodes[test.unique_id]
        read = tuple(parents_of(node))
        if may_read_clock(compiled.rows_sql) or self._views_read_clock(read):
            return None
        key = (f"{SELECTED}{shape.first_column}",) if isinstance(shape, Duplicates) else table.primary_key
        seen = execution.coverage.coverage_of(node, compiled.env_vars, compiled.rows_sql)
        code_hash, models = self._behind(read)
        parts: tuple[object, ...] = compiled.rows_sql, seen.inputs_hash, seen.places, code_hash, table.changed_at, key
        parts = (*parts, test.marks_hash)  # a key that has become personal must not be written into SQL
        fingerprint, last = short_hash(repr(parts), 24), execution.plan.checkpoints.get(test.unique_id)
        why_whole = execution.plan.why_whole.get(test.unique_id)
        unbuilt_since = last.unbuilt_since if last else None
        if last and last.code_hash != code_hash:
            unbuilt_since = execution.plan.started_at
        if last is None or last.fingerprint != fingerprint:
            last, why_whole = None, why_whole or f"the SQL, the vars or the models of {test.name} have changed"
        elif unbuilt_since:
            last, why_whole = None, why_whole or f"the changed models of {test.name} may not have been built yet"
        return TrackedTest(
            test, table, relation, shape, fingerprint, code_hash, models, key, last, unbuilt_since, why_whole
        )

    @staticmethod
    def _can_be_narrowed(compiled: CompiledSql, shape: RowFilter | Duplicates, relation: str) -> bool:
        if isinstance(shape, RowFilter):
            return True
        return bool(shape.first_column) and shape.table == relation and compiled.rows_sql.count(relation) == 1

    def _has_personal_marker(self, unique_id: str) -> bool:
        """Its newest value would be stored, and written into SQL."""
        execution, table = self._execution, self._execution.project.tables[unique_id]
        marker = column_name(str(table.changed_at))
        if not table.pii_columns or marker in execution.models.marks(unique_id).cleared:
            return False
        execution.models.compile_for([unique_id])
        if is_personal := bool(execution.models.personal_data.in_table(table, [marker])):
            execution.findings.append(faults.personal_marker(table))
        return is_personal

    def _may_views_read_clock(self, tables: tuple[str, ...]) -> bool:
        """Any kind of model that may be worked out after dbt has built it counts as a view."""
        nodes, coverage = self._execution.nodes, self._execution.coverage
        views = self._ancestors(tables, lambda node: _materialization(node) not in _STORED)
        return any(may_read_clock(" ".join((self._code(key), *coverage.var_values(nodes[key])))) for key in views)

    def _code_behind(self, tables: tuple[str, ...]) -> tuple[str, frozenset[str]]:
        """Its hash, and the nodes that dbt builds from it. dbt's checksum stands in for a seed's code."""
        nodes = self._execution.nodes
        kinds = {key: _materialization(nodes[key]) for key in sorted(self._ancestors(tables, lambda _: True))}
        parts = [
            (key, self._code(key) or getattr(getattr(nodes[key], "checksum", None), "checksum", None), kind)
            for key, kind in kinds.items()
        ]
        built = frozenset(key for key, kind in kinds.items() if kind not in (None, "ephemeral"))
        return short_hash(repr(parts), 24), built

    def _ancestors(self, tables: Iterable[str], is_followed: Callable[[object], bool]) -> set[str]:
        """The tables and what they are built from, as far as `is_followed` holds."""
        nodes, found, pending = self._execution.nodes, set[str](), list(tables)
        while pending:
            if (key := pending.pop()) in nodes and key not in found and is_followed(nodes[key]):
                found.add(key)
                pending += parents_of(nodes[key])
        return found


def _materialization(node: object) -> str | None:
    return getattr(getattr(node, "config", None), "materialized", None)


class ChangedTable:
    """One table's changes, for all of its scans. Any thread may call `survey`, and must before it calls the rest."""

    def __init__(self, execution: Execution, first: TrackedTest, query: Query) -> None:
        self._execution, self._first, self._query = execution, first, query
        written = str(first.table.changed_at)
        self.marker, self.marker_sql = column_name(written), sql.column_sql(written, query)
        self._in_part: list[TrackedTest] = []
        self._lock = threading.Lock()
        self._is_usable: bool | None = None

    def add(self, tests: Sequence[TrackedTest]) -> str | None:
        """Takes the tests of one scan, and says why it reads all rows, if it does. One such test pays for them all."""
        why_whole = next((test.why_whole for test in tests if test.why_whole), None)
        self._in_part += () if why_whole else tests
        return why_whole

    def survey(self, read: Read) -> bool:
        """Finds the newest `changed_at`, before any scan, and which carried records have changed. False if it can't."""
        with self._lock:
            if self._is_usable is None:
                self._is_usable = False
                try:
                    self._survey(read)
                    self._is_usable = True
                except WarehouseError as error:
                    execution, test = self._execution, self._first.test
                    cause = execution.coverage.without_secrets(execution.nodes[test.unique_id], str(error))
                    execution.findings.append(faults.unusable_marker(self._first.table, masked_error(test, cause)))
            return self._is_usable

    def part_for(self, tests: Sequence[TrackedTest]) -> Part | None:
        """What a scan of these tests must read. None if the keys of their records can't be written in SQL."""
        if self._touched is None:
            return None
        first, again = tests[0], []
        for test in tests:
            if test.last and (records := test.last.records):
                older = self._older(records) if test.carries else None
                keys = (
                    records.values if older is None else older.join(self._touched, test.key, "semi", nulls_equal=True)
                )
                again.append(replace(records, values=keys))
        keys_again = _keys_of(again, first.key)
        if keys_again.is_empty():
            return Part(self._changed_sql(), keys_again, self._older)
        by_key = self._one_of(first, keys_again, again[0])
        return Part(f"{self._changed_sql()} or {by_key}", keys_again, self._older) if by_key else None

    def with_checkpoint(self, test: TrackedTest, scanned: Scanned) -> Scanned:
        """Adds what the next run needs, and the records that show that `changed_at` is not always set."""
        last, whole_at = test.last, self._execution.plan.started_at
        if self._newest is None:
            return scanned
        whole_at = last.whole_at if last and scanned.in_part else whole_at
        checkpoint = Checkpoint(test.fingerprint, self._newest, self._kind, whole_at, test.key, failing=scanned.failing)
        checkpoint = replace(checkpoint, code_hash=test.code_hash, unbuilt_since=self._still_unbuilt(test))
        return replace(scanned, checkpoint=checkpoint, unmarked=0 if scanned.in_part else self._unmarked(test, scanned))

    def _still_unbuilt(self, test: TrackedTest) -> datetime | None:
        """New code can rewrite old rows, but only once it is built. A build by dbt alone is given `full_run_after`."""
        execution, since = self._execution, test.unbuilt_since
        if since is None or execution.plan.started_at >= since + execution.settings.full_run_after:
            return None
        built = (execution.built.get(key) for key in test.models)
        return None if all(each and each.status == "success" for each in built) else since

    def _survey(self, read: Read) -> None:
        relation, adapter = self._first.relation, self._query.adapter
        lasts = [test.last for test in self._in_part if test.last]
        described = None if lasts else read(f"select {self.marker_sql} as changed from {relation} where 1 = 0", None)
        self._kind = described.kinds["changed"] if described else lasts[0].kind
        if self._kind not in sql.TIME_KINDS:
            raise WarehouseError("it is not a date or a timestamp")
        self._since = min(map(self._start_after, lasts), default=None)
        carrying = [test for test in self._in_part if test.carries and test.last and test.last.records]
        records = [test.last.records for test in carrying if test.last and test.last.records]
        key = self._first.table.primary_key
        keys = _keys_of([replace(each, values=self._older(each)) for each in records], key)
        wanted = self._one_of(carrying[0], keys, records[0]) if keys.height else None
        latest = sql.moment_sql(self._execution.plan.started_at, self._kind, adapter)
        columns = [sql.column_sql(name, self._query) for name in key]
        among = self._changed_sql() if lasts else None
        found = read(sql.survey_sql(relation, self.marker_sql, latest, among, columns, wanted), None)
        *touched, newest = found.values.columns
        if found.kinds[newest] is not self._kind or found.unreadable:
            raise WarehouseError("its type has changed, or can't be read")
        # A row of nulls stands for the rows that were not asked about. At worst it has a null key tested again.
        changed = found.values.select(touched).rename(dict(zip(touched, key, strict=True))) if wanted else keys
        self._touched = None if keys.height and not wanted else changed.lazy()
        moment = re.match(r"\d{4}-\d\d-\d\d(T\d\d:\d\d)?", str(found.values[newest].max()))
        self._newest = datetime.fromisoformat(moment[0]) if moment else None

    def _start_after(self, last: Checkpoint) -> datetime:
        return max(last.newest, datetime(1001, 1, 1)) - self._execution.settings.changed_overlap  # noqa: DTZ001

    def _changed_sql(self) -> str:
        assert self._since is not None
        since = sql.moment_sql(self._since, self._kind, self._query.adapter)
        return f"{self.marker_sql} >= {since} or {self.marker_sql} is null"

    def _older(self, records: FailingRecords, since: datetime | None = None) -> pl.LazyFrame:
        """The records that are not among the changed ones."""
        since = since or self._since
        assert since is not None
        return records.values.filter(pl.col(self.marker) < sql.moment_text(since, self._kind))

    def _one_of(self, test: TrackedTest, keys: pl.DataFrame, like: FailingRecords) -> str | None:
        """True of a row whose key is made of these keys' values. None if that is not exact, or too long."""
        shape, adapter = test.shape, self._query.adapter
        names = shape.keys[:1] if isinstance(shape, Duplicates) else [sql.column_sql(n, self._query) for n in test.key]
        lists = [
            sql.in_list(column, like.kinds[name], like.types[name], keys[name].unique().sort().to_list(), adapter)
            for column, name in zip(names, test.key, strict=True)
        ]
        condition = " and ".join(f"({each})" for each in lists)
        room = self._execution.store.dialect(adapter).most_statement_bytes // 2 // len(lists)
        return f"({condition})" if all(lists) and len(condition.encode()) <= room else None

    def _unmarked(self, test: TrackedTest, scanned: Scanned) -> int:
        """Only a rule on one record says so. An orphan may have lost its parent, and a duplicate has no one record."""
        last, records = test.last, scanned.records
        if last is None or not isinstance(test.shape, RowFilter) or test.shape.parent or last.kind is not self._kind:
            return 0
        if not {self.marker, *test.key} <= records.kinds.keys() or (last.failing and last.records is None):
            return 0
        older = self._older(records, self._start_after(last))
        older = older.join(last.records.values, test.key, "anti", nulls_equal=True) if last.records else older
        return int(older.select(pl.len()).collect().item())


@dataclass(frozen=True)
class Part:
    """The rows that one scan reads."""

    condition: str
    keys_again: pl.DataFrame
    older: Callable[[FailingRecords], pl.LazyFrame]

    def with_carried(self, test: TrackedTest, found: FailingRecords) -> FailingRecords:
        """Adds the test's records that the scan did not read. Only the columns that both have are kept."""
        last = test.last.records if test.last and test.carries else None
        if last is None:
            return found
        names = [name for name in found.kinds if found.types[name] == last.types.get(name)]
        if not set(test.key) <= set(names):
            raise WarehouseError("the type of its key has changed")
        carried = self.older(last).select(names).join(found.values, test.key, "anti", nulls_equal=True)
        if self.keys_again.height:
            was_read = (pl.col(keys.name).is_in(keys.implode(), nulls_equal=True) for keys in self.keys_again)
            carried = carried.filter(~pl.all_horizontal(was_read))
        if (kept := carried.collect()).is_empty():
            return found
        values = pl.concat([kept.lazy(), found.values.select(names)])
        return replace(found, values=values, kinds={name: found.kinds[name] for name in names})


def _keys_of(records: Iterable[FailingRecords], key: Sequence[str]) -> pl.DataFrame:
    none = pl.LazyFrame(schema=dict.fromkeys(key, pl.String))
    return pl.concat([none, *(each.values.select(key) for each in records)]).unique().collect()
