"""Joins a test's latest verdict with its latest loaded rows."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import polars as pl

from runner.commands.report.rows import RowSource
from runner.commands.report.scope import PersonalColumns
from runner.commands.report.timeline import COUNTS
from runner.config.settings import Settings
from runner.model.enums import Verdict
from runner.model.project import NO_SINGLE_TABLE
from runner.model.rows import KeySource, Meaning, ValueKind
from runner.model.trace import Trace
from runner.privacy.secrets import without_arns
from runner.reports.backlog import Counts, Standing
from runner.state.history.records import meaning_in
from runner.state.history.tables import RESULTS

Record = Mapping[str, Any]


def may_quote_too_much(record: Record, personal: PersonalColumns) -> bool:
    """The error that kept rows from loading may quote a value, and is masked only if a column was marked by then."""
    unloaded = record["new"] is None
    return unloaded and bool(personal.marked_after(record["run_id"], record["test"], record["table_name"]))


@dataclass(frozen=True)
class Standings:
    """Makes the standings of one report."""

    settings: Settings
    source: RowSource
    personal: PersonalColumns
    topic: str | None

    def of(self, latest: pl.DataFrame, counted: pl.DataFrame, grid: pl.DataFrame) -> dict[str, Standing]:
        """Each test's standing, from its latest result, its latest counted one, and its counts at each step."""
        trends = grid.group_by("test").agg(trend=pl.sum_horizontal(COUNTS).sort_by("step"))
        in_root = pl.col("package").is_in(self.source.timeline.runs["root_package"].implode())
        latest = latest.with_columns(needs_no_package=in_root & pl.col("test_name").is_unique())
        oldest = self.source.oldest_known(counted)
        loads = {record["test"]: record for record in self._in_full(counted)}
        shown = set(latest["unique_id"])
        return {
            record["test"]: self._standing(record, loads.get(record["test"]), oldest.get(record["test"]), shown)
            for record in self._in_full(latest.join(trends, on="test"))
        }

    def _in_full(self, briefs: pl.DataFrame) -> list[dict[str, Any]]:
        key = ["run_id", "unique_id"]
        more = ("category", "description", "notes", "key_columns", "key_source", "shown_columns", "meaning", "trace")
        run_ids = sorted(briefs["run_id"].unique())
        full = self.source.history.read(RESULTS, run_ids, lambda rows: rows.select(*key, *more))
        return briefs.join(full, on=key).join(self.source.timeline.runs.select("n", "day"), on="n").to_dicts()

    def _standing(self, record: Record, load: Record | None, oldest_known: date | None, shown: set[str]) -> Standing:
        timeline, where = self.source.timeline, self.source.where
        verdict, test, table = Verdict(record["status"]), record["test"], record["table_name"]
        counts = Counts(*(load[name] for name in COUNTS)) if load else None
        shape = load or record
        name = record["test_name"] if record["needs_no_package"] else test
        has_new = bool(counts and counts.new)
        acceptable = has_new and shape["run_id"] == record["run_id"] and not record["twin"]
        notes = () if may_quote_too_much(record, self.personal) else record["notes"] or ()
        masked = self.personal.marked_after(shape["run_id"], test, table).union(shape["pii_columns"] or ())
        return Standing(
            id=test,
            unique_id=record["unique_id"],
            name=name,
            table=None if table == NO_SINGLE_TABLE else table,
            category=record["category"],
            description=record["description"] or "",
            topics=(self.topic,) if self.topic else tuple(record["topics"] or ()),
            verdict=verdict,
            judged_on=record["day"],
            in_this_run=record["n"] == timeline.runs.height - 1,
            notes=tuple(without_arns(note) for note in notes if note),
            status_only=record["new"] is None,
            dbt_count=None if where else record["num_failing_rows"],
            counts=counts,
            counted_on=load["day"] if load else None,
            trend=record["trend"],
            oldest_known=oldest_known,
            columns={column: ValueKind(kind) for column, kind in json.loads(shape["column_kinds"] or "{}").items()},
            key_columns=tuple(shape["key_columns"] or ()),
            shown_columns=tuple(shape["shown_columns"] or ()),
            masked_columns=masked,
            meaning=meaning_in(shape) or Meaning(),
            needs_end=shape["key_source"] == KeySource.COUNT.value,
            trace=self._trace(record, masked, shown),
            accept_command=self.settings.accept_command(name, "--run", record["run_id"]) if acceptable else None,
            fails_elsewhere=bool(where and record["new"] and not has_new),
        )

    def _trace(self, record: Record, masked: Collection[str], shown: Collection[str]) -> Trace:
        """Without personal data, other teams' tests downstream, or figures of rows that `--where` leaves out."""
        trace = Trace.from_json(record["trace"])
        if self.source.where:
            return replace(trace, records=None, cause=None, followers=(), traits=())
        return replace(
            trace,
            followers=tuple(link for link in trace.followers if link.unique_id in shown),
            traits=tuple(trait for trait in trace.traits if trait.column not in masked),
        )
