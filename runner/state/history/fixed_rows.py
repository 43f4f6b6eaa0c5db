"""Turns the rows that a run proved to be fixed into the rows of `test_fixed_row`.

The proof has only their keys. Whose they were, and since when they failed, comes from the run that last had them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

import polars as pl

from runner.errors import DamagedFile
from runner.model.evaluation import Evaluation
from runner.model.moments import MOMENT
from runner.model.project import DataTest
from runner.model.snapshot import Snapshot
from runner.state.history.files import newest_first
from runner.state.history.first_seen import KEY
from runner.state.history.records import names_of
from runner.state.history.store import History
from runner.state.history.tables import FAILING_ROWS, FIXED_ROWS, OWNER, RESULTS, SCHEMAS
from runner.text.rows import MASK

_RUNS_SEARCHED = 100
_IS_KNOWN = pl.col("accepted_at").is_not_null()


def fixed_rows(
    history: History, run_id: str, fixed_at: datetime, tests: Iterable[tuple[Evaluation, Snapshot | None]]
) -> pl.DataFrame:
    """Each test comes with the snapshot that it was compared with. A fix that is recorded already has 0 `copies`.

    That happens when the run that found it could not update the snapshot or the alert memory.
    """
    parts = [(evaluation.test, _proved(evaluation, snapshot)) for evaluation, snapshot in tests]
    if not (parts := [(test, part) for test, part in parts if part.height]):
        return pl.DataFrame(schema=SCHEMAS[FIXED_ROWS])
    # What is read here gets stored, so a network fault must not pass for a run without the row.
    proved, history = pl.concat(part for _, part in parts), History(history.storage, tolerated=DamagedFile)
    rows = proved.join(_last_records(history, proved), on=KEY, how="left")
    # Without an earlier record, only a known row counts as fixed. An alerted one may have been counted long ago.
    before = pl.col("copies").fill_null(pl.col("had") * _IS_KNOWN)
    rows = rows.with_columns(copies=(pl.min_horizontal("had", before) - pl.col("keep")).clip(0))
    return (
        pl.concat(_dated(history, part) for part in rows.partition_by("last_failed"))
        .with_columns(
            run_id=pl.lit(run_id),
            row_key=_keys_to_store(history, [test for test, _ in parts]),
            row_status=pl.when(_IS_KNOWN).then(pl.lit("known")).otherwise(pl.lit("new")),
            fixed_at=pl.lit(fixed_at, MOMENT),
        )
        .select(SCHEMAS[FIXED_ROWS].names())
    )


def _keys_to_store(history: History, tests: Sequence[DataTest]) -> pl.Expr:
    """A key from before a mark may hold a personal value, and no prune deletes these files. So it is masked."""
    marked = {(test.package, test.name): test for test in tests if test.marks_hash}
    last = history.latest_results(marked)
    since = [test.unique_id for key, test in marked.items() if last.get(key, {}).get("marks_hash") != test.marks_hash]
    masked = pl.col("row_key").str.replace_all(r'":"(?:[^"\\]|\\.)*"', f'":"{MASK}"')
    return pl.when(pl.col("unique_id").is_in(since)).then(masked).otherwise("row_key")


def _proved(evaluation: Evaluation, snapshot: Snapshot | None) -> pl.DataFrame:
    """Each key once, though it may have been both alerted and known."""
    rows = pl.DataFrame() if evaluation.fixed_rows is None else evaluation.fixed_rows.collect()
    if not rows.height:
        return rows
    keys = rows.lazy().group_by("row_key").agg(pl.max("accepted_at", "had", "keep"))
    known = snapshot.rows if snapshot else keys.clear().with_columns(first_seen=pl.lit(None, MOMENT))
    dates = known.join(keys, on="row_key", how="semi").group_by("row_key").agg(pl.min("first_seen"))
    names = {name: pl.lit(value) for name, value in names_of(evaluation.test).items()}
    return keys.join(dates, on="row_key", how="left").with_columns(**names).collect()


def _last_records(history: History, proved: pl.DataFrame) -> pl.DataFrame:
    """The latest record of each key: its failing `copies` and its owner, or 0 copies if that record is of a fix."""
    sought, names = proved.select(*KEY, "first_seen"), proved["test_name"].unique().to_list()

    def ours(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.filter(pl.col("test_name").is_in(names))

    def records(dataset: str, run_ids: Iterable[str]) -> pl.DataFrame:
        def by_key(rows: pl.LazyFrame) -> pl.LazyFrame:
            wanted = ours(rows).join(sought.lazy(), on=KEY, how="semi").group_by("run_id", *KEY)
            return wanted.agg(pl.sum("copies") * (dataset == FAILING_ROWS), pl.first(*OWNER))

        return history.read(dataset, sorted(set(run_ids)), by_key, lenient=True)

    def batches(finished: Sequence[str]) -> Iterator[list[str]]:
        yield from newest_first(finished[-_RUNS_SEARCHED:], largest=16)
        # A known row may have been out of view for longer. It surely failed in the run that first saw it.
        starts = set(sought["first_seen"].unique())
        yield [run_id for run_id in finished[:-_RUNS_SEARCHED] if history.order.start_of(run_id) in starts]

    found = []
    for batch in batches(history.run_ids()):
        results = history.read(RESULTS, batch, ours, lenient=True)
        # The results only say which files are worth reading, so without them both are read.
        damaged = history.unreadable.intersection(batch)
        failing = records(FAILING_ROWS, damaged.union(results.filter(pl.col("num_failing_rows") > 0)["run_id"]))
        fixed = records(FIXED_ROWS, damaged.union(results.filter(pl.col("fixes") != "[]")["run_id"]))
        found.append(pl.concat([failing, fixed]).sort(history.order.positions, "copies").unique(KEY, keep="last"))
        if (sought := sought.join(found[-1], on=KEY, how="anti")).is_empty():
            break
    return pl.concat(found).rename({"run_id": "last_failed"})


def _dated(history: History, rows: pl.DataFrame) -> pl.DataFrame:
    """Dates rows that last failed in one run and are not in a snapshot. A date that is in doubt stays null."""
    undated = rows.filter(pl.col("first_seen").is_null() & (pl.col("copies") > 0)).select(KEY)
    if undated.is_empty() or (run_id := rows["last_failed"][0]) is None:
        return rows
    return rows.update(history.first_seen(run_id, undated, _RUNS_SEARCHED).filter(~pl.col("or_earlier")), on=KEY)
