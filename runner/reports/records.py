"""Counts the different records among a report's new rows, as a digest does, though they may be of several runs."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from runner.identity.keys import key_fields
from runner.model.enums import RowStatus
from runner.model.project import DataTest, Kind, Project, Table
from runner.model.rows import FailingRows
from runner.reports.failing_rows import FailingRowReader
from runner.reports.reader import ResultRow
from runner.triage.origins import Failure, record_hashes, trace_origins


def different_records(reader: FailingRowReader, counted: pl.DataFrame, results: Mapping[str, ResultRow]) -> int | None:
    """None if no record fails twice. `results` are the counted ones, by test."""
    new = {test: each for test, each in results.items() if each["new"] and not each.is_measure}
    keys = {test: key for test, each in new.items() if (key := _record_key(each))}
    if len(keys) < 2:
        return None
    lineages = {test: _lineage(new[test]) for test in keys}
    parents = {table: tuple(above) for lineage in lineages.values() for table, above in lineage.items()}
    tables = {each: _table(each) for table, above in parents.items() for each in (table, *above)}
    # A key holds a personal value as a hash, which tells records apart. The row itself has only a mask.
    in_key = [new[test]["unique_id"] for test, key in keys.items() if key <= new[test].key_columns.keys()]
    document = pl.when(pl.col("unique_id").is_in(in_key)).then("row_key").otherwise("row")
    rows = reader.per_test(
        counted.filter(pl.col("test").is_in(list(keys))),
        lambda rows: rows.filter(row_status=RowStatus.NEW.value).select(
            "unique_id", document=pl.col("row_key") if len(in_key) == len(keys) else document
        ),
    ).partition_by("unique_id", as_dict=True)
    failures = []
    for test, key in keys.items():
        result, own = new[test], tuple(tables[each] for each in lineages[test])
        name = own[0].name if len(own) == 1 else result["table_name"]
        check = DataTest(result["unique_id"], result["package"], test, Kind.GENERIC, table_name=name, tables=own)
        values = rows[check.unique_id,].select(key_fields(pl.col("document"), list(key)).struct.unnest())
        records = record_hashes(check, FailingRows(values, {}, replace(result.meaning, names_records=True)))
        failures.append(Failure(check, result["new"], records))
    origins = trace_origins(Project("", Path(), (), tables=tables, parents=parents), failures)
    if (count := origins.count()) == sum(trace.records or 0 for trace in origins.traces.values()):
        return None
    return count + int(sum(each["new"] for test, each in new.items() if test not in keys))


def _record_key(result: ResultRow) -> set[str]:
    """The columns that name a row's record. Empty if there are none, or if only their masks are stored."""
    key = {ours for _, ours in result.meaning.record_key} or set(result.meaning.key or ())
    is_stored = key <= result.key_columns.keys() or key.isdisjoint(result["pii_columns"] or ())
    return key if result.trace.records and is_stored else set()


def _lineage(result: ResultRow) -> dict[str, list[str]]:
    """An older release recorded none, but its trace names the test upstream that has the same records."""
    cause = result.trace.cause
    older = {f"table.{result['table_name']}": [f"table.{cause.table.rpartition('.')[2]}"] if cause else []}
    return dict(json.loads(result["lineage"])) if result["lineage"] else older


def _table(unique_id: str) -> Table:
    return Table(re.sub(r"\.v\d+$", "", unique_id).rpartition(".")[2], unique_id=unique_id)
