"""Gathers the backlog, as it stood after one run, from the history."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from runner.commands.report.exceptions import exception_uses
from runner.commands.report.rows import RowSource
from runner.commands.report.scope import PersonalColumns, Where, find_topic
from runner.commands.report.standings import Record, Standings, may_quote_too_much
from runner.commands.report.timeline import (
    COUNTS,
    Timeline,
    carried_forward,
    last_of_each_step,
    living_tests,
    read_timeline,
    totals,
)
from runner.config.settings import Settings
from runner.model.enums import Verdict
from runner.model.findings import Finding
from runner.privacy.secrets import without_arns
from runner.reports.backlog import NO_TOPIC, Backlog, Standing
from runner.state.history.store import History
from runner.text.phrases import listed, plural

_FAILING = (Verdict.FAIL.value, Verdict.WARN.value)
_LOADED = pl.col("new").is_not_null()
_PRUNED = pl.col("pruned")
_HAS_ROWS = pl.sum_horizontal(COUNTS) > 0


@dataclass(frozen=True)
class Gathered:
    """The backlog, and the means to read its rows."""

    backlog: Backlog
    source: RowSource
    counted: pl.DataFrame

    def rows(self, most: int | None = None) -> dict[str, pl.DataFrame]:
        """Each test's failing rows."""
        return self.source.rows(self.counted, self.backlog.tests, most)


def gather(
    history: History, settings: Settings, run_id: str | None, topic: str | None, where: Where | None
) -> Gathered:
    """The backlog after a run, by default the newest."""
    timeline, results = read_timeline(history, run_id, settings.timezone.key)
    personal = PersonalColumns(results)
    results, caveats = results.drop_nulls("n"), []
    if where and (gone := _steps_without_rows(results, timeline)):
        timeline = timeline.after(max(gone))
        caveats.append(f"The rows of older runs have been pruned, so the chart starts on {timeline.steps['day'][0]}.")
    source = RowSource(history, timeline, where, settings.timezone.key)
    living = living_tests(results, timeline)
    now = living.filter(pl.col("step") == timeline.steps.height - 1)
    if topic is not None:
        topic = find_topic(_last(results), topic)
        results = _of(results, _last(results).filter(pl.col("topics").list.contains(topic)))

    loaded = results.filter(_LOADED)
    if where:
        results, loaded, left_out = _within(where.with_fit(results, personal))
        if names := sorted(_of(left_out, now)["test_name"]):
            lacking = f"{plural(len(names), 'test')} with failing rows can't be filtered by {listed(where.values)}"
            caveats.append(f"{lacking}, so this report leaves out: {listed(names)}.")
    counted = last_of_each_step(loaded, timeline)
    if where:
        counted = source.recounted(counted.filter(~_PRUNED))
    grid = carried_forward(counted, _of(living, results))
    latest, counted = _of(_last(results), now), _of(_last(counted), now)
    if (gone_tests := pl.concat([rows.filter(_PRUNED)["test"] for rows in (latest, counted)]).unique()).len():
        latest, counted = (rows.filter(~pl.col("test").is_in(gone_tests.implode())) for rows in (latest, counted))
        caveats.append(f"This report does not list {plural(gone_tests.len(), 'test')} whose last run has been pruned.")
    tests = Standings(settings, source, personal, topic).of(latest, counted, grid)

    named = pl.when(pl.col("topics").list.len() > 0).then("topics").otherwise([NO_TOPIC])
    routes = _last(results).select("test", topics=named).explode("topics")
    by_topic = {} if topic else grid.join(routes, on="test").partition_by("topics", as_dict=True)
    by_name = {name: tests[row["test"]] for row in latest.to_dicts() for name in (row["unique_id"], row["test"])}
    exceptions = exception_uses(source, counted, by_name)
    run = timeline.run
    withheld = any(may_quote_too_much(record, personal) for record in latest.filter(run_id=run["run_id"]).to_dicts())
    backlog = Backlog(
        env=settings.env,
        project=timeline.runs["root_package"].forward_fill()[-1],
        run_id=run["run_id"],
        started_at=run["started_at"].astimezone(settings.timezone),
        as_of=run["as_of"],
        day=run["day"],
        ci_url=run["ci_url"],
        topic=topic,
        where=str(where) if where else None,
        steps=timeline.labels,
        overall=totals(grid, timeline),
        by_topic={str(name): totals(part, timeline) for (name,), part in by_topic.items()},
        fixed=None if where else int(results.filter(pl.col("n") >= _first_run(timeline))["fixed"].sum()),
        tests=sorted(tests.values(), key=lambda test: test.urgency),
        exceptions=exceptions,
        problems=_problems(run, only_count=topic is not None or withheld),
        caveats=[*_coverage(list(tests.values()), history, timeline), *caveats],
    )
    return Gathered(backlog, source, counted)


def _last(results: pl.DataFrame) -> pl.DataFrame:
    return results.unique("test", keep="last", maintain_order=True)


def _of(rows: pl.DataFrame, tests: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("test").is_in(tests["test"].unique().implode()))


def _steps_without_rows(results: pl.DataFrame, timeline: Timeline) -> list[int]:
    """The steps whose counts can't be filtered, because they come from a run whose rows have been pruned."""
    counted = last_of_each_step(results.filter(_LOADED), timeline)
    until = pl.col("step").shift(-1).over("test").fill_null(timeline.steps.height) - 1
    return counted.with_columns(until=until).filter(_PRUNED)["until"].to_list()


def _first_run(timeline: Timeline) -> int:
    return int(timeline.runs.filter(pl.col("day") == timeline.steps["day"][0])["n"][0])


def _within(results: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Under `--where`: the results to show, those that can be counted, and the failing tests that are left out."""
    latest = _last(results.filter(_LOADED))
    unfit = latest.filter(_HAS_ROWS & ~pl.col("fits"))
    countable = _of(results, results.filter("fits").join(unfit, on="test", how="anti"))
    # A failure without rows can't be filtered, and might be about the wanted rows, so it is shown.
    rowless = _last(results).filter(pl.col("status").is_in([*_FAILING, Verdict.ERROR.value]) & ~_HAS_ROWS)
    shown = pl.concat([countable.select("test"), rowless.select("test")])
    loaded = countable.filter(_LOADED & (pl.col("fits") | ~_HAS_ROWS))
    return _of(results, shown), loaded, unfit.join(shown, on="test", how="anti")


def _problems(run: Record, only_count: bool) -> list[str]:
    """Problems belong to the whole run, so they may name other teams' tests."""
    findings = [Finding(p["code"], p["message"], p["file"], p["line"]) for p in json.loads(run["problems"] or "[]")]
    if findings and only_count:
        return [f"The run had {plural(len(findings), 'problem')}, which its own output lists."]
    return [without_arns(f"{f.place}: {f.message}" if f.file else f.message) for f in findings]


def _coverage(tests: Sequence[Standing], history: History, timeline: Timeline) -> list[str]:
    caveats, ran = [], sum(test.in_this_run for test in tests)
    if ran < len(tests):
        covered = f"This run covered {f'{ran:,}' if ran else 'none'} of the {plural(len(tests), 'test')}."
        caveats.append(f"{covered} A test that it left out is shown as it stood when it last ran.")
    if ran < len(tests) and timeline.thinned:
        caveats.append("Other runs of this day have been pruned, so such a test may be shown as it stood before them.")
    if skipped := len(set(history.skipped)):
        caveats.append(f"{plural(skipped, 'file')} of the history could not be read, so figures may be out of date.")
    return caveats
