"""The alerts about a test's failing rows: what is kept of the rows until the run ends, and their digest item."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

import polars as pl

from runner.alerts.concerns import Concern, ConcernKind, ConcernOfTest, Item, Section, urgency_of
from runner.alerts.decision import (
    COUNT_KEY,
    IS_COUNT,
    NO_KEY,
    SEEN_ROW,
    TOLD_ROW,
    Decision,
    Memory,
    Observation,
    Urgency,
    digests,
    has_row_keys,
    is_accounted_for,
    moved_rows,
)
from runner.alerts.samples import digest_samples
from runner.alerts.topics import Topic
from runner.model.coverage import COVERAGE_COLUMNS
from runner.model.enums import AlertKind, RowStatus, Verdict
from runner.model.evaluation import Evaluation, Sample, SortedRows
from runner.model.exception_rule import ExceptionRule
from runner.model.frames import empty_frame
from runner.model.trace import Trace
from runner.model.tracking import Absence
from runner.text.phrases import plural
from runner.triage.absence import GONE, IS_ACCEPTED
from runner.triage.evidence import ALERTED_ROW, Alerted
from runner.triage.known_rows import IS_EXCEPTED, IS_KNOWN, IS_NEW, MARKS

_MOST_FORGIVERS = 5
_STATE_OF_ROW = ("row_key", "copies", "gaps", "record_time", "accepted_at")


@dataclass(frozen=True)
class EndingAcceptance:
    """An acceptance that ends soon, with how many of its rows still fail."""

    by: str
    reason: str
    until: date
    rows: int


@dataclass(frozen=True)
class Share:
    """One topic's part of a test that has `notify_by`."""

    evaluation: Evaluation  # of its own rows alone
    topics: tuple[str, ...]  # its names
    scope: str  # which rows these are, as in "region N"
    is_whole: bool = False  # it has every new row of the test
    moved_to: str = ""  # the topics that have taken rows from it


@dataclass(frozen=True)
class Observed:
    """All that alerts need of a test's rows, so that the rows can be let go. Each frame is None if it has no rows."""

    # For each key with a new row: `_STATE_OF_ROW`, and how many of its rows are `new`.
    keys: pl.LazyFrame | None = None
    # For each key that was told and still fails: `row_key`, `row_status`, its copies `now`, and `forgiven_by`.
    told_keys: pl.LazyFrame | None = None
    # The `row_key` of each that was told, does not fail, and is not proved to be fixed.
    unresolved: pl.LazyFrame | None = None
    # For rows that were told under another key: that `old_row_key`, and `_STATE_OF_ROW`.
    rekeyed: pl.LazyFrame | None = None
    # A few new rows, those that no topic has heard of first.
    samples: Sequence[Sample] = field(default_factory=tuple)
    in_doubt: bool = False
    # A table looks empty or half loaded, going by the known rows or the told ones.
    table_shrank: bool = False
    # Where some topics may be told nothing: each told `row_key` that is proved to be gone, and the copies to `keep`.
    gone: pl.LazyFrame | None = None
    holds_lifted: bool = False
    # Told rows have gone from a window that moves, and could not be looked up.
    maybe_too_old: bool = False
    # For a test whose rows could not be compared: the most that can have been forgiven or told.
    accounted_for: int | None = None
    endings: tuple[EndingAcceptance, ...] = ()

    # Where `notify_by` has divided the rows: each topic's part by its id, and the topics that have rows.
    shares: Mapping[str, Observed] | None = None
    topics: tuple[Topic, ...] | None = None
    has_unowned_rows: bool = True  # some new rows go to the usual topics
    # The grouping could not be read, so the rows are not divided.
    owners_unknown: bool = False
    # In a topic's part: what the part is, and the `row_key` of each that it was told of and that is now another's.
    share: Share | None = None
    moved: pl.LazyFrame | None = None

    def kept_by(self, keep: Callable[[pl.DataFrame], pl.LazyFrame]) -> Observed:
        """The same, with each frame passed through `keep`, which may move it to disk."""
        frames = {name: keep(value.collect()) for name, value in vars(self).items() if isinstance(value, pl.LazyFrame)}
        shares = self.shares and {topic_id: each.kept_by(keep) for topic_id, each in self.shares.items()}
        return replace(self, shares=shares, **frames) if frames or shares else self  # type: ignore[arg-type]


def by_key(marks: pl.DataFrame, weight: pl.Expr) -> pl.DataFrame:
    """`_STATE_OF_ROW` for each key, with its gravest `row_status` and its `new` rows, each counted by `weight`.

    A key's known copies count too, so that one more is news after an accept.
    """
    groups = (
        marks.lazy()
        .with_row_index("at")
        .group_by(pl.col("row_key").hash(0), pl.col("row_key").hash(1).alias("other_hash"))  # keys can be very long
        .agg(
            pl.first("at"),
            pl.max("gaps", "record_time", "accepted_at", "position", "exception"),
            pl.min("row_status"),
            now=pl.sum("copies"),
            copies=pl.col("copies").filter(~IS_EXCEPTED).sum(),
            new=(weight * IS_NEW).sum(),
        )
        .collect()
    )
    return groups.with_columns(marks["row_key"][groups["at"]])


def alerted_rows(memories: Sequence[Memory], rekeyed: pl.DataFrame | None) -> Alerted:
    """The rows that any of these topics has been told of."""
    if not memories:
        return Alerted()
    newest = max(memories, key=lambda memory: (has_row_keys(memory), memory.last_told))
    told = pl.concat(_with_todays_keys(memory.told, rekeyed) for memory in memories)
    rows = told.group_by("row_key", *COVERAGE_COLUMNS).agg(pl.max("copies", "record_time"))
    return Alerted(rows.select(ALERTED_ROW.names()), newest.identity, newest.key_kinds)


def with_absence(observed: Observed, evaluation: Evaluation, absent: pl.DataFrame | None) -> Observed:
    """Adds what the absent rows show of the whole test, whoever owns them."""
    if absent is None:
        return observed
    observed = replace(observed, table_shrank=bool((absent["absence"] == Absence.TABLE_SHRANK.value).any()))
    if not (evaluation.uncompared or observed.owners_unknown):
        return observed
    keys = absent.filter(~IS_ACCEPTED).group_by("row_key").agg(pl.max("keep"), pl.col("absence").is_in(GONE).all())
    gone = keys.filter("absence").drop("absence")
    return replace(observed, gone=gone.lazy() if gone.height else None)


def observe(
    evaluation: Evaluation,
    rows: SortedRows | None,
    alerted: Alerted,
    absent: pl.DataFrame | None,
    rekeyed: pl.DataFrame | None,
) -> Observed:
    """`absent` is from `explain_absence`."""
    observed = Observed(rekeyed=None if rekeyed is None else rekeyed.lazy(), in_doubt=evaluation.outcome.sampled)
    if absent is not None:
        told, absence = absent.filter(~IS_ACCEPTED), pl.col("absence")
        reasons = set(told["absence"].unique())
        observed = replace(
            observed,
            unresolved=told.lazy().filter(~absence.is_in(GONE)).select("row_key"),
            in_doubt=observed.in_doubt or Absence.TABLE_SHRANK.value in reasons,
            maybe_too_old=Absence.MAYBE_TOO_OLD.value in reasons,
        )
    if rows is None or not rows.marks.height:
        return observed
    was_told = pl.col("row_key").is_in(alerted.rows["row_key"].implode())
    if urgency_of(evaluation) is Urgency.CLEAR:
        return replace(observed, told_keys=_fates(by_key(rows.marks.filter(was_told), pl.lit(1)), rows).lazy())
    weight = pl.col("copies") if evaluation.records and rows.layout.identity.weighted else pl.lit(1)
    new_keys = rows.marks.select(pl.col("row_key").filter(IS_NEW).hash()).to_series()
    keys = by_key(rows.marks.filter(pl.col("row_key").hash().is_in(new_keys.implode())), weight).filter(IS_NEW)
    untold = keys.filter(~was_told | pl.col("accepted_at").is_not_null())["row_key"]
    samples = digest_samples(evaluation, rows, untold if alerted.rows.height else None) if keys.height else ()
    return replace(observed, keys=keys.lazy().select(*_STATE_OF_ROW, "new") if keys.height else None, samples=samples)


@dataclass(frozen=True)
class FixedRows(ConcernOfTest):
    """A test's rows, for a topic that this run tells nothing. It forgets the fixed ones, so that a relapse is news."""

    kind = ConcernKind.ROWS
    gone: pl.LazyFrame

    @cached_property
    def observation(self) -> Observation:
        layout = self.evaluation.layout
        assert layout is not None
        return Observation(
            Urgency.CLEAR,
            empty_frame(SEEN_ROW),
            self.evaluation.outcome.coverage,
            identity=layout.identity,
            key_kinds=layout.kinds,
            only_forgets=self.gone.collect(),
        )


@dataclass(frozen=True)
class RowsOfTest(ConcernOfTest):
    """A test's new rows."""

    kind = ConcernKind.ROWS
    observed: Observed = field(default_factory=Observed)
    trace: Trace = field(default_factory=Trace)
    # The ids of the topics that get rows only by `notify_by`.
    owners: frozenset[str] = frozenset()
    others_fail: bool = False  # for a topic's part: the test has new rows, whether or not they are in it

    @property
    def urgency(self) -> Urgency:
        return urgency_of(self.evaluation)

    def for_topic(self, topic_id: str) -> Concern | None:
        observed, evaluation, is_clear = self.observed, self.evaluation, self.urgency is Urgency.CLEAR
        silent = None if observed.gone is None else FixedRows(evaluation, observed.gone)
        if evaluation.uncompared:
            return silent
        if observed.shares is None:
            if topic_id not in self.owners:
                return silent if observed.owners_unknown and is_clear else self
            # The rows are not divided by owner, so an owner's topic is told only that the test has stopped failing.
            return silent if observed.owners_unknown or evaluation.outcome.failing else self
        own = observed.shares.get(topic_id)
        if own is None or (share := own.share) is None:
            return None
        own, trace = replace(own, holds_lifted=observed.holds_lifted), self.trace
        if share.is_whole:
            return RowsOfTest(replace(share.evaluation, remarks=evaluation.remarks), own, trace)
        # Clues describe all the rows, so a topic with only some gets none. It gets the cause if that covers them all.
        counts = share.evaluation.counts_for_people
        cause = replace(trace.cause, shared=counts.new) if trace.cause and trace.folded and counts else None
        trace = replace(trace, records=cause.shared if cause else None, cause=cause, followers=(), traits=())
        return RowsOfTest(share.evaluation, own, trace, others_fail=not is_clear)

    @cached_property
    def observation(self) -> Observation:
        evaluation, observed, layout = self.evaluation, self.observed, self.evaluation.layout
        outcome, identity, rows = evaluation.outcome, layout.identity if layout else NO_KEY, empty_frame(SEEN_ROW)
        if self.urgency is not Urgency.CLEAR and observed.keys is not None:
            rows = observed.keys.collect()
        elif self.urgency is not Urgency.CLEAR:  # only dbt's count is known
            key = digests(pl.Series([outcome.hashed_count]))[0] if outcome.hashed_count else COUNT_KEY
            identity, rows = NO_KEY, pl.DataFrame([(key, max(outcome.failures, 1), None)], SEEN_ROW, orient="row")
        forgiven = None if observed.told_keys is None else observed.told_keys.filter(~IS_NEW).select("row_key", "now")
        return Observation(
            self.urgency,
            rows,
            outcome.coverage,
            _keys(observed.unresolved),
            _keys(observed.moved),
            in_doubt=observed.in_doubt or outcome.sampled,
            holds_lifted=observed.holds_lifted,
            label=evaluation.test.name,
            identity=identity,
            key_kinds={name: kind for name, kind in layout.kinds.items() if name in identity.columns} if layout else {},
            meta=evaluation.test.meta,
            by_status=outcome.failing and layout is None,
            counts_rows=evaluation.test.thresholds.counts_rows and not outcome.hashed_count,
            forgiven=None if forgiven is None else forgiven.collect(),
        )

    def recalled(self, memory: Memory) -> Memory:
        """The memory with its rows under the test's present key, so that a change of key repeats no alert."""
        rekeyed, layout = self.observed.rekeyed, self.evaluation.layout
        if rekeyed is None or layout is None:
            return memory
        told = _with_todays_keys(memory.told, rekeyed.collect())
        return replace(memory, told=told, identity=layout.identity, key_kinds=self.observation.key_kinds)

    def item(self, decision: Decision, memory: Memory | None) -> Item:
        evaluation, counts, share = self.evaluation, self.evaluation.counts, self.observed.share
        item = replace(super().item(decision, memory), counts=counts, records=evaluation.records)
        item = replace(item, topics=share.topics, scope=share.scope) if share else item
        moved = moved_rows(self.observation, memory)["row_key"] if memory else pl.Series(dtype=pl.String)
        if decision.kind is AlertKind.RECOVERY and memory:
            settled = memory.told.filter(is_accounted_for(self.observation, memory))
            details, section = self._recovery(settled, moved)
            if unseen := memory.told.height - settled.height:
                details.append(f"{plural(unseen, 'other row')} may still be bad: the check no longer looks there.")
            section = section or (Section.UNSEEN if self.observed.maybe_too_old else None)
            return replace(item, details=tuple(details), section=section)

        details = [*evaluation.remarks, *evaluation.changed_values]
        details += [f"Of the rows reported before, {len(moved):,} {self._moved}."] if len(moved) else []
        if self.observed.owners_unknown:
            details.append("These rows could not be sent to their own teams, so all of them are here.")
        item = replace(item, trace=self.trace, expired=evaluation.expired, is_measure=evaluation.is_measure)
        if counts is None or not counts.total:
            failures = evaluation.outcome.failures
            found = f"It found {plural(failures, 'failure')}." if failures else "It expected rows, and found none."
            return replace(item, details=(*(evaluation.outcome.message.splitlines()[:3] or [found]), *details))
        if memory and memory.told["copies"].sum() and self.observed.keys is not None:
            untold = self.observation.rows.filter(pl.col("row_key").is_in(decision.untold.implode()))
            item = replace(item, untold=int(untold["new"].sum()))
        if not (samples := self.observed.samples):
            found = f"It found {plural(counts.new, 'row')} with no key to show here. The report has them in full."
            details.insert(0, found)
        accept_as = evaluation.test.handle if evaluation.acceptable and not evaluation.needs_end else None
        return replace(item, details=tuple(details), samples=samples, accept_as=accept_as)

    @property
    def _moved(self) -> str:
        to = self.observed.share.moved_to if self.observed.share else ""
        return f"moved to {to}, and not fixed" if to else "no longer sent to any team, and not fixed"

    def _recovery(self, told: pl.DataFrame, moved: pl.Series) -> tuple[list[str], Section | None]:
        """What became of the told rows, and the section that says so if any is still bad."""
        evaluation, counts, keys = self.evaluation, self.evaluation.counts, self.observed.told_keys
        fixed = "fixed, or too old for the check to see" if self.observed.maybe_too_old else "fixed"
        if whole := evaluation.wholesale:
            covered = "The check still finds failures, and an exception now covers it."
            return [covered, _excepted(whole)], Section.FORGIVEN
        has_keys = told["row_key"].str.starts_with("{").any()  # and not only a count or digests
        if self.others_fail and told.height and not has_keys:
            return ["The check still fails, on rows that are sent to other teams."], Section.MOVED
        if keys is None or counts is None:
            under = evaluation.verdict is Verdict.WARN or evaluation.outcome.failures > 0
            return ["The failures are now under the check's threshold." if under else f"The rows were {fixed}."], None
        if not has_keys:
            if counts.new:
                return ["The rows that still fail are under the check's threshold."], None
            if not told.height:  # they left the memory in a run that sent nothing
                return [f"The rows were {fixed}."], None
            forgiven = "No new rows are left: those that still fail are accepted or covered by an exception."
            return [forgiven], Section.FORGIVEN
        told = told.filter(~IS_COUNT)
        # A key with fewer copies than were told, and none of them new, is back to what was known before.
        still = told.join(keys.collect(), on="row_key").filter((pl.col("now") >= pl.col("copies")) | IS_NEW)
        stayed = still.filter(~pl.col("row_key").is_in(moved.implode()))
        fates = dict(stayed["row_status"].value_counts().iter_rows())
        parts = [
            (told.height - still.height, fixed),
            (fates.get(RowStatus.KNOWN.value, 0), "accepted as known"),
            (fates.get(RowStatus.EXCEPTED.value, 0), "covered by an exception"),
            (fates.get(RowStatus.NEW.value, 0), "still failing, under the check's threshold"),
            (still.height - stayed.height, self._moved),
        ]
        summary = "Of the rows reported: " + "; ".join(f"{count:,} {fate}" for count, fate in parts if count) + "."
        forgivers = (
            still["forgiven_by"].drop_nulls().value_counts().sort("count", "forgiven_by", descending=[True, False])
        )
        lines = forgivers["forgiven_by"].head(_MOST_FORGIVERS).to_list()
        return [summary, *lines], Section.FORGIVEN if lines else Section.MOVED if len(moved) else None


def _keys(frame: pl.LazyFrame | None) -> pl.Series:
    return pl.Series(dtype=pl.String) if frame is None else frame.collect().to_series()


def _with_todays_keys(told: pl.DataFrame, rekeyed: pl.DataFrame | None) -> pl.DataFrame:
    if rekeyed is None:
        return told
    moved = told.select(pl.exclude(_STATE_OF_ROW), old_row_key="row_key").join(rekeyed, on="old_row_key")
    rest = told.filter(~pl.col("row_key").is_in(rekeyed["old_row_key"].implode()))
    return pl.concat([rest, moved.unique(["row_key", *COVERAGE_COLUMNS]).select(TOLD_ROW.names())])


def _fates(keys: pl.DataFrame, rows: SortedRows) -> pl.DataFrame:
    """Says for each key who forgave it, why and until when."""
    excepted = pl.Series([_excepted(each) for each in rows.exceptions], dtype=pl.String).gather(keys["exception"])
    accepted = pl.lit(None, pl.String)
    if rows.known is not None and keys.height:
        term = pl.format("until {}", "until").fill_null(_term(None))
        terms = rows.known.select("accepted_by", "reason", "until").collect()[keys["position"]]
        accepted = pl.lit(terms.select(pl.format("Accepted by {}, {}: {}", "accepted_by", term, "reason")).to_series())
    forgiven_by = pl.when(IS_KNOWN).then(accepted).when(IS_EXCEPTED).then(excepted)
    return keys.select("row_key", pl.col("row_status").cast(MARKS["row_status"]), "now", forgiven_by=forgiven_by)


def _excepted(exception: ExceptionRule) -> str:
    ticket = f" (ticket {exception.ticket})" if exception.ticket else ""
    return f"Excepted by {exception.owner}{ticket}, {_term(exception.expires_on)}: {exception.reason}"


def _term(last_day: date | None) -> str:
    return f"until {last_day}" if last_day else "with no end date"
