"""Turns a run's evaluations into the rows of the history's datasets."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from datetime import date
from typing import Any

import polars as pl

from runner.alerts.descriptions import what_it_checks
from runner.model.coverage import COVERAGE_COLUMNS, Coverage
from runner.model.enums import RowStatus, Verdict
from runner.model.evaluation import Evaluation, SortedRows
from runner.model.exception_rule import ExceptionRule
from runner.model.frames import nulls
from runner.model.models import UNNAMED
from runner.model.project import DataTest, Kind, Thresholds
from runner.model.rows import KEY_FORMAT, Guarantee, KeySource, Meaning, RowIdentity, Shape
from runner.model.trace import Trace
from runner.privacy.samples import describe_scope
from runner.state.history.tables import EXCEPTIONS, FAILING_ROWS, FIX, OWNER, RESULTS, SCHEMAS, SHARE
from runner.text.rows import MASK

# A row of one of the history's datasets.
Record = Mapping[str, Any]


@dataclass(frozen=True)
class ResultExtras:
    """What the steps after the verdict add to a test's record."""

    topics: list[str]
    routed_by: str
    snapshot_partition: str
    snapshot_written: int | None
    compiled_sql: str | None = None
    trace: Trace | None = None
    empty_tables: Sequence[str] | None = None
    snapshot_latest: int | None = None
    unsaved_fixes: str | None = None
    # The unique id of each of its tables, with those of the table's ancestors.
    lineage: Mapping[str, Sequence[str]] | None = None
    # More columns of its record, from `owners_of` and `fixes_by_test`.
    of_rows: Mapping[str, object] = field(default_factory=dict)


def result_rows(run_id: str, judged: Sequence[tuple[Evaluation, ResultExtras]]) -> pl.LazyFrame:
    """A run's rows of `test_run_result`."""
    rows = [{"run_id": run_id, **_result(evaluation, extras)} for evaluation, extras in judged]
    return pl.from_dicts(rows, schema=SCHEMAS[RESULTS]).lazy()


def _result(evaluation: Evaluation, extras: ResultExtras) -> dict[str, object]:
    test, outcome, counts, rows = evaluation.test, evaluation.outcome, evaluation.counts, evaluation.layout
    record: dict[str, object] = {
        **names_of(test),
        **extras.of_rows,
        "column_name": test.meta.column_name or test.column,
        "category": test.meta.category,
        "description": what_it_checks(test),
        "dbt_status": outcome.status.value,
        "status": evaluation.verdict.value,
        "elapsed_time": outcome.elapsed,
        "num_failing_rows": counts.total if counts else outcome.failures if outcome.completed else None,
        **{name: value or None for name, value in outcome.coverage.columns.items()},
        "sampled": outcome.sampled,
        "tested_at": outcome.tested_at,
        "snapshot_latest": extras.snapshot_latest,
        "unsaved_fixes": extras.unsaved_fixes,
        "compiled_sql": extras.compiled_sql,
        "trace": extras.trace.to_json() if extras.trace else None,
        "lineage": json.dumps(extras.lineage) if extras.lineage else None,
        "empty_tables": None if extras.empty_tables is None else list(extras.empty_tables),
        "arguments_hash": test.arguments_hash,
        "snapshot_version": evaluation.compared,
        "snapshot_written": extras.snapshot_written,
        "snapshot_test_name": extras.snapshot_partition,
        "oldest_known_at": evaluation.oldest_known,
        "thresholds": _thresholds(test.thresholds),
        # Also those that these rows lack, so that a report can mask them in the rows of earlier runs.
        "pii_columns": sorted({*test.pii_columns, *(rows.pii_columns if rows else ())} - {UNNAMED}),
        "marks_hash": test.marks_hash,
        "topics": extras.topics,
        "routed_by": extras.routed_by,
        "notes": _notes(evaluation),
    }
    if counts:
        record |= {f"num_{name}": getattr(counts, name) for name in ("excepted", "known", "new", "fixed")}
    if records := evaluation.records:
        record |= {f"num_{name}_records": getattr(records, name) for name in ("excepted", "known", "new", "fixed")}
    if rows:
        record |= {
            "key_columns": list(rows.identity.columns),
            "key_source": rows.identity.source.value,
            "weighted": rows.identity.weighted,
            "hashed_columns": list(rows.identity.hashed),
            "secret_id": rows.identity.secret_id,
            "key_format": rows.identity.key_format,
            "guarantee": rows.meaning.guarantee,
            "column_kinds": json.dumps(dict(rows.kinds)),
            "meaning": json.dumps(asdict(rows.meaning)),
            "shown_columns": list(rows.shown_columns),
        }
    return record


def _thresholds(thresholds: Thresholds) -> str | None:
    if thresholds == Thresholds():
        return None
    errors = f"fails if {thresholds.error_if}" if thresholds.severity_is_error else "never fails"
    return f"{thresholds.fail_calc} warns if {thresholds.warn_if} and {errors}"


def _notes(evaluation: Evaluation) -> list[str]:
    has_message = evaluation.verdict is Verdict.ERROR or evaluation.test.kind is Kind.FRESHNESS
    notes = [evaluation.outcome.message] if has_message else []
    if whole := evaluation.wholesale:
        notes.append(f"The exception at {whole.file}:{whole.line} covers the whole test.")
    found = (f"{f.place}: {f.message}" if f.line else f.message for f in evaluation.findings[:20])
    return [*notes, *evaluation.remarks, *found]


def failing_rows(run_id: str, test: DataTest, rows: SortedRows) -> pl.LazyFrame:
    """Lazy, so that the rows' JSON is streamed to the file and never held whole."""
    values, exception = rows.rows.values, pl.col("exception")
    cells = [
        pl.lit(MASK).alias(name) if name in rows.layout.pii_columns else pl.col(f"#{number}").alias(name)
        for number, name in enumerate(values.columns)
    ]
    # Numbered, so that a test's own `copies` or `row_key` can't clash with ours.
    numbered = [series.alias(f"#{number}") for number, series in enumerate(values)]
    constants = {"run_id": run_id, **names_of(test)}
    return (
        rows.marks.hstack([*numbered, *_owners(rows)])
        .lazy()
        .with_columns(
            **{name: pl.lit(value) for name, value in constants.items()},
            exception_file=_lookup(exception, [w.file for w in rows.exceptions], pl.String()),
            exception_line=_lookup(exception, [w.line for w in rows.exceptions], pl.Int64()),
            row=pl.struct(cells).struct.json_encode(),
        )
        .select(pl.col(name).cast(dtype) for name, dtype in SCHEMAS[FAILING_ROWS].items())
    )


def _owners(rows: SortedRows) -> list[pl.Series]:
    """The columns of `OWNER`."""
    groupings = None if rows.groups is None else rows.groups.to_struct().struct.json_encode()
    return [
        nulls(rows.marks.height, kind, name) if column is None else column.alias(name)
        for column, (name, kind) in zip((groupings, rows.topics), OWNER.items(), strict=True)
    ]


def owners_of(rows: SortedRows) -> dict[str, object]:
    """A result's `shares` and `failed_groupings`. With them, a report counts each owner's rows without reading any."""
    columns: dict[str, object] = {"failed_groupings": list(rows.failed_groupings) or None}
    if rows.groups is not None or rows.topics is not None:
        # As in the result's own counts, a value stands for its copies unless each of its records has a row.
        identity, meaning = rows.layout.identity, rows.rows.meaning
        by_value = identity.value_columns or (identity.weighted and meaning.shape is Shape.VALUES)
        has_records = meaning.value_columns or rows.rows.dbt_rows is not None
        weight = pl.col("copies") if by_value and not has_records else pl.lit(1)
        counts = {status.value: (weight * (pl.col("row_status") == status.value)).sum() for status in RowStatus}
        shares = rows.marks.hstack(_owners(rows)).group_by(*OWNER, maintain_order=True).agg(**counts)
        columns["shares"] = shares.select(*SHARE).write_json()
    return columns


def fixes_by_test(fixed_rows: pl.DataFrame) -> dict[str, str]:
    """Each result's `fixes`, by its unique id."""
    fixes = fixed_rows.group_by("unique_id", *OWNER, pl.col("first_seen").dt.epoch("ms")).agg(fixed=pl.sum("copies"))
    parts = fixes.sort("first_seen", "groupings").partition_by("unique_id")
    return {part["unique_id"][0]: part.filter(pl.col("fixed") > 0).select(*FIX).write_json() for part in parts}


def meaning_in(result: Record) -> Meaning | None:
    """What a result's rows stand for. None if they were not loaded, or if the run did not record it."""
    if not result["meaning"]:
        return None

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    stored = json.loads(result["meaning"])
    values = {each.name: frozen(stored[each.name]) for each in fields(Meaning) if each.name in stored}
    guarantee = stored.get("guarantee")
    return Meaning(**values | {"shape": Shape(stored["shape"]), "guarantee": guarantee and Guarantee(guarantee)})


def identity_in(result: Record) -> RowIdentity:
    """The key that a result's rows have. Whether it is measured is not recorded."""
    return RowIdentity(
        tuple(result["key_columns"] or ()),
        KeySource(result["key_source"] or KeySource.WHOLE_ROW),
        bool(result["weighted"]),
        hashed=tuple(result["hashed_columns"] or ()),
        secret_id=result["secret_id"],
        key_format=result["key_format"] or KEY_FORMAT,
    )


def coverage_in(result: Record) -> Coverage:
    """The part of the data that a recorded result looked at."""
    return Coverage(*(result[name] or "" for name in COVERAGE_COLUMNS))


def _lookup(position: pl.Expr, values: Sequence[object], dtype: pl.DataType) -> pl.Expr:
    if not values:
        return pl.lit(None, dtype)
    return position.replace_strict(range(len(values)), values, default=None, return_dtype=dtype)


def exception_rows(
    run_id: str, exceptions: Sequence[ExceptionRule], evaluations: Sequence[Evaluation], as_of: date
) -> pl.LazyFrame:
    """A run's rows of `test_run_exception`."""
    judged = {j.test.unique_id: j for j in evaluations if j.outcome.completed}
    rows = [
        {
            "run_id": run_id,
            "exception_file": exception.file,
            "exception_line": exception.line,
            **names_of(exception.test),
            "exception_kind": exception.exception_kind,
            "scope": describe_scope(exception),
            "expires_on": exception.expires_on,
            "expired": exception.expired(as_of),
            "reason": exception.reason,
            "owner": exception.owner,
            "ticket": exception.ticket or None,
            "num_covered": _covered(exception, judged.get(exception.test.unique_id)),
        }
        for exception in exceptions
    ]
    return pl.from_dicts(rows, schema=SCHEMAS[EXCEPTIONS]).lazy()


def _covered(exception: ExceptionRule, evaluation: Evaluation | None) -> int | None:
    if evaluation is None or (evaluation.counts is None and not exception.wholesale):
        return None
    # A test that fails without rows is one failure.
    return evaluation.covered.get((exception.file, exception.line)) or int(evaluation.wholesale is exception)


def names_of(test: DataTest) -> dict[str, str]:
    """The columns that say which test a record is of."""
    table = test.meta.table_name or test.table_name
    return {"package": test.package, "test_name": test.name, "unique_id": test.unique_id, "table_name": table}
