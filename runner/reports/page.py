"""The report as one HTML file that asks the network for nothing."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote, urlencode

import jinja2
import polars as pl
from markupsafe import Markup

from runner.model.enums import RowStatus, Verdict
from runner.model.rows import ValueKind
from runner.reports import charts
from runner.reports.backlog import SOON_DAYS, Backlog, BacklogTest, day_in_words
from runner.reports.failing_rows import EXCEPTED_SHARE, MOST_BYTES, TOLERATED, sheet_header
from runner.reports.progress import NO_TOPIC
from runner.reports.timeline import Counts
from runner.text.phrases import one_line, plural
from runner.text.rows import describe_row
from runner.text.shell import REASON_PLACEHOLDER
from runner.triage.origins import trace_lines

_MOST_EXCEPTIONS = 1_000
_SHORT_NAME = 16
_LINE_MAY_END = re.compile(r"[_/]+|[^\s_/]{24}(?=[^\s_/]{8})")
_STYLES = ("page.css", "rows.css")
_SCRIPTS = ("address.js", "chart.js", "rows.js", "accept.js", "viewer.js", "lists.js", "page.js")
_SAMPLE_ROWS = 3
_SAMPLE_COLUMNS = 10
_LONGEST_SAMPLE = 60
_NUMBERS = (ValueKind.INTEGER, ValueKind.NUMBER)
GLOSSARY = {
    "new": "A row that fails, and that nobody has accepted or excepted.",
    "known": "A row that someone accepted as backlog. It is new again if it is fixed and breaks once more.",
    "excepted": "A row that an exception in the dbt project covers.",
    TOLERATED: "A new row of a test that allows a few, and still passes.",
    "fixed": "A known or alerted row that has stopped failing, and that is not just out of the test's view.",
    "backlog": "The new and the known rows.",
    "forgiven": "A test that dbt fails, but that passes once its known and excepted rows are set aside.",
    "structural": "An exception with no end date, for data that is this way by design.",
}


def write_page(backlog: Backlog, path: Path, ticket_url: str | None, by: str | None = None) -> list[str]:
    """Returns what the page had no room for. The page says it too. Each value of `by` gets a section."""
    rows = backlog.rows(MOST_BYTES)
    missing = {test: left_out(of_test) for test, of_test in rows.items()}
    limits = _limits(sum(map(Counter, missing.values()), Counter()))
    style, script = ("".join(map(_source, names)) for names in (_STYLES, _SCRIPTS))
    topics = [each for each in backlog.by_topic if any(counts.total for counts in each.series)]
    topics.sort(key=lambda each: -each.series[-1].new)
    exceptions = backlog.exceptions[:_MOST_EXCEPTIONS]
    parts = (
        _environment()
        .get_template("page.html")
        .generate(
            backlog=backlog,
            by=by,
            records=backlog.different_records(),
            tests={test.id: test for test in backlog.tests},
            limits=limits,
            missing=missing,
            rows=rows,
            cards=cards(backlog),
            names={test.latest["unique_id"]: test.name for test in backlog.tests},
            link_to=partial(_ticket_address, ticket_url),
            topics=topics if len(topics) > 1 else [],
            topic_names=sorted({topic for test in backlog.tests for topic in test.topics or (NO_TOPIC,)}),
            exceptions=exceptions,
            exceptions_of=Counter(name for use in exceptions for name in set(use.tests)),
            style=Markup(style),
            script=Markup(script),
            # Even if some text did break out, the browser would run and fetch nothing but these two.
            policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
        )
    )
    with path.open("w", encoding="utf-8", errors="replace", newline="") as page:
        page.writelines(parts)
    return limits


# The top of the page


def headline(backlog: Backlog, records: int | None) -> tuple[str, str]:
    """The verdict on the whole, and a sentence for it. `records` is from `Backlog.different_records`."""
    by_verdict = {v: [t for t in backlog.tests if t.needs_attention and t.verdict is v] for v in Verdict}
    failing, errors, warnings = by_verdict[Verdict.FAIL], by_verdict[Verdict.ERROR], by_verdict[Verdict.WARN]
    unrun = f"{plural(len(errors), 'test')} could not run"
    if failing:
        return "fail", _failures(failing, warnings, records) + (f"; {unrun}" if errors else "")
    if errors:
        return "error", unrun
    if backlog.problems:
        return "error", "The run had problems"
    if skipped := [
        test for test in backlog.tests if test.verdict is Verdict.SKIPPED and test.counts and test.counts.new
    ]:
        return "warn", f"{plural(len(skipped), 'test that had new rows was', 'tests that had new rows were')} skipped"
    if warnings:
        return "warn", f"No test fails, and {plural(len(warnings), 'test warns', 'tests warn')}"
    if backlog.topic and not backlog.tests:
        return "skipped", "No test has had rows for this topic"
    if not any(test.in_this_run and test.verdict is not Verdict.SKIPPED for test in backlog.tests):
        return "skipped", "No test ran"
    return "pass", "Nothing new"


def _failures(failing: Sequence[BacklogTest], warnings: Sequence[BacklogTest], records: int | None) -> str:
    if any(test.status_only or not (test.counts and test.counts.new) for test in failing):
        return f"{plural(len(failing), 'test is', 'tests are')} failing"
    tests = [test for test in (*failing, *warnings) if test.counts and test.counts.new]
    rows = sum(test.counts.new for test in tests if test.counts and not test.loaded.is_measure)
    measures = sum(test.counts.new for test in tests if test.counts and test.loaded.is_measure)
    found = [plural(records or rows, "new failing record" if records else "new failing row")] if rows else []
    found += [f"{plural(measures, 'measure')} out of bounds"] if measures else []
    return f"{' and '.join(found)} in {plural(len(tests), 'test')}"


def cards(backlog: Backlog) -> list[tuple[BacklogTest, list[BacklogTest]]]:
    """The tests that need attention, each with those that fail on the same records. No failure is under a warning."""
    tests = {test.latest["unique_id"]: test for test in backlog.tests if test.needs_attention}
    followers: dict[str, list[BacklogTest]] = {unique_id: [] for unique_id in tests}
    for test in tests.values():
        cause = tests.get(test.trace.cause.unique_id) if test.trace.cause and test.trace.folded else None
        if cause and cause.in_this_run and test.in_this_run and cause.verdict in (Verdict.FAIL, test.verdict):
            followers[cause.latest["unique_id"]].append(test)
            del followers[test.latest["unique_id"]]
    return [(tests[unique_id], others) for unique_id, others in followers.items()]


def owners_of_new_rows(backlog: Backlog, test: BacklogTest) -> list[str]:
    """Under `notify_by`, some of a test's topics may have only known rows."""
    with_new = {each.owner for each in backlog.by_topic if each.tests.get(test.id, Counts()).new}
    return [topic for topic in test.topics if topic in with_new]


def known_change(backlog: Backlog) -> tuple[int, date]:
    """How much the known rows have grown since the chart's first step that had any, and that step."""
    series = backlog.overall.series
    start = next((at for at, counts in enumerate(series) if counts.known), 0)
    return series[-1].known - series[start].known, backlog.steps[start]


def rows_by_status(counts: Mapping[str, int]) -> str:
    """Such as "2 known rows and 1 excepted row"."""
    return " and ".join(plural(count, f"{status.replace(' ', '-')} row") for status, count in counts.items())


# Each test's rows, as a list for each column, which the page's scripts search and show


def new_rows(test: BacklogTest, rows: pl.DataFrame) -> dict[str, object] | None:
    """For a card at the top: the days on which the new rows were first seen, and the start of a few."""
    new, columns = rows.filter(status=RowStatus.NEW.value), list(test.columns)[:_SAMPLE_COLUMNS]
    if not new.height:
        return None
    documents = map(json.loads, new["row"].head(_SAMPLE_ROWS))
    sample = [[row[name] and one_line(row[name], _LONGEST_SAMPLE) for name in columns] for row in documents]
    days = {"first_day": new["first_seen"].min(), "last_day": new["first_seen"].max()}
    return {**days, "or_earlier": new["or_earlier"].any(), "columns": columns, "sample": sample}


def left_out(rows: pl.DataFrame) -> dict[str, int]:
    """How many rows of each status the page has no room for."""
    counts = rows.group_by("status", maintain_order=True).agg(pl.col("recorded").first() - pl.len())
    return {status: count for status, count in counts.iter_rows() if count}


def rows_as_json(test: BacklogTest, rows: pl.DataFrame, filtered: bool) -> str:
    """Safe inside a script element. `filtered` says that `--where` chose the rows."""
    columns = list(test.columns)
    values = rows["row"].str.json_decode(pl.Struct(dict.fromkeys(columns, pl.String))).struct.unnest()
    about = {
        "columns": columns,
        "numeric": [kind in _NUMBERS for kind in test.columns.values()],
        "keyColumns": sorted(test.loaded.key_columns),
        "header": sheet_header(columns),
        "accept": _around_reason(test.accept_command) if test.accept_command and not test.key_is_masked else None,
        "needsEnd": test.needs_end,
        "blindSpot": test.loaded.meaning.blind_spot,
        "holdsEveryNewRow": not filtered and RowStatus.NEW.value not in left_out(rows),
    }
    day = pl.col("first_seen").cast(pl.String)
    lists = {
        "values": f"[{','.join(_list(values[name]) for name in columns)}]",
        "keys": "null" if _keys_follow_from(values, rows["row_key"], test) else _list(rows["row_key"]),
        "status": _stretches(rows["status"]),
        "firstSeen": _stretches(rows.select(pl.when("or_earlier").then(day + " or earlier").otherwise(day))[:, 0]),
        "copies": _stretches(rows["copies"]),
        "exception": _stretches(rows["exception"]),
    }
    members = {name: json.dumps(value, ensure_ascii=False) for name, value in about.items()} | lists
    return ("{" + ",".join(f'"{name}":{text}' for name, text in members.items()) + "}").replace("<", "\\u003c")


def _keys_follow_from(values: pl.DataFrame, keys: pl.Series, test: BacklogTest) -> bool:
    """Nearly always a key is just its columns' values, and the page need not hold them twice."""
    if not test.loaded.key_columns or not set(test.loaded.key_columns) <= set(values.columns):
        return False
    return (values[sorted(test.loaded.key_columns)].to_struct().struct.json_encode() == keys).all()


def _around_reason(command: str) -> tuple[str, str]:
    """The command up to its reason, and from there on. It is split by words, since a name may hold anything."""
    words = shlex.split(command)
    at = next(at for at in range(len(words)) if words[at : at + 2] == ["--reason", REASON_PLACEHOLDER])
    return shlex.join(words[:at]), shlex.join(words[at + 2 :])


def _list(values: pl.Series) -> str:
    return values.implode().to_frame("list").write_ndjson().strip().removeprefix('{"list":').removesuffix("}")


def _stretches(values: pl.Series) -> str:
    """[[lengths], [values]] of the stretches of equal values."""
    stretches = values.rle().struct.unnest()
    return f"[{_list(stretches['len'])},{_list(stretches['value'])}]"


# Rendering


def _limits(missing: Mapping[str, int]) -> list[str]:
    if not missing:
        return []
    return [
        f"The page leaves out {rows_by_status(missing)}: it holds {MOST_BYTES / 1e6:g} MB of new and known rows, and "
        f"{MOST_BYTES * EXCEPTED_SHARE / 1e6:g} MB of excepted ones. The workbook has them all."
    ]


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number="{:,}".format,
        plural=plural,
        days=lambda days: f"{days:,g} day{'s' * (days != 1)}",
        day=day_in_words,
        step=charts.step_name,
        breakable=_breakable,
        rows_by_status=rows_by_status,
    )
    environment.tests.update(web_address=_is_web_address)
    environment.globals.update(
        charts=charts,
        headline=headline,
        clues=lambda test: trace_lines(replace(test.trace, followers=(), exposures=())),
        known_change=known_change,
        new_rows=new_rows,
        owners_of_new_rows=owners_of_new_rows,
        rows_as_json=rows_as_json,
        address=lambda **state: urlencode(state),
        describe_row=describe_row,
        GLOSSARY=GLOSSARY,
        NO_TOPIC=NO_TOPIC,
        SOON_DAYS=SOON_DAYS,
    )
    return environment


def _is_web_address(text: str | None) -> bool:
    return bool(re.fullmatch(r"https?://\S+", text or ""))


def _ticket_address(ticket_url: str | None, ticket: str) -> str | None:
    if _is_web_address(ticket):
        return ticket
    if not ticket_url:
        return None
    name = quote(ticket.removeprefix("#"), safe="")
    return ticket_url.replace("{ticket}", name) if "{ticket}" in ticket_url else ticket_url + name


def _breakable(text: str) -> Markup:
    """Lets a line end between the words of a long name, and inside a word only if it is very long."""
    ends = [found.end() for found in _LINE_MAY_END.finditer(text)] if len(text) > _SHORT_NAME else []
    return Markup("<wbr>").join(text[start:end] for start, end in pairwise([0, *ends, len(text)]))


def _source(name: str) -> str:
    return (files("runner.reports") / "templates" / name).read_text(encoding="utf-8")


def _template(name: str) -> str:
    """Without its indentation, which would be repeated for every test."""
    return "\n".join(line.lstrip() for line in _source(name).splitlines())


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
