"""The words of a digest, for a reader who has never heard of dbt."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from runner.alerts.items import Item
from runner.alerts.layout import GAP, Line, Role
from runner.alerts.prose_items import describe_group, fit, when
from runner.config.settings import Settings
from runner.model.enums import AlertKind
from runner.text.phrases import listed, plural
from runner.triage.origins import Origins

_LONGEST_FOOTER = 2000
_FORGIVEN, _UNSEEN = "ACCEPTED, NOT FIXED", "NO LONGER SEEN"
_NEW, _STILL, _BROKEN, _RESOLVED = "NEW FAILURES", "STILL FAILING", "COULD NOT BE CHECKED", "RESOLVED"
_TITLES = {AlertKind.FAILURE: _NEW, AlertKind.ERROR: _BROKEN, AlertKind.REMINDER: _STILL, AlertKind.RECOVERY: _RESOLVED}


@dataclass(frozen=True)
class Report:
    """The addresses of one topic's page and workbook."""

    topic: str
    page: str
    workbook: str


@dataclass(frozen=True)
class RunFacts:
    """What a digest says of the run as a whole."""

    settings: Settings
    run_id: str
    now: datetime
    link: str | None = None
    # Whether the history holds this run, so that its rows can be accepted.
    recorded: bool = True
    origins: Origins | None = None
    reports: tuple[Report, ...] = ()


def headline(items: Sequence[Item], facts: RunFacts) -> str:
    """The digest in one line."""
    groups = _sections(items)
    parts = [_news(groups[_NEW], facts)] if _NEW in groups else []
    if broken := groups.get(_BROKEN):
        tests = sum(item.verdict is not None for item in broken)
        parts += [f"{plural(tests, 'check')} could not run"] if tests else []
        parts += [f"{plural(len(broken) - tests, 'problem')} with the run"] if len(broken) > tests else []
    if still := groups.get(_STILL):
        parts.append(f"{plural(len(still), 'check')} still failing")
    if forgiven := groups.get(_FORGIVEN):
        parts.append(f"{plural(len(forgiven), 'earlier alert')} accepted, not fixed")
    if unseen := groups.get(_UNSEEN):
        parts.append(f"{plural(len(unseen), 'earlier alert')} no longer seen")
    if resolved := groups.get(_RESOLVED):
        parts.append(f"{plural(len(resolved), 'earlier alert')} resolved")
    return fit(", ".join(parts))


def body(items: Sequence[Item], facts: RunFacts, samples: int | None) -> list[Line]:
    """With `samples` None, tests appear by name alone."""
    settings, sections = facts.settings, _sections(items)
    summary = f"Data checks in {settings.env}, {when(facts.now, settings.timezone)}: {headline(items, facts)}."
    lines = [Line(Role.SUMMARY, summary)]
    for title, section in sections.items():
        lines += [GAP, Line(Role.HEADING, title)]
        if samples is None:
            lines += [Line(Role.BULLET, fit(item.name)) for item in section]
            continue
        for group in _folded(section):
            lines += [GAP, *describe_group(group, samples, facts.now, settings.timezone)]
    lines += [GAP, Line(Role.HEADING, "WHAT TO DO"), GAP]
    lines += [Line(Role.SENTENCE, step) for step in _steps(sections)]
    lines += links(facts) + ([] if facts.link else [Line(Role.SENTENCE, f"Run: {facts.run_id}")])
    if accept := accept_command(items, facts):
        candidate = (
            "If the rows can't be corrected now, an engineer can accept them as known with the command below.",
            "Put the reason in place of WHY. The rows stay on record, and only further bad rows are reported.",
        )
        lines += [GAP, *(Line(Role.SENTENCE, each) for each in candidate), GAP, Line(Role.COMMAND, accept)]
    if settings.footer:
        lines += [GAP, Line(Role.FOOTER, settings.footer[:_LONGEST_FOOTER])]
    return lines


def links(facts: RunFacts) -> list[Line]:
    """To the reports and the log."""
    lines = []
    for report in facts.reports:
        rows = f"All the rows of {report.topic}" if len(facts.reports) > 1 else "All the rows"
        lines += [Line(Role.LINK, report.page, rows), Line(Role.LINK, report.workbook, "As a spreadsheet")]
    return lines + ([Line(Role.LINK, fit(facts.link), "Full log")] if facts.link else [])


def accept_command(items: Sequence[Item], facts: RunFacts) -> str | None:
    """The one command that accepts the new rows of all these tests."""
    tests = [item.accept_as for item in items if item.accept_as]
    if not tests or not facts.recorded:
        return None
    return facts.settings.accept_command(*tests, "--run", facts.run_id)


def _sections(items: Sequence[Item]) -> dict[str, list[Item]]:
    """In each, upstream comes first."""
    groups: dict[str, list[Item]] = {title: [] for title in (_NEW, _BROKEN, _STILL, _FORGIVEN, _UNSEEN, _RESOLVED)}
    for item in sorted(items, key=lambda item: item.trace.position or 0):
        groups[_FORGIVEN if item.still_bad else _UNSEEN if item.out_of_sight else _TITLES[item.kind]].append(item)
    return {title: group for title, group in groups.items() if group}


def _folded(section: Sequence[Item]) -> list[list[Item]]:
    """Tests that fail on one cause's records go together, even where the cause is another topic's test."""
    groups: dict[object, list[Item]] = {}
    for number, item in enumerate(section):
        cause = item.trace.cause if item.trace.folded else None
        groups.setdefault(cause.unique_id if cause else item.unique_id or number, []).append(item)
    return list(groups.values())


def _news(new: Sequence[Item], facts: RunFacts) -> str:
    counted, others = [item for item in new if item.news], [item for item in new if not item.news]
    if not counted:
        return f"{plural(len(new), 'failed check')} in {_tables(new)}"
    groups = _folded(counted)
    rows = sum(item.news for item in counted)
    if facts.origins and all(item.trace.position is not None for item in counted):
        # The trace counts copies of one key once, so the total is never let fall below one test's own count.
        rows = max(facts.origins.count({item.unique_id for item in counted}), *(item.news for item in counted))
        # Where the topic has heard of some of the rows, the trace can't say which.
        if any(item.bad_rows and item.news < item.bad_rows.new for item in counted):
            rows = min(rows, sum(max(item.news for item in group) for group in groups))
    said = f"{plural(rows, 'new bad row')} in {_tables([group[0] for group in groups])}"
    said += f", failing {len(counted):,} checks" if len(groups) < len(counted) else ""
    return said + (f", {plural(len(others), 'more failed check')} in {_tables(others)}" if others else "")


def _tables(items: Sequence[Item]) -> str:
    tables = list(dict.fromkeys(item.table or item.name for item in items))
    return listed(tables) if len(tables) <= 2 else plural(len(tables), "table")


def _steps(titles: Collection[str]) -> Iterator[str]:
    if _NEW in titles or _STILL in titles:
        yield "Correct the data where it comes from. You will be told when the check passes again."
    if _BROKEN in titles:
        yield "An engineer needs to look at what could not be checked: until then, bad data may go unnoticed."
    if _FORGIVEN in titles:
        yield "Accepted rows are still bad, and no reminder will come. If that is wrong, tell whoever accepted them."
    if _UNSEEN in titles:
        yield "Rows that are no longer seen may still be bad, and no reminder will come. See that they were corrected."
    if list(titles) == [_RESOLVED]:
        yield "Nothing. This is for your information."
