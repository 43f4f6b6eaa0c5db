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
from runner.model.enums import RowStatus, Verdict
from runner.model.grouping import Grouping
from runner.model.rows import MEASURE, Guarantee, KeySource, ValueKind
from runner.model.trace import Trace
from runner.privacy.samples import masked_key, masked_scope
from runner.reports.failing_rows import FailingRowReader, Where, with_groupings
from runner.reports.progress import BacklogProgress, Standing, first_step_with
from runner.reports.reader import PersonalColumns, RecordedRun, ResultRow
from runner.reports.records import different_records
from runner.reports.scope import (
    RESULT,
    Scope,
    fixes_in,
    has_grouping,
    shares_in,
    stored_shares,
    with_counts_of,
    with_present_topics,
    with_test,
)
from runner.reports.timeline import (
    COUNTS,
    Counts,
    Timeline,
    carried_forward,
    last_of_each_step,
    read_timeline,
    tests_in_project,
)
from runner.state.history.store import History
from runner.state.history.tables import EXCEPTIONS, RESULTS
from runner.text.phrases import did_you_mean, listed, plural
from runner.text.rows import describe_row

SOON_DAYS = 14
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
    latest: ResultRow
    # The latest result with loaded rows, or else `latest`.
    loaded: ResultRow
    in_this_run: bool
    # The title of the column that shows each of its groupings. It is one of the test's own if that is the same.
    groupings: Mapping[str, str]
    # The rest obeys `--topic` and `--where`.
    counts: Counts | None
    dbt_count: int | None
    trend: Sequence[int]
    oldest_known: date | None
    trace: Trace
    # It takes all the new rows, also those that `--where` leaves out, but none of another topic's.
    accept_command: str | None
    # It fails or warns, but only on rows that the filter leaves out.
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
    def columns(self) -> dict[str, ValueKind]:
        """What identifies a row comes first, after a measure in words, and then whose it is."""
        rows, titles = self.loaded, self.groupings.values()
        kinds = dict.fromkeys(titles, ValueKind.TEXT) | rows.columns
        leading = (*[MEASURE] * rows.is_measure, *(rows["shown_columns"] or ()), *rows.key_columns, *titles)
        return {name: kinds[name] for name in (*leading, *rows.columns) if name in kinds}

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
        if failed := self.latest["failed_groupings"]:
            notes.append(f"The look-up of {listed(failed)} failed, so it is not known whose its rows are.")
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
    overall: Standing
    # Empty in a topic's report.
    by_topic: Sequence[Standing]
    by_grouping: Mapping[str, Sequence[Standing]]
    tests: Sequence[BacklogTest]
    exceptions: Sequence[ExceptionUse]
    problems: Sequence[str]
    caveats: Sequence[str]
    _reader: FailingRowReader = field(compare=False)
    _counted: pl.DataFrame = field(compare=False)

    def rows(self, most_bytes: int | None = None) -> dict[str, pl.DataFrame]:
        """Reads each test's failing rows, masked. See `FailingRowReader.rows`."""
        rows = self._reader.rows(self._counted, {test.id: test.loaded for test in self.tests}, most_bytes)
        added = {
            test.id: {name: title for name, title in test.groupings.items() if title not in test.loaded.columns}
            for test in self.tests
        }
        return {test: with_groupings(of_test, added[test]) for test, of_test in rows.items()}

    def different_records(self) -> int | None:
        """The new rows, with each record counted once. None if no record fails twice."""
        return different_records(self._reader, self._counted, {test.id: test.loaded for test in self.tests})

    @property
    def steps(self) -> Sequence[date]:
        """The chart's steps: days, or the moments of runs if all were on one day."""
        return self.overall.steps

    @property
    def counts(self) -> Counts:
        return self.overall.series[-1]


def day_in_words(day: date, with_year: bool = True) -> str:
    """Such as 9 Feb 2013, whatever the machine's language."""
    return f"{day.day} {_MONTHS[day.month - 1]}" + (f" {day.year}" if with_year else "")


def read_backlog(
    history: History, settings: Settings, run_id: str | None, topic: str | None, where: Where | None = None
) -> Backlog:
    """The backlog after a run, by default the newest."""
    return backlog_of(read_timeline(history, run_id, settings.timezone.key), history, settings, topic, where)


def backlog_of(
    timeline: Timeline, history: History, settings: Settings, topic: str | None, where: Where | None
) -> Backlog:
    """Several reports can be drawn from one timeline."""
    personal = PersonalColumns(history, timeline.results)
    results = with_present_topics(timeline.results.drop_nulls("n"))
    groupings = _recorded_groupings(settings, results, personal)
    values = {name: where.values[name] for name in groupings if name in where.values} if where else {}
    topic = None if topic is None else _find_topic(results, settings, topic)
    scope, columns = Scope(topic, values), where and where.without(values)
    timeline, caveats = _filterable_steps(timeline, results, values, columns)
    reader = FailingRowReader(history, timeline, scope, columns)
    present = tests_in_project(results, timeline)
    now = present.filter(pl.col("step") == timeline.steps.height - 1)
    if topic:
        results = _of(results, results.filter(pl.col("topics").list.contains(topic)))

    results = scope.without_guesses(results)
    loaded = results.filter(_LOADED)
    if where:
        results = columns.with_filterable(results, personal) if columns else results.with_columns(filterable=True)
        results = results.with_columns(filterable=pl.all_horizontal("filterable", *map(has_grouping, values)))
        results, loaded, left_out = _within(results)
        if names := sorted(_of(left_out, now)["test_name"]):
            lacking = f"{plural(len(names), 'test')} with failing rows can't be filtered by {listed(where.values)}"
            caveats.append(f"{lacking}, so this report leaves out: {listed(names)}.")
    stepped = last_of_each_step(loaded, timeline).filter(~_PRUNED | (columns is None))
    shares = shares_in(scope, reader.shares(stepped) if columns else stored_shares(stepped), stepped)
    stepped, present = with_counts_of(shares, stepped), _of(present, results)
    latest, counted = _of(_last(results), now), _of(_last(stepped), now)
    if (gone_tests := pl.concat([rows.filter(_PRUNED)["test"] for rows in (latest, counted)]).unique()).len():
        latest, counted = (rows.filter(~pl.col("test").is_in(gone_tests.implode())) for rows in (latest, counted))
        caveats.append(f"This report does not list {plural(gone_tests.len(), 'test')} whose last run has been pruned.")
    oldest = with_test(reader.oldest(counted), counted)
    tests = _tests(settings, reader, personal, groupings, latest, counted, carried_forward(stepped, present), oldest)

    fixes = None if columns else fixes_in(scope, results)
    progress = BacklogProgress(timeline, stepped, present, shares, fixes, _with_shown_keys(oldest, tests))
    by_grouping = {name: progress.by_grouping(name) for name in groupings}
    for name, wanted in values.items():
        if unseen := sorted({*wanted} - {each.owner for each in by_grouping[name]}):
            caveats.append(f"No row of this period has {Where({name: unseen}, settings.timezone)}.")
    by_name = {name: test for test in tests for name in (test.latest["unique_id"], test.id)}
    exceptions, run = _exception_uses(reader, counted, by_name), timeline.run
    project = timeline.runs["root_package"].forward_fill()[-1]
    return Backlog(
        title=" · ".join(str(part) for part in ("Data tests", project, settings.env, topic, where) if part),
        run_id=run.run_id,
        started_at=run.started_at.astimezone(settings.timezone),
        as_of=timeline.runs["as_of"][-1],
        day=timeline.runs["day"][-1],
        ci_url=run.ci_url,
        topic=topic,
        where=str(where) if where else None,
        overall=progress.overall(),
        by_topic=[] if topic else progress.by_topic(),
        by_grouping=by_grouping,
        tests=sorted(tests, key=lambda test: test.urgency),
        exceptions=exceptions,
        problems=_problems(run, tests, topic),
        caveats=[*_coverage_caveats(tests, history, timeline), *caveats],
        _reader=reader,
        _counted=counted,
    )


def _tests(
    settings: Settings,
    reader: FailingRowReader,
    personal: PersonalColumns,
    groupings: Collection[str],
    latest: pl.DataFrame,
    counted: pl.DataFrame,
    grid: pl.DataFrame,
    oldest: pl.DataFrame,
) -> list[BacklogTest]:
    """Joins each test's latest result, its latest counted one, and its counts at each step."""
    runs, topic = reader.timeline.runs, reader.scope.topic

    def in_full(results: pl.DataFrame) -> dict[str, ResultRow]:
        """The summary's columns and `day`, with the other stored columns but the SQL."""
        key = ["run_id", "unique_id"]
        unread = {*results.columns, "compiled_sql"} - {*key}
        rest = reader.history.read(RESULTS, sorted({*results["run_id"]}), lambda rows: rows.drop(unread, strict=False))
        return {
            each["test"]: ResultRow(each, personal.marked_after(each["run_id"], each["test"], each["table_name"]))
            for each in results.join(rest, on=key).join(runs.select("n", "day"), on="n").to_dicts()
        }

    trends = grid.group_by("test").agg(trend=pl.sum_horizontal(COUNTS).sort_by("step"))
    needs_no_package = pl.col("package").is_in(runs["root_package"].implode()) & pl.col("test_name").is_unique()
    latest = latest.with_columns(name=pl.when(needs_no_package).then("test_name").otherwise("test"))
    known = dict(oldest.filter(row_status=RowStatus.KNOWN.value).group_by("test").agg(pl.min("first_seen")).iter_rows())
    applying = {name: set(counted.filter(has_grouping(name))["test"]) for name in groupings}
    with_rows, shown, tests = in_full(counted), set(latest["unique_id"]), []
    for test, result in in_full(latest.join(trends, on="test")).items():
        loaded, name = with_rows.get(test, result), result["name"]
        counts = Counts(*(loaded[status] for status in COUNTS)) if test in with_rows else None
        has_new, filtered = bool(counts and counts.new), reader.filters(result.record)
        acceptable = has_new and loaded["run_id"] == result["run_id"] and not result["name_is_shared"]
        accept = (name, "--run", result["run_id"], *(("--topic", topic) if topic and result["by_row"] else ()))
        tests.append(
            BacklogTest(
                id=test,
                name=name,
                topics=(topic,) if topic else tuple(result["topics"] or ()),
                latest=result,
                loaded=loaded,
                in_this_run=result["n"] == runs.height - 1,
                groupings={
                    each: _title(settings.groupings[each], loaded) for each in groupings if test in applying[each]
                },
                counts=counts,
                dbt_count=None if filtered else result["num_failing_rows"],
                trend=result["trend"],
                oldest_known=known.get(test),
                trace=_trace_within(result.trace, shown, filtered),
                accept_command=settings.accept_command(*accept) if acceptable else None,
                fails_elsewhere=bool(filtered and result["new"] and not has_new),
            )
        )
    return tests


def _trace_within(trace: Trace, shown: Collection[str], filtered: bool) -> Trace:
    """Without other teams' tests downstream, or figures of rows that the filter leaves out."""
    if filtered:
        return replace(trace, records=None, cause=None, followers=(), traits=())
    return replace(trace, followers=tuple(link for link in trace.followers if link.unique_id in shown))


def _recorded_groupings(settings: Settings, results: pl.DataFrame, personal: PersonalColumns) -> list[str]:
    """The config's groupings that the history has, but for one whose column has been marked as personal since."""
    found = []
    for name, grouping in settings.groupings.items():
        last = _last(results.filter(has_grouping(name))).select("run_id", "test", "table_name", "pii_columns").rows()
        # Only a later mark counts. A column that was personal during the run can't be the one that the run read.
        marked = [personal.marked_after(*result) - {*(then or ())} for *result, then in last]
        marked += [personal.marked_after("", "", grouping.lookup.table.rpartition(".")[2])] if grouping.lookup else []
        if last and not any(grouping.column in columns for columns in marked):
            found.append(name)
    return found


def _title(grouping: Grouping, result: ResultRow) -> str:
    is_own_column = grouping.column == grouping.name and grouping.lookup is None
    return grouping.name if is_own_column or grouping.name not in result.columns else f"{grouping.name} (grouping)"


def _with_shown_keys(oldest: pl.DataFrame, tests: Sequence[BacklogTest]) -> pl.DataFrame:
    masked = {test.id: test.loaded.masked_columns for test in tests}
    keys = [describe_row(masked_key(key, masked[test])) for test, key in oldest.select("test", "row_key").iter_rows()]
    return oldest.with_columns(key=pl.Series(keys, dtype=pl.String))


def _find_topic(results: pl.DataFrame, settings: Settings, asked: str) -> str:
    """The topic as the history spells it. A grouping's topic may not have had a row yet."""
    named = (ref.text for each in settings.groupings.values() for refs in each.notify.values() for ref in refs)
    of_values = (text for text in named if ":" not in text)  # an ARN or a URL is a secret
    topics: list[str] = sorted({*results["topics"].explode().drop_nulls().unique(), *of_values})
    found = next((topic for topic in topics if topic.lower() == asked.lower()), None)
    if found is None:
        hint = did_you_mean(asked, topics) or (f" The topics are {listed(topics)}." if topics else " Leave it out.")
        raise bad_input("unknown_topic", f"No test in the history is routed to the topic '{asked}'.{hint}")
    return found


def _last(results: pl.DataFrame) -> pl.DataFrame:
    return results.unique("test", keep="last", maintain_order=True)


def _of(rows: pl.DataFrame, tests: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("test").is_in(tests["test"].unique().implode()))


def _filterable_steps(
    timeline: Timeline, results: pl.DataFrame, groupings: Collection[str], columns: Where | None
) -> tuple[Timeline, list[str]]:
    """Starts the chart at the first step that can be filtered: it has these groupings, and its rows are not pruned."""
    if not groupings and not columns:
        return timeline, []
    counted = last_of_each_step(results.filter(_LOADED), timeline)
    until = pl.col("step").shift(-1).over("test").fill_null(timeline.steps.height)
    pruned = max(counted.select(until.filter(_PRUNED)).to_series(), default=0) if columns else 0
    timeline = timeline.starting_at(max([pruned, *(first_step_with(name, counted) for name in groupings)]))
    caveat = f"The rows of older runs have been pruned, so the chart starts on {timeline.steps['day'][0]}."
    return timeline, [caveat] if pruned else []


def _problems(run: RecordedRun, tests: Sequence[BacklogTest], topic: str | None) -> list[str]:
    """The run's problems, or only their number if they may name another team's tests or quote a masked value."""
    if run.problems and (topic or any(test.in_this_run and test.latest.may_quote_personal_data for test in tests)):
        return [f"The run had {plural(len(run.problems), 'problem')}, which its own output lists."]
    return [f"{each.place}: {each.message}" if each.file else each.message for each in run.problems]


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
        # One that covers only rows which the filter leaves out is another team's.
        if own := [row for row in every if row["test"] and not (row["num_covered"] and row["shown"] == 0)]:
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
    """Fills `num_covered` for tests that the run left out, and adds `shown`, which obeys the filter."""
    counted = counted.join(rows, on=["package", "test_name"], how="semi")
    measured = reader.history.read(EXCEPTIONS, sorted(counted["run_id"].unique()), lenient=True)
    measured = measured.join(counted, on=RESULT, how="semi")
    filtered = counted.filter(pl.Series([reader.filters(each) for each in counted.to_dicts()], dtype=pl.Boolean))
    matching = reader.per_test(filtered, lambda rows: rows.group_by(*RESULT, *_PLACE).len("shown"))
    is_filtered = pl.col("unique_id").is_in(filtered["unique_id"].implode())
    measured = measured.join(matching, on=[*RESULT, *_PLACE], how="left").with_columns(
        shown=pl.when(is_filtered).then(pl.col("shown").fill_null(0))
    )
    sums = measured.group_by(_SAME_EXCEPTION).agg(pl.col("shown").max(), earlier=pl.col("num_covered").max())
    joined = rows.join(sums, on=_SAME_EXCEPTION, how="left", maintain_order="left")
    joined = joined.with_columns(pl.coalesce("num_covered", "earlier"))
    return joined if reader.where else joined.with_columns(pl.coalesce("shown", "num_covered"))


def _exception_urgency(use: ExceptionUse) -> tuple[bool, bool, bool, float]:
    days_left = math.inf if use.days_left is None else abs(use.days_left)
    return not use.expires_soon, not use.expired, not use.covers_nothing, days_left
