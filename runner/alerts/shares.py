"""Divides a test's rows among the topics that own them, so that each topic is told as if the test had only its rows.

rows 1 (N), 2 (S), 3 (no region)    ->    north: 1    south: 2    the usual topics: 3
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from runner.alerts.bad_rows import Observed, Share, observe
from runner.alerts.concerns import urgency_of
from runner.alerts.decision import Urgency
from runner.alerts.heads_up import endings_of
from runner.alerts.topics import Topic
from runner.model.enums import Verdict
from runner.model.evaluation import Evaluation, SortedRows
from runner.model.frames import empty_frame
from runner.model.rows import FailingRows
from runner.model.tracking import Absence
from runner.privacy.samples import sample_rows
from runner.text.phrases import listed, one_line
from runner.triage.absence import IS_ACCEPTED
from runner.triage.evidence import LOWERED, Alerted, RunContext
from runner.triage.exceptions import expired_over
from runner.triage.known_rows import IS_NEW
from runner.triage.verdict import EvaluatedRows, count_rows

_MOST_VALUES_NAMED = 5


@dataclass(frozen=True)
class Owners:
    """Whose each of a test's rows is."""

    grouping: str
    # Each row's value, or null where it goes to the usual topics.
    values: pl.Series
    topics: Mapping[str | None, Sequence[Topic]]

    @classmethod
    def of(cls, values: pl.Series, keys: pl.Series, topics: Mapping[str | None, Sequence[Topic]]) -> Owners:
        """Rows that share a key are alerted and accepted together. If their values differ, they have no owner."""
        value = pl.col("value")
        is_owned = value.is_in([each for each in topics if each is not None])
        if keys.hash().n_unique() < len(keys):
            is_owned &= value.n_unique().over("key") == 1
        owned = pl.DataFrame({"value": values, "key": keys}).select(pl.when(is_owned).then(value)).to_series()
        return cls(values.name, owned, {each: topics[each] for each in owned.unique().sort()})

    def names(self) -> pl.Series:
        """The names of each row's topics."""
        names = [[topic.name for topic in topics] for topics in self.topics.values()]
        table = pl.DataFrame(
            {"value": list(self.topics), "topics": names}, {"value": pl.String, "topics": pl.List(pl.String)}
        )
        rows = self.values.to_frame("value")
        return rows.join(table, on="value", how="left", nulls_equal=True, maintain_order="left")["topics"]


def observe_shares(
    result: EvaluatedRows,
    owners: Owners,
    told: Mapping[str, Callable[[], Alerted]],
    rekeyed: pl.DataFrame | None,
    run: RunContext,
    applies: bool,
) -> dict[str, Observed]:
    """By topic id, for each topic that has rows or remembers some. `told` loads what one remembers."""
    assert result.rows is not None
    places = owners.values.to_frame("value").with_row_index("at").partition_by("value", as_dict=True)
    owned: dict[str, list[tuple[str | None, str]]] = defaultdict(list)
    for value, topics in owners.topics.items():
        for topic in topics:
            owned[topic.id].append((value, topic.name))
    shares = {}
    for topic_id in {*owned, *told}:
        values = [value for value, _ in owned[topic_id]]
        at = pl.concat([pl.Series("at", dtype=pl.UInt32), *(places[value,]["at"] for value in values)]).sort()
        names = tuple(dict.fromkeys(name for _, name in owned[topic_id]))
        share = Share(result.evaluation, names, _scope(owners.grouping, values) if applies else "")
        alerted = told[topic_id]() if topic_id in told else Alerted()
        shares[topic_id] = _observe_share(result, share, at, alerted, rekeyed, run)
    return shares


def _observe_share(
    result: EvaluatedRows, share: Share, at: pl.Series, told: Alerted, rekeyed: pl.DataFrame | None, run: RunContext
) -> Observed:
    assert result.rows is not None
    whole, every, own = result.evaluation, result.rows, _rows_at(result.rows, at)
    was_told = pl.col("row_key").is_in(told.rows["row_key"].implode())
    absent = None if result.absent is None else result.absent.filter(~IS_ACCEPTED, was_told)
    evaluation = _evaluation_of(whole, own, absent, run)
    endings = endings_of(whole, own, run)
    # The rows that it was told of, that still fail, and that are no longer its own.
    marks = every.marks if told.rows.height else every.marks.clear()
    lost = marks.with_row_index("at").filter(was_told, ~pl.col("at").is_in(at.implode()))
    if urgency_of(evaluation) is Urgency.CLEAR and lost.height:  # a recovery says what became of them
        own = _rows_at(every, pl.concat([at, lost["at"]]).sort())
    observed = observe(evaluation, own, told, absent, rekeyed)
    moved = lost.filter(IS_NEW & (urgency_of(whole) is not Urgency.CLEAR))
    if moved.height and every.topics is not None:
        new_owners = every.topics.gather(moved["at"]).explode().drop_nulls().unique().sort()
        share = replace(share, moved_to=listed(new_owners))
        observed = replace(observed, moved=moved.lazy().select("row_key").unique())
    share = replace(share, evaluation=evaluation, is_whole=_new_rows(evaluation) == _new_rows(whole) > 0)
    return replace(observed, share=share, endings=endings)


def _evaluation_of(whole: Evaluation, own: SortedRows, absent: pl.DataFrame | None, run: RunContext) -> Evaluation:
    """The test's evaluation, with nothing in it that counts or names another topic's rows."""
    identity, is_new = replace(own.layout.identity, hashed=()), own.marks.select(IS_NEW).to_series()
    # A known row has no owner once it is fixed, so the fixed rows are those that the topic was told of.
    gone = empty_frame(LOWERED) if absent is None else absent.filter(absence=Absence.FIXED.value)
    counts, records = count_rows(own.rows, identity, own.marks, gone, None)
    evaluation = replace(
        whole,
        outcome=replace(whole.outcome, failures=counts.total),
        verdict=whole.verdict if is_new.any() else Verdict.FORGIVEN if len(is_new) else Verdict.PASS,
        counts=counts,
        records=records,
        samples=tuple(sample_rows(own)) if is_new.any() else (),
        expired=tuple(expired_over(own.rows, is_new, whole.expired, run.as_of, run.settings.timezone)),
        lowered=whole.lowered and is_new.any(),
        revision=None,
    )
    if _new_rows(evaluation) == _new_rows(whole):
        return evaluation
    lapsed = own.marks["position"].filter(is_new).count()
    remark = f"{lapsed:,} of these had been accepted. That has run out, or the fault has changed."
    return replace(evaluation, changed_values=(), remarks=(remark,) if lapsed else ())


def _new_rows(evaluation: Evaluation) -> int:
    return evaluation.counts_for_people.new if evaluation.counts_for_people else 0


def _rows_at(rows: SortedRows, at: pl.Series) -> SortedRows:
    failing, watched = rows.rows, rows.rows.watched
    if watched and watched.values.width:
        conditions = tuple(replace(each, gap=each.gap.gather(at)) for each in watched.conditions)
        watched = replace(watched, values=watched.values[at], conditions=conditions)
    some = FailingRows(failing.values[at], failing.kinds, failing.meaning, watched=watched)
    return SortedRows(some, rows.layout, rows.marks[at], rows.exceptions, rows.known)


def _scope(grouping: str, values: Sequence[str | None]) -> str:
    named = listed((one_line(value, 80) for value in values if value is not None), _MOST_VALUES_NAMED)
    parts = [f"{grouping} {named}"] if named else []
    return "; ".join(parts + ([f"no single {grouping} that has a team"] if None in values else []))
