"""The text of a digest, for a reader who has never heard of dbt: a headline, then the tests, then what to do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo

from runner.alerts.concerns import Item, Section
from runner.alerts.markup import GAP, Line, Role
from runner.config.settings import Settings
from runner.model.enums import AlertKind
from runner.model.exception_rule import ExceptionRule
from runner.model.rows import MEASURE, WEIGHT
from runner.model.trace import Link
from runner.privacy.samples import describe_scope
from runner.text.phrases import listed, one_line, plural
from runner.text.rows import describe_row
from runner.triage.origins import Origins, describe_exposures, describe_trait

_LONGEST_LINE = 600
_MOST_EXPIRED, _MOST_CAUSES, _MOST_TABLES = 5, 5, 20
LONGEST_FOOTER = 2000
_SECTION_OF = {
    AlertKind.FAILURE: Section.NEW,
    AlertKind.ERROR: Section.BROKEN,
    AlertKind.REMINDER: Section.STILL,
    AlertKind.RECOVERY: Section.RESOLVED,
}
# What a headline counts in each section, and says of it.
_COUNTED = {
    Section.HELD: ("table", "not refreshed"),
    Section.STILL: ("check", "still failing"),
    Section.ENDING: ("check", "with an acceptance that ends soon"),
    Section.ADOPTED: ("new check", "with a backlog"),
    Section.FORGIVEN: ("earlier alert", "accepted, not fixed"),
    Section.MOVED: ("earlier alert", "moved to another team"),
    Section.UNSEEN: ("earlier alert", "no longer seen"),
    Section.RESOLVED: ("earlier alert", "resolved"),
    Section.BUILT: ("table", "refreshed again"),
}
_CORRECT = "Correct the data where it comes from. You will be told when the check passes again."
_WHAT_TO_DO = {
    Section.NEW: _CORRECT,
    Section.BROKEN: "An engineer needs to look at what could not be checked: until then, bad data may go unnoticed.",
    Section.HELD: "What was not refreshed still has its earlier data. You will be told when it is refreshed.",
    Section.STILL: _CORRECT,
    Section.ENDING: "Correct the accepted rows by their last day, or have them accepted for longer. "
    "After that day they fail the check again, which may stop the tables that are built from them.",
    Section.ADOPTED: "A new check's backlog is on record, and no reminder will come. "
    "Only further bad rows are reported.",
    Section.FORGIVEN: "Accepted rows are still bad, and no reminder will come. "
    "If that is wrong, tell whoever accepted them.",
    Section.MOVED: "Rows that have moved are still bad, and you will get no reminder of them.",
    Section.UNSEEN: "Rows that are no longer seen may still be bad, and no reminder will come. "
    "See that they were corrected.",
}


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
    parts = [_headline_of_new(groups[Section.NEW], facts)] if Section.NEW in groups else []
    if broken := groups.get(Section.BROKEN):
        tests = sum(item.verdict is not None for item in broken)
        parts += [f"{plural(tests, 'check')} could not run"] if tests else []
        parts += [f"{plural(len(broken) - tests, 'problem')} with the run"] if len(broken) > tests else []
    parts += [f"{plural(len(groups[each]), noun)} {said}" for each, (noun, said) in _COUNTED.items() if each in groups]
    return _shortened(", ".join(parts))


def body(items: Sequence[Item], facts: RunFacts, samples: int | None) -> list[Line]:
    """With `samples` None, tests appear by name alone."""
    settings, sections = facts.settings, _sections(items)
    summary = f"Data checks in {settings.env}, {_timestamp(facts.now, settings.timezone)}: {headline(items, facts)}."
    lines = [Line(Role.SUMMARY, summary)]
    for title, section in sections.items():
        lines += [GAP, Line(Role.HEADING, title.value)]
        if samples is None:
            lines += [Line(Role.BULLET, _shortened(item.name)) for item in section]
            continue
        if section[0].is_model:
            lines += _describe_models(section)
            continue
        for group in _grouped_by_cause(section):
            lines += [GAP, *_describe_group(group, samples, facts.now, settings.timezone)]
    lines += [GAP, Line(Role.HEADING, "WHAT TO DO"), GAP]
    steps = dict.fromkeys(_WHAT_TO_DO[each] for each in sections if each in _WHAT_TO_DO)
    lines += [Line(Role.SENTENCE, step) for step in steps or ["Nothing. This is for your information."]]
    lines += links(facts) + ([] if facts.link else [Line(Role.SENTENCE, f"Run: {facts.run_id}")])
    if accept := accept_command(items, facts):
        advice = (
            "If the rows can't be corrected now, an engineer can accept them as known with the command below.",
            "Put the reason in place of WHY. The rows stay on record, and only further bad rows are reported.",
        )
        if settings.accept_url:
            lines += [GAP, Line(Role.LINK, settings.accept_url, "To accept rows that can't be corrected now")]
            lines.append(Line(Role.SENTENCE, _shortened(f"Give the check's name, {_accept_fields(items, facts)}.")))
            advice = ("Or an engineer can use the command below.", advice[1])
        lines += [GAP, *(Line(Role.SENTENCE, each) for each in advice), GAP, Line(Role.COMMAND, accept)]
    if settings.footer:
        lines += [GAP, Line(Role.FOOTER, settings.footer[:LONGEST_FOOTER])]
    return lines


def links(facts: RunFacts) -> list[Line]:
    """To the reports and the log."""
    lines = []
    for report in facts.reports:
        rows = f"All the rows of {report.topic}" if len(facts.reports) > 1 else "All the rows"
        lines += [Line(Role.LINK, report.page, rows), Line(Role.LINK, report.workbook, "As a spreadsheet")]
    return lines + ([Line(Role.LINK, _shortened(facts.link), "Full log")] if facts.link else [])


def accept_command(items: Sequence[Item], facts: RunFacts) -> str | None:
    """The one command that accepts the new rows of all these tests."""
    tests = [item.accept_as for item in items if item.accept_as]
    if not tests or not facts.recorded:
        return None
    topics = (word for name in _accept_topics(items) for word in ("--topic", name))
    downstream = ["--downstream"] if any(item.accept_as and item.held_back for item in items) else []
    return facts.settings.accept_command(*tests, "--run", facts.run_id, *topics, *downstream)


def _accept_topics(items: Sequence[Item]) -> list[str]:
    """The topic's names, if any of these tests has rows that are not its own."""
    acceptable = [item for item in items if item.accept_as]
    is_divided = any(item.scope is not None for item in acceptable)
    return list(dict.fromkeys(name for item in acceptable for name in item.topics)) if is_divided else []


def _accept_fields(items: Sequence[Item], facts: RunFacts) -> str:
    topics = _accept_topics(items)
    return (f"the topic {listed(topics)}, " if topics else "") + f"and the run {facts.run_id}"


def _sections(items: Sequence[Item]) -> dict[Section, list[Item]]:
    """Upstream tests come first. A skipped table gets no item if this digest has the tests that held it back."""
    groups: dict[Section, list[Item]] = {section: [] for section in Section}
    holding = {item.unique_id for item in items if item.held_back}
    for item in sorted(items, key=lambda item: item.trace.position or 0):
        if not (item.held_by and holding.issuperset(item.held_by)):
            groups[item.section or _SECTION_OF[item.kind]].append(item)
    return {section: group for section, group in groups.items() if group}


def _grouped_by_cause(section: Sequence[Item]) -> list[list[Item]]:
    """Tests that fail on one cause's records go together, even where the cause is another topic's test."""
    groups: dict[object, list[Item]] = {}
    for number, item in enumerate(section):
        cause = item.trace.cause if item.trace.folded else None
        groups.setdefault(cause.unique_id if cause else item.unique_id or number, []).append(item)
    return list(groups.values())


def _headline_of_new(new: Sequence[Item], facts: RunFacts) -> str:
    counted = [item for item in new if item.newly_reported]
    others = [item for item in new if not item.newly_reported]
    if not counted:
        return f"{plural(len(new), 'failed check')} in {_tables(new)}"
    groups, counts = _grouped_by_cause(counted), [item.newly_reported for item in counted]
    rows = sum(counts)
    if facts.origins and all(item.trace.position is not None for item in counted):
        # A record that fails several tests counts once. Copies of a key do too, so one test's count may be larger.
        rows = max(facts.origins.count({item.unique_id for item in counted}), *counts)
        # That total includes other topics' rows and earlier messages', so it is capped by what this one adds.
        if any(
            item.scope is not None or (item.bad_rows and item.newly_reported < item.bad_rows.new) for item in counted
        ):
            rows = min(rows, sum(max(item.newly_reported for item in group) for group in groups))
    said = f"{plural(rows, 'new bad row')} in {_tables([group[0] for group in groups])}"
    said += f", failing {len(counted):,} checks" if len(groups) < len(counted) else ""
    return said + (f", {plural(len(others), 'more failed check')} in {_tables(others)}" if others else "")


def _tables(items: Sequence[Item]) -> str:
    tables = list(dict.fromkeys(item.table or item.name for item in items))
    return listed(tables) if len(tables) <= 2 else plural(len(tables), "table")


def _describe_models(models: Sequence[Item]) -> Iterator[Line]:
    """Those with the same causes go together."""
    by_causes: dict[tuple[str, ...], list[str]] = {}
    for model in models:
        by_causes.setdefault(model.details, []).append(model.name)
    for causes, names in by_causes.items():
        yield from (GAP, _field("Table", listed(names, _MOST_TABLES)))
        yield from (_field("Cause", cause) for cause in causes[:_MOST_CAUSES])


def _describe_group(group: Sequence[Item], samples: int, now: datetime, zone: tzinfo) -> Iterator[Line]:
    """The first in full, and each of the rest in a line."""
    item, rest = group[0], group[1:]
    yield from _identity(item)
    if item.scope and item.kind is not AlertKind.RECOVERY:
        yield _field("For", item.scope)
    if item.bad_rows and item.bad_rows.total and item.kind is not AlertKind.RECOVERY:
        yield _field("Rows", _counts(item))
    if item.since:
        yield _field("Since", _timestamp(item.since, zone) if item.since < now else "this run")
    if item.trace.cause:
        yield _field("Cause", _cause(item, item.trace.cause))
    yield from (_field("Clue", describe_trait(trait)) for trait in item.trace.traits)
    if exposures := dict.fromkeys(exposure for each in group for exposure in each.trace.exposures):
        yield Line(Role.NOTE, _shortened(f"This affects {describe_exposures(exposures)}."))
    if held_back := dict.fromkeys(model for each in group for model in each.held_back):
        yield Line(Role.NOTE, _shortened(f"Not refreshed because of this: {listed(held_back)}."))
    yield from _notes(item)
    if shown := item.samples[:samples]:
        total = counts.new if (counts := item.records or item.counts) else 0
        title = "What it found" if item.is_measure else f"{item.noun.capitalize()} to look at"
        yield Line(Role.SENTENCE, title + (f" ({len(shown)} shown):" if len(shown) < total else ":"))
        yield from (Line(Role.BULLET, _shortened(describe_sample(row, item.is_measure))) for row in shown)
    if rest:
        which = "Records from the same cause" if item.trace.folded else f"The same {item.noun}"
        yield Line(Role.SENTENCE, f"{which} also fail {plural(len(rest), 'more check')}:")
    for each in rest:
        rows = plural(each.bad_rows.new if each.bad_rows else 0, "row")
        yield Line(Role.BULLET, _shortened(f"{each.table}, {rows}: {_check(each)} ({each.name})"))
        yield from _notes(each)


def describe_sample(row: Mapping[str, str | None], measure: bool) -> str:
    """A failing row in a line."""
    if measure and (words := row.get(MEASURE)):
        group = describe_row({name: value for name, value in row.items() if name != MEASURE})
        return f"{group}: {words}" if group else words
    if row.get(WEIGHT) is None or len(row) == 1:
        return describe_row(row)
    values = describe_row({name: value for name, value in row.items() if name != WEIGHT})
    return f"{values} (found once)" if row[WEIGHT] == "1" else f"{values} (found {row[WEIGHT]} times)"


def describe_expired(exception: ExceptionRule) -> str:
    """Why rows that were excepted are new."""
    ticket = f", ticket {exception.ticket}" if exception.ticket else ""
    return _shortened(
        f"An exception for {describe_scope(exception)} expired after {exception.expires_on} "
        f"(owner {exception.owner}{ticket}). Its reason was: {exception.reason}"
    )


def _timestamp(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}"


def _shortened(text: str) -> str:
    return one_line(text, _LONGEST_LINE)


def _field(label: str, text: str) -> Line:
    return Line(Role.FIELD, _shortened(text), label)


def _identity(item: Item) -> list[Line]:
    if item.verdict is None:
        return [_field("Problem", item.name)]
    table = [_field("Table", item.table)] if item.table else []
    return [*table, _field("Check", _check(item)), _field("Name", item.name)]


def _check(item: Item) -> str:
    warning = item.is_warning and item.kind is not AlertKind.RECOVERY
    return one_line(item.checks, _LONGEST_LINE - 30) + (" (This is only a warning.)" if warning else "")


def _cause(item: Item, cause: Link) -> str:
    if not item.trace.folded:
        which = f"{cause.shared:,} of these {item.noun} are"
    else:
        which = "This row is" if cause.shared == 1 else f"These {item.noun} are"
    if cause.table == item.table:
        where = "bad in another way too"
    else:
        where = f"already bad in {cause.table}, which this table is built from"
    return f"{which} {where} (check {cause.name}" + (f", team {cause.team})." if cause.team else ").")


def _notes(item: Item) -> Iterator[Line]:
    yield from (Line(Role.NOTE, _shortened(detail)) for detail in item.details)
    yield from (Line(Role.NOTE, describe_expired(exception)) for exception in item.expired[:_MOST_EXPIRED])
    if len(item.expired) > _MOST_EXPIRED:
        yield Line(Role.NOTE, f"… and {plural(len(item.expired) - _MOST_EXPIRED, 'more expired exception')}.")


def _counts(item: Item) -> str:
    counts = item.bad_rows
    assert counts is not None
    new = f"{counts.new:,} new"
    if item.untold is not None and item.untold < counts.new:
        new += f" ({item.untold:,} since the last message)" if item.untold else " (reported before, and not yet fixed)"
    parts = [new, f"{counts.known:,} already known", f"{counts.fixed:,} fixed"]
    return ", ".join(parts + ([f"{counts.excepted:,} covered by an exception"] if counts.excepted else []))
