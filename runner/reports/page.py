"""The report as one HTML file that asks the network for nothing."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from importlib.resources import files

import jinja2
import polars as pl
from markupsafe import Markup

from runner.model.statuses import Verdict
from runner.reports import charts
from runner.reports.backlog import NO_TOPIC, SOON_DAYS, Backlog, Counts, Standing, added_up
from runner.reports.remarks import day_in_words, remarks_on
from runner.text.phrases import one_line, plural

# With these limits, the page's size does not depend on how many rows fail.
_SAMPLE_CELLS = 12_000
_MOST_SAMPLES = 10
_MOST_COLUMNS = 10
_LONGEST_VALUE = 60
_MOST_EXCEPTIONS = 1_000


@dataclass(frozen=True)
class Sample:
    columns: list[str]
    columns_left_out: int
    # (status, first seen, values)
    rows: list[tuple[str, date | None, list[str | None]]]


def sample_size(backlog: Backlog) -> int:
    """How many rows of each test the page shows."""
    failing = sum(bool(test.counts and test.counts.total) for test in backlog.tests)
    return max(2, min(_MOST_SAMPLES, _SAMPLE_CELLS // _MOST_COLUMNS // max(failing, 1)))


def render_page(backlog: Backlog, rows: Mapping[str, pl.DataFrame]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number="{:,}".format, plural=plural, day=day_in_words, step=charts.step_name)
    environment.globals.update(charts=charts, remarks_on=remarks_on, NO_TOPIC=NO_TOPIC, SOON_DAYS=SOON_DAYS)
    style, script = _source("page.css"), _source("page.js")
    topics = sorted(
        ((name, series) for name, series in backlog.by_topic.items() if any(counts.total for counts in series)),
        key=lambda topic: ([-count for count in topic[1][-1]], topic[0]),
    )
    return environment.get_template("page.html").render(
        backlog=backlog,
        headline=_headline(backlog),
        attention=[test for test in backlog.tests if test.needs_attention],
        samples={test.id: _sample(test, rows[test.id]) for test in backlog.tests if test.id in rows},
        topics=topics if len(backlog.by_topic) > 1 else [],
        topic_names=sorted({topic for test in backlog.tests for topic in test.topics or (NO_TOPIC,)}),
        exceptions=backlog.exceptions[:_MOST_EXCEPTIONS],
        ci_url=backlog.ci_url if (backlog.ci_url or "").startswith(("https://", "http://")) else None,
        style=Markup(style),
        script=Markup(script),
        # Even if some text did break out, the browser would run and fetch nothing but these two.
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
    )


def _headline(backlog: Backlog) -> tuple[str, str]:
    """The verdict on the whole, and a sentence for it."""
    by_verdict = {v: [t for t in backlog.tests if t.needs_attention and t.verdict is v] for v in Verdict}
    failing, errors, warnings = by_verdict[Verdict.FAIL], by_verdict[Verdict.ERROR], by_verdict[Verdict.WARN]
    if failing:
        if any(test.status_only or not (test.counts and test.counts.new) for test in failing):
            return "fail", f"{plural(len(failing), 'test is', 'tests are')} failing"
        new = added_up(test.counts or Counts() for test in (*failing, *warnings)).new
        tests = len(failing) + sum(bool(test.counts and test.counts.new) for test in warnings)
        return "fail", f"{plural(new, 'new failing row')} in {plural(tests, 'test')}"
    if errors:
        return "error", f"{plural(len(errors), 'test')} could not run"
    if backlog.problems:
        return "error", "The run had problems"
    if warnings:
        return "warn", f"No test fails, and {plural(len(warnings), 'test warns', 'tests warn')}"
    if not any(test.in_this_run and test.verdict is not Verdict.SKIPPED for test in backlog.tests):
        return "skipped", "No test ran"
    return "pass", "Nothing new"


def _sample(test: Standing, rows: pl.DataFrame) -> Sample:
    columns = test.columns_by_weight[:_MOST_COLUMNS]
    shown = []
    for status, first_seen, document in rows.select("status", "first_seen", "row").iter_rows():
        row = json.loads(document)
        shown.append((status, first_seen, [row[name] and one_line(row[name], _LONGEST_VALUE) for name in columns]))
    return Sample(columns, len(test.columns) - len(columns), shown)


def _source(name: str) -> str:
    return (files("runner.reports") / "templates" / name).read_text(encoding="utf-8")


def _template(name: str) -> str:
    """Without its indentation, which would be repeated for every test."""
    return "\n".join(line.lstrip() for line in _source(name).splitlines())


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
