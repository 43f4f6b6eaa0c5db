"""The report as one HTML file that asks the network for nothing."""

from __future__ import annotations

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote, urlencode

import jinja2
import polars as pl
from markupsafe import Markup

from runner.reports import charts
from runner.reports.backlog import EXCEPTED_SHARE, MOST_BYTES, NO_TOPIC, SOON_DAYS, Backlog
from runner.reports.page_rows import left_out, new_rows, rows_as_json
from runner.reports.page_words import GLOSSARY, cards, different_records, headline, known_change, rows_by_status
from runner.reports.remarks import day_in_words, findings_of, remarks_on
from runner.text.phrases import plural

_MOST_EXCEPTIONS = 1_000
_SHORT_NAME = 16
_LINE_MAY_END = re.compile(r"[_/]+|[^\s_/]{24}(?=[^\s_/]{8})")
_STYLES = ("page.css", "rows.css")
_SCRIPTS = ("address.js", "chart.js", "rows.js", "accept.js", "viewer.js", "lists.js", "page.js")


def write_page(backlog: Backlog, rows: Mapping[str, pl.DataFrame], path: Path, ticket_url: str | None) -> list[str]:
    """Returns what the page had no room for. The page says it too."""
    missing = {test: left_out(of_test) for test, of_test in rows.items()}
    limits = _limits(sum(map(Counter, missing.values()), Counter()))
    style, script = ("".join(map(_source, names)) for names in (_STYLES, _SCRIPTS))
    topics = sorted(
        ((name, series) for name, series in backlog.by_topic.items() if any(counts.total for counts in series)),
        key=lambda topic: ([-count for count in topic[1][-1]], topic[0]),
    )
    exceptions = backlog.exceptions[:_MOST_EXCEPTIONS]
    parts = (
        _environment()
        .get_template("page.html")
        .generate(
            backlog=backlog,
            limits=limits,
            missing=missing,
            rows=rows,
            cards=cards(backlog),
            names={test.unique_id: test.name for test in backlog.tests},
            link_to=partial(_ticket_address, ticket_url),
            topics=topics if len(backlog.by_topic) > 1 else [],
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
        day=day_in_words,
        step=charts.step_name,
        breakable=_breakable,
        rows_by_status=rows_by_status,
    )
    environment.tests.update(web_address=_is_web_address)
    environment.globals.update(
        charts=charts,
        headline=headline,
        different_records=different_records,
        findings_of=findings_of,
        known_change=known_change,
        remarks_on=remarks_on,
        new_rows=new_rows,
        rows_as_json=rows_as_json,
        address=lambda **state: urlencode(state),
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
