"""The backlog as it stood after one run: what the page and the workbook are drawn from."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any

import polars as pl

from runner.config.settings import Settings
from runner.errors import bad_input
from runner.model.enums import Verdict
from runner.model.rows import MEASURE, Guarantee, KeySource
from runner.model.trace import Trace
from runner.privacy.samples import masked_scope
from runner.reports.failing_rows import FailingRowReader, Where
from runner.reports.reader import PersonalColumns, RecordedResult
from runner.reports.timeline import (
    COUNTS,
    Counts,
    Timeline,
    carried_forward,
    last_of_each_step,
    read_timeline,
    tests_in_project,
    totals,
)
from runner.state.history.store import History
from runner.state.history.tables import EXCEPTIONS, RESULTS
from runner.text.phrases import did_you_mean, listed, plural

SOON_DAYS = 14
NO_TOPIC = "(no topic)"
_GRAVEST_FIRST = (Verdict.FAIL, Verdict.ERROR, Verdict.WARN, Verdict.SKIPPED, Verdict.FORGIVEN, Verdict.PASS)
_NEEDS_ATTENTION = _GRAVEST_FIRST[:3]
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_LOADED = pl.col("new").is_not_null()
_PRUNED = pl.col("pruned")
_HAS_ROWS = pl.sum_horizontal(COUNTS) > 0
_PLACE = ["exception_file", "exception_line"]
# Lines move when the file is edited, so between runs an exception is known by what it says.
_SAME_EXCEPTION = ["exception_file", "package", "test_name", "scope", "reason"]


@dataclass(frozen=True)
class BacklogTest:
    """A test's latest verdict, and its latest loaded rows, which may be from an earlier run."""

    id: str
    name: str
    topics: tuple[str, ...]
    latest: RecordedResult
    # The latest result with loaded rows, or else `latest`.
    loaded: RecordedResult
    in_this_run: bool
    # The rest obeys `--where`.
    counts: Counts | None
    dbt_count: int | None
    trend: Sequence[int]
    oldest_known: date | None
    trace: Trace
    # It takes all the new rows, also those that `--where` leaves out.
    accept_command: str | None
    # It fails or warns, but only on rows that `--where` leaves out.
    fails_elsewhere: bool

    @property
    def verdict(self) -> Verdict:
        return self.latest.verdict

    @property
    def status_only(self) -> bool:
        """Whether the verdict came without rows."""
        return self.latest["new"] is None

    @property
    def needs_attention(self) -> bool:
        return self.verdict in _NEEDS_ATTENTION and not self.fails_elsewhere

    @property
    def needs_end(self) -> bool:
        """Whether its rows can be accepted only with `--until`."""
        return self.loaded.guarantee is Guarantee.NONE or self.loaded["key_source"] == KeySource.COUNT

    @property
    def key_is_masked(self) -> bool:
        """Then a report can't name a row to `known accept`."""
        return not self.loaded.masked_columns.isdisjoint(self.loaded.key_columns)

    @property
    def urgency(self) -> tuple[object, ...]:
        """Sorts the test that someone should look at first to the top: the gravest, then the furthest upstream."""
        upstream = math.inf if self.trace.position is None else self.trace.position
        most_rows = [-count for count in self.counts or Counts()]
        return not self.needs_attention, _GRAVEST_FIRST.index(self.verdict), upstream, most_rows, self.name

    @property
    def columns(self) -> list[str]:
        """What identifies a row comes first, after a measure in words."""
        rows = self.loaded
        leading = (*[MEASURE] * rows.is_measure, *(rows["shown_columns"] or ()), *rows.key_columns)
        return [name for name in dict.fromkeys((*leading, *rows.columns)) if name in rows.columns]

    @property
    def notes(self) -> list[str]:
        """Why its counts may be old or partial, and then the run's own notes."""
        notes = [] if self.in_this_run else [f"Not in this run. It last ran on {day_in_words(self.latest['day'])}."]
        if self.verdict is Verdict.ERROR:
            notes.append("The test could not run.")
        elif self.verdict is Verdict.SKIPPED:
            notes.append("The test was skipped.")
        elif self.latest["sampled"]:
            notes.append("It ran under --empty or --sample, so its rows are not counted.")
        elif self.status_only and self.dbt_count:
            notes.append(f"dbt counted {plural(self.dbt_count, 'failure')}, which the totals leave out.")
        if self.status_only and self.counts and self.counts.total:
            day = day_in_words(self.loaded["day"])
            notes.append(f"Its rows and counts are those of {day}, the last that were loaded.")
        if self.fails_elsewhere:
            notes.append("Its new rows are all outside this report's filter.")
        return [*notes, *self.latest.notes]


@dataclass(frozen=True)
class ExceptionUse:
    """One row of an exceptions file."""

    place: str
    tests: tuple[str, ...]
    scope: str
    reason: str
    owner: str
    ticket: str | None
    expires_on: date | None
    days_left: int | None
    covered: int | None
    covers_nothing: bool

    @property
    def expired(self) -> bool:
        return self.days_left is not None and self.days_left < 0

    @property
    def expires_soon(self) -> bool:
        return self.days_left is not None and 0 <= self.days_left <= SOON_DAYS


@dataclass(frozen=True)
class Backlog:
    """How things stood after one run."""

    title: str
    run_id: str
    started_at: datetime
    as_of: date
    # The run's place on the chart, which ages are counted from.
    day: date
    ci_url: str | None
    topic: str | None
    where: str | None
    # The chart's steps: days, or the moments of runs if all were on one day.
    steps: Sequence[date]
    overall: Sequence[Counts]
    by_topic: Mapping[str, Sequence[Counts]]
    fixed: int | None
    tests: Sequence[BacklogTest]
    exceptions: Sequence[ExceptionUse]
    problems: Sequence[str]
    caveats: Sequence[str]
    _reader: FailingRowReader = field(compare=False)
    _counted: pl.DataFrame = field(compare=False)

    def rows(self, most_bytes: int | None = None) -> dict[str, pl.DataFrame]:
        """Reads each test's failing rows, masked. See `FailingRowReader.rows`."""
        return self._reader.rows(self._counted, {test.id: test.loaded for test in self.tests}, most_bytes)


def day_in_words(day: date, with_year: bool = True) -> str:
    """Such as 9 Feb 2013, whatever the machine's language."""
    return f"{day.day} {_MONTHS[day.month - 1]}" + (f" {day.year}" if with_year else "")


def read_backlog(
    history: History, settings: Settings, run_id: str | None, topic: str | None, where: Where | None = None
) -> Backlog:
    """The backlog after a run, by default the newest."""
    timeline, results = read_timeline(history, run_id, settings.timezone.key)
    personal = PersonalColumns(history, results)
    results, caveats = results.drop_nulls("n"), []
    if where and (gone := _steps_without_rows(results, timeline)):
        timeline = timeline.after(max(gone))
        caveats.append(f"The rows of older runs have been pruned, so the chart starts on {timeline.steps['day'][0]}.")
    reader = FailingRowReader(history, timeline, where, settings.timezone.key)
    present = tests_in_project(results, timeline)
    now = present.filter(pl.col("step") == timeline.steps.height - 1)
    if topic is not None:
        topic = _find_topic(_last(results), topic)
        results = _of(results, _last(results).filter(pl.col("topics").list.contains(topic)))

    loaded = results.filter(_LOADED)
    if where:
        results, loaded, left_out = _within(where.with_filterable(results, personal))
        if names := sorted(_of(left_out, now)["test_name"]):
            lacking = f"{plural(len(names), 'test')} with failing rows can't be filtered by {listed(where.values)}"
            caveats.append(f"{lacking}, so this report leaves out: {listed(names)}.")
    counted = last_of_each_step(loaded, timeline)
    if where:
        counted = reader.recounted(counted.filter(~_PRUNED))
    grid = carried_forward(counted, _of(present, results))
    latest, counted = _of(_last(results), now), _of(_last(counted), now)
    if (gone_tests := pl.concat([rows.filter(_PRUNED)["test"] for rows in (latest, counted)]).unique()).len():
        latest, counted = (rows.filter(~pl.col("test").is_in(gone_tests.implode())) for rows in (latest, counted))
        caveats.append(f"This report does not list {plural(gone_tests.len(), 'test')} whose last run has been pruned.")
    tests = _tests(settings, reader, personal, topic, latest, counted, grid)

    named = pl.when(pl.col("topics").list.len() > 0).then("topics").otherwise([NO_TOPIC])
    routes = _last(results).select("test", topics=named).explode("topics")
    by_topic = {} if topic else grid.join(routes, on="test").partition_by("topics", as_dict=True)
    by_name = {name: test for test in tests for name in (test.latest["unique_id"], test.id)}
    exceptions, run = _exception_uses(reader, counted, by_name), timeline.run
    problems = [f"{each.place}: {each.message}" if each.file else each.message for each in run.problems]
    # Problems belong to the whole run, so they may name other teams' tests, or quote a value that is now masked.
    if problems and (topic or any(test.in_this_run and test.latest.may_quote_personal_data for test in tests)):
        problems = [f"The run had {plural(len(problems), 'problem')}, which its own output lists."]
    project = timeline.runs["root_package"].forward_fill()[-1]
    first_run = timeline.runs.filter(day=timeline.steps["day"][0])["n"][0]
    return Backlog(
        title=" · ".join(str(part) for part in ("Data tests", project, settings.env, topic, where) if part),
        run_id=run.run_id,
        started_at=run.started_at.astimezone(settings.timezone),
        as_of=timeline.runs["as_of"][-1],
        day=timeline.runs["day"][-1],
        ci_url=run.ci_url,
        topic=topic,
        where=str(where) if where else None,
        steps=timeline.steps["label"].to_list(),
        overall=totals(grid, timeline),
        by_topic={str(name): totals(part, timeline) for (name,), part in by_topic.items()},
        fixed=None if where else int(results.filter(pl.col("n") >= first_run)["fixed"].sum()),
        tests=sorted(tests, key=lambda test: test.urgency),
        exceptions=exceptions,
        problems=problems,
        caveats=[*_coverage_caveats(tests, history, timeline), *caveats],
        _reader=reader,
        _counted=counted,
    )


def _tests(
    settings: Settings,
    reader: FailingRowReader,
    personal: PersonalColumns,
    topic: str | None,
    latest: pl.DataFrame,
    counted: pl.DataFrame,
    grid: pl.DataFrame,
) -> list[BacklogTest]:
    """Joins each test's latest result, its latest counted one, and its counts at each step."""
    runs, where = reader.timeline.runs, reader.where

    def in_full(results: pl.DataFrame) -> dict[str, RecordedResult]:
        """The summary's columns and `day`, with the other stored columns but the SQL."""
        key = ["run_id", "unique_id"]
        unread = {*results.columns, "compiled_sql"} - {*key}
        rest = reader.history.read(RESULTS, sorted({*results["run_id"]}), lambda rows: rows.drop(unread, strict=False))
        return {
            each["test"]: RecordedResult(each, personal.marked_after(each["run_id"], each["test"], each["table_name"]))
            for each in results.join(rest, on=key).join(runs.select("n", "day"), on="n").to_dicts()
        }

    trends = grid.group_by("test").agg(trend=pl.sum_horizontal(COUNTS).sort_by("step"))
    needs_no_package = pl.col("package").is_in(runs["root_package"].implode()) & pl.col("test_name").is_unique()
    latest = latest.with_columns(name=pl.when(needs_no_package).then("test_name").otherwise("test"))
    oldest, with_rows, shown, tests = reader.oldest_known(counted), in_full(counted), set(latest["unique_id"]), []
    for test, result in in_full(latest.join(trends, on="test")).items():
        loaded, name = with_rows.get(test, result), result["name"]
        counts = Counts(*(loaded[status] for status in COUNTS)) if test in with_rows else None
        has_new = bool(counts and counts.new)
        acceptable = has_new and loaded["run_id"] == result["run_id"] and not result["name_is_shared"]
        tests.append(
            BacklogTest(
                id=test,
                name=name,
                topics=(topic,) if topic else tuple(result["topics"] or ()),
                latest=result,
                loaded=loaded,
                in_this_run=result["n"] == runs.height - 1,
                counts=counts,
                dbt_count=None if where else result["num_failing_rows"],
                trend=result["trend"],
                oldest_known=oldest.get(test),
                trace=_trace_within(result.trace, shown, filtered=where is not None),
                accept_command=settings.accept_command(name, "--run", result["run_id"]) if acceptable else None,
                fails_elsewhere=bool(where and result["new"] and not has_new),
            )
        )
    return tests


def _trace_within(trace: Trace, shown: Collection[str], filtered: bool) -> Trace:
    """Without other teams' tests downstream, or figures of rows that `--where` leaves out."""
    if filtered:
        return replace(trace, records=None, cause=None, followers=(), traits=())
    return replace(trace, followers=tuple(link for link in trace.followers if link.unique_id in shown))


def _find_topic(latest: pl.DataFrame, asked: str) -> str:
    """The topic as the history spells it."""
    topics: list[str] = sorted(latest["topics"].explode().drop_nulls().unique())
    found = next((topic for topic in topics if topic.lower() == asked.lower()), None)
    if found is None:
        hint = did_you_mean(asked, topics) or (f" The topics are {listed(topics)}." if topics else " Leave it out.")
        raise bad_input("unknown_topic", f"No test in the history is routed to the topic '{asked}'.{hint}")
    return found


def _last(results: pl.DataFrame) -> pl.DataFrame:
    return results.unique("test", keep="last", maintain_order=True)


def _of(rows: pl.DataFrame, tests: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("test").is_in(tests["test"].unique().implode()))


def _steps_without_rows(results: pl.DataFrame, timeline: Timeline) -> list[int]:
    """The steps whose counts can't be filtered, because they come from a run whose rows have been pruned."""
    counted = last_of_each_step(results.filter(_LOADED), timeline)
    until = pl.col("step").shift(-1).over("test").fill_null(timeline.steps.height) - 1
    return counted.with_columns(until=until).filter(_PRUNED)["until"].to_list()


def _within(results: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Under `--where`: the results to show, those that can be counted, and the failing tests that are left out."""
    latest = _last(results.filter(_LOADED))
    unfit = latest.filter(_HAS_ROWS & ~pl.col("filterable"))
    countable = _of(results, results.filter("filterable").join(unfit, on="test", how="anti"))
    # A failure without rows can't be filtered, and might be about the wanted rows, so it is shown.
    rowless = _last(results).filter(pl.col("status").is_in([each.value for each in _NEEDS_ATTENTION]) & ~_HAS_ROWS)
    shown = pl.concat([countable.select("test"), rowless.select("test")])
    loaded = countable.filter(_LOADED & (pl.col("filterable") | ~_HAS_ROWS))
    return _of(results, shown), loaded, unfit.join(shown, on="test", how="anti")


def _coverage_caveats(tests: Sequence[BacklogTest], history: History, timeline: Timeline) -> list[str]:
    caveats, ran = [], sum(test.in_this_run for test in tests)
    if ran < len(tests):
        covered = f"This run covered {f'{ran:,}' if ran else 'none'} of the {plural(len(tests), 'test')}."
        caveats.append(f"{covered} A test that it left out is shown as it stood when it last ran.")
    if ran < len(tests) and timeline.thinned:
        caveats.append("Other runs of this day have been pruned, so such a test may be shown as it stood before them.")
    if skipped := len(set(history.skipped)):
        caveats.append(f"{plural(skipped, 'file')} of the history could not be read, so figures may be out of date.")
    return caveats


def _exception_uses(
    reader: FailingRowReader, counted: pl.DataFrame, tests: Mapping[str, BacklogTest]
) -> list[ExceptionUse]:
    """`tests` are those of the report by unique id and by `package.name`. Exceptions of others are left out."""
    runs = reader.timeline.runs
    parsed = runs.filter(pl.col("project_tests").is_not_null())
    rows = reader.history.read(EXCEPTIONS, parsed["run_id"].tail(1).to_list(), lenient=True)
    by_place: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in _with_coverage(rows, reader, counted).iter_rows(named=True):
        row["test"] = tests.get(row["unique_id"]) or tests.get(f"{row['package']}.{row['test_name']}")
        by_place[f"{row['exception_file']}:{row['exception_line']}"].append(row)
    uses = []
    for place, every in by_place.items():
        if own := [row for row in every if row["test"]]:
            first, covered = own[0], [row["shown"] for row in own if row["shown"] is not None]
            days_left = (first["expires_on"] - runs["as_of"][-1]).days if first["expires_on"] else None
            masked = {name for row in own for name in row["test"].loaded.masked_columns}
            uses.append(
                ExceptionUse(
                    place=place,
                    tests=tuple(row["test"].name for row in own),
                    scope=masked_scope(first["scope"], masked),
                    reason=first["reason"],
                    owner=first["owner"],
                    ticket=first["ticket"],
                    expires_on=first["expires_on"],
                    days_left=days_left,
                    covered=sum(covered) if covered else None,
                    covers_nothing=all(row["num_covered"] == 0 for row in every),
                )
            )
    return sorted(uses, key=_exception_urgency)


def _with_coverage(rows: pl.DataFrame, reader: FailingRowReader, counted: pl.DataFrame) -> pl.DataFrame:
    """Fills `num_covered` for tests that the run left out, and adds `shown`, which obeys `--where`."""
    test = ["run_id", "unique_id"]
    counted = counted.join(rows, on=["package", "test_name"], how="semi")
    measured = reader.history.read(EXCEPTIONS, sorted(counted["run_id"].unique()), lenient=True)
    measured = measured.join(counted, on=test, how="semi")
    if reader.where:
        matching = reader.per_test(counted, lambda rows: rows.group_by(*test, *_PLACE).len("shown"))
        measured = measured.join(matching, on=[*test, *_PLACE], how="left").with_columns(pl.col("shown").fill_null(0))
    else:
        measured = measured.with_columns(shown="num_covered")
    sums = measured.group_by(_SAME_EXCEPTION).agg(pl.col("shown").max(), earlier=pl.col("num_covered").max())
    joined = rows.join(sums, on=_SAME_EXCEPTION, how="left", maintain_order="left")
    joined = joined.with_columns(pl.coalesce("num_covered", "earlier"))
    return joined if reader.where else joined.with_columns(shown="num_covered")


def _exception_urgency(use: ExceptionUse) -> tuple[bool, bool, bool, float]:
    days_left = math.inf if use.days_left is None else abs(use.days_left)
    return not use.expires_soon, not use.expired, not use.covers_nothing, days_left
