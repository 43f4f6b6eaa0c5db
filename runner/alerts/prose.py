"""The words of a digest, for a reader who has never heard of dbt."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from runner.alerts.items import Item
from runner.config.settings import Settings
from runner.model.meaning import MEASURE
from runner.model.messages import AlertKind
from runner.model.rows import WEIGHT
from runner.model.statuses import Verdict
from runner.model.waiver import Waiver
from runner.privacy.samples import describe_scope
from runner.text.phrases import listed, one_line, plural
from runner.text.rows import describe_row

_LONGEST_LINE = 600
_LONGEST_FOOTER = 2000
_MOST_EXPIRED = 5
_FORGIVEN = "ACCEPTED, NOT FIXED"
_NEW, _STILL, _BROKEN, _RESOLVED = "NEW FAILURES", "STILL FAILING", "COULD NOT BE CHECKED", "RESOLVED"


@dataclass(frozen=True)
class RunFacts:
    settings: Settings
    run_id: str
    now: datetime
    link: str | None = None
    # Whether the history holds this run, so that its rows can be accepted.
    recorded: bool = True


def headline(items: Sequence[Item]) -> str:
    groups = _sections(items)
    parts = []
    if new := groups.get(_NEW):
        rows = sum(item.bad_rows.new if item.untold is None else item.untold for item in new if item.bad_rows)
        tables = list(dict.fromkeys(item.table or item.name for item in new))
        where = listed(tables) if len(tables) <= 2 else plural(len(tables), "table")
        counted = rows and all(item.bad_rows and item.bad_rows.new for item in new)
        parts.append(f"{plural(rows, 'new bad row') if counted else plural(len(new), 'failed check')} in {where}")
    if broken := groups.get(_BROKEN):
        tests = sum(item.verdict is not None for item in broken)
        parts += [f"{plural(tests, 'check')} could not run"] if tests else []
        parts += [f"{plural(len(broken) - tests, 'problem')} with the run"] if len(broken) > tests else []
    if still := groups.get(_STILL):
        parts.append(f"{plural(len(still), 'check')} still failing")
    if forgiven := groups.get(_FORGIVEN):
        parts.append(f"{plural(len(forgiven), 'earlier alert')} accepted, not fixed")
    if resolved := groups.get(_RESOLVED):
        parts.append(f"{plural(len(resolved), 'earlier alert')} resolved")
    return one_line(", ".join(parts), _LONGEST_LINE)


def body(items: Sequence[Item], facts: RunFacts, samples: int | None) -> str:
    """With `samples` None, tests appear by name alone."""
    settings, sections = facts.settings, _sections(items)
    lines = [f"Data checks in {settings.env}, {_when(facts.now, facts)}: {headline(items)}."]
    for title, group in sections.items():
        lines += ["", title]
        for item in group:
            lines += [f"- {_fit(item.name)}"] if samples is None else ["", *_item(item, facts, samples)]
    lines += ["", "WHAT TO DO", ""]
    if _NEW in sections or _STILL in sections:
        lines.append("Correct the data where it comes from. You will be told when the check passes again.")
    if _BROKEN in sections:
        lines.append("An engineer needs to look at what could not be checked: until then, bad data may go unnoticed.")
    if _FORGIVEN in sections:
        lines.append(
            "Accepted rows are still bad, and no reminder will come. If that is wrong, tell whoever accepted them."
        )
    if list(sections) == [_RESOLVED]:
        lines.append("Nothing. This is for your information.")
    lines.append(f"Full log: {_fit(facts.link)}" if facts.link else f"Run: {facts.run_id}")
    if accept := accept_command(items, facts):
        lines += [
            "",
            "If the rows can't be corrected now, an engineer can accept them as known with the command below.",
            "Put the reason in place of WHY. The rows stay on record, and only further bad rows are reported.",
            "",
            f"  {accept}",
        ]
    if settings.footer:
        lines += ["", settings.footer[:_LONGEST_FOOTER]]
    return "\n".join(lines) + "\n"


def accept_command(items: Sequence[Item], facts: RunFacts) -> str | None:
    tests = [item.accept_as for item in items if item.accept_as]
    if not tests or not facts.recorded:
        return None
    return facts.settings.accept_command(*tests, "--run", facts.run_id)


def describe_expired(waiver: Waiver) -> str:
    ticket = f", ticket {waiver.ticket}" if waiver.ticket else ""
    return _fit(
        f"An exception for {describe_scope(waiver)} expired after {waiver.expires_on} "
        f"(owner {waiver.owner}{ticket}). Its reason was: {waiver.reason}"
    )


def _sections(items: Sequence[Item]) -> dict[str, list[Item]]:
    titles = {
        AlertKind.FAILURE: _NEW,
        AlertKind.ERROR: _BROKEN,
        AlertKind.REMINDER: _STILL,
        AlertKind.RECOVERY: _RESOLVED,
    }
    groups: dict[str, list[Item]] = {title: [] for title in (_NEW, _BROKEN, _STILL, _FORGIVEN, _RESOLVED)}
    for item in items:
        groups[_FORGIVEN if item.still_bad else titles[item.kind]].append(item)
    return {title: group for title, group in groups.items() if group}


def _item(item: Item, facts: RunFacts, samples: int) -> Iterator[str]:
    if item.verdict is None:
        yield f"Problem: {_fit(item.name)}"
    else:
        if item.table:
            yield f"Table: {_fit(item.table)}"
        warning = item.verdict == Verdict.WARN and item.kind is not AlertKind.RECOVERY
        yield f"Check: {_fit(item.checks)}" + (" (This is only a warning.)" if warning else "")
        yield f"Name:  {_fit(item.name)}"
    if item.bad_rows and item.bad_rows.total and item.kind is not AlertKind.RECOVERY:
        yield f"Rows:  {_counts(item)}"
    if item.since:
        yield f"Since: {_when(item.since, facts) if item.since < facts.now else 'this run'}"
    if item.held_back:
        yield f"  Not refreshed because of this: {_fit(listed(item.held_back))}."
    yield from (f"  {_fit(detail)}" for detail in item.details)
    yield from (f"  {describe_expired(waiver)}" for waiver in item.expired[:_MOST_EXPIRED])
    if len(item.expired) > _MOST_EXPIRED:
        yield f"  … and {plural(len(item.expired) - _MOST_EXPIRED, 'more expired exception')}."
    if shown := item.samples[:samples]:
        counts = item.records or item.counts
        total, title = counts.new if counts else 0, "What it found" if item.is_measure else "Rows to look at"
        yield (title + (f" ({len(shown)} of {total:,}):" if len(shown) < total else ":"))
        yield from (f"  - {_fit(describe_sample(row, item.is_measure))}" for row in shown)


def describe_sample(row: Mapping[str, str | None], measure: bool) -> str:
    if measure and (words := row.get(MEASURE)):
        group = describe_row({name: value for name, value in row.items() if name != MEASURE})
        return f"{group}: {words}" if group else words
    if row.get(WEIGHT) is None or len(row) == 1:
        return describe_row(row)
    values = describe_row({name: value for name, value in row.items() if name != WEIGHT})
    return f"{values} (found once)" if row[WEIGHT] == "1" else f"{values} (found {row[WEIGHT]} times)"


def _counts(item: Item) -> str:
    counts = item.bad_rows
    assert counts is not None
    new = f"{counts.new:,} new"
    if item.untold is not None and item.untold < counts.new:
        new += f" ({item.untold:,} since the last message)" if item.untold else " (reported before, and not yet fixed)"
    parts = [new, f"{counts.known:,} already known", f"{counts.fixed:,} fixed"]
    return ", ".join(parts + ([f"{counts.excepted:,} covered by an exception"] if counts.excepted else []))


def _when(moment: datetime, facts: RunFacts) -> str:
    return f"{moment.astimezone(facts.settings.timezone):%Y-%m-%d %H:%M %Z}"


def _fit(text: str) -> str:
    return one_line(text, _LONGEST_LINE)
