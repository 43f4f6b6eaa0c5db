"""The words for one test in a digest, and for those that fail on the same records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, tzinfo

from runner.alerts.items import Item
from runner.alerts.layout import Line, Role
from runner.model.enums import AlertKind, Verdict
from runner.model.exception_rule import ExceptionRule
from runner.model.rows import MEASURE, WEIGHT
from runner.model.trace import Link
from runner.privacy.samples import describe_scope
from runner.text.phrases import listed, one_line, plural
from runner.text.rows import describe_row
from runner.triage.origins_prose import describe_exposures, describe_trait

_LONGEST_LINE = 600
_MOST_EXPIRED = 5


def describe_group(group: Sequence[Item], samples: int, now: datetime, zone: tzinfo) -> Iterator[Line]:
    """The first in full, and each of the rest in a line."""
    item, rest = group[0], group[1:]
    yield from _identity(item)
    if item.bad_rows and item.bad_rows.total and item.kind is not AlertKind.RECOVERY:
        yield _field("Rows", _counts(item))
    if item.since:
        yield _field("Since", when(item.since, zone) if item.since < now else "this run")
    if item.trace.cause:
        yield _field("Cause", _cause(item, item.trace.cause))
    yield from (_field("Clue", describe_trait(trait)) for trait in item.trace.traits)
    if exposures := dict.fromkeys(exposure for each in group for exposure in each.trace.exposures):
        yield Line(Role.NOTE, fit(f"This affects {describe_exposures(exposures)}."))
    if held_back := dict.fromkeys(model for each in group for model in each.held_back):
        yield Line(Role.NOTE, fit(f"Not refreshed because of this: {listed(held_back)}."))
    yield from _notes(item)
    if shown := item.samples[:samples]:
        total = counts.new if (counts := item.records or item.counts) else 0
        title = "What it found" if item.is_measure else f"{item.noun.capitalize()} to look at"
        yield Line(Role.SENTENCE, title + (f" ({len(shown)} of {total:,}):" if len(shown) < total else ":"))
        yield from (Line(Role.BULLET, fit(describe_sample(row, item.is_measure))) for row in shown)
    if rest:
        which = "Records from the same cause" if item.trace.folded else f"The same {item.noun}"
        yield Line(Role.SENTENCE, f"{which} also fail {plural(len(rest), 'more check')}:")
    for each in rest:
        yield Line(Role.BULLET, fit(f"{each.table}, {_amount(each)}: {_check(each)} ({each.name})"))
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
    return fit(
        f"An exception for {describe_scope(exception)} expired after {exception.expires_on} "
        f"(owner {exception.owner}{ticket}). Its reason was: {exception.reason}"
    )


def when(moment: datetime, zone: tzinfo) -> str:
    """To the minute, with the zone."""
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}"


def fit(text: str) -> str:
    """As one line of a digest."""
    return one_line(text, _LONGEST_LINE)


def _field(label: str, text: str) -> Line:
    return Line(Role.FIELD, fit(text), label)


def _identity(item: Item) -> list[Line]:
    if item.verdict is None:
        return [_field("Problem", item.name)]
    table = [_field("Table", item.table)] if item.table else []
    return [*table, _field("Check", _check(item)), _field("Name", item.name)]


def _check(item: Item) -> str:
    warning = item.verdict == Verdict.WARN and item.kind is not AlertKind.RECOVERY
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
    yield from (Line(Role.NOTE, fit(detail)) for detail in item.details)
    yield from (Line(Role.NOTE, describe_expired(exception)) for exception in item.expired[:_MOST_EXPIRED])
    if len(item.expired) > _MOST_EXPIRED:
        yield Line(Role.NOTE, f"… and {plural(len(item.expired) - _MOST_EXPIRED, 'more expired exception')}.")


def _amount(item: Item) -> str:
    return plural(item.bad_rows.new if item.bad_rows else 0, "row", item.noun)


def _counts(item: Item) -> str:
    counts = item.bad_rows
    assert counts is not None
    new = f"{counts.new:,} new"
    if item.untold is not None and item.untold < counts.new:
        new += f" ({item.untold:,} since the last message)" if item.untold else " (reported before, and not yet fixed)"
    elif item.noun != "rows" and counts.new > 1:
        new += f" bad {item.noun}"
    parts = [new, f"{counts.known:,} already known", f"{counts.fixed:,} fixed"]
    return ", ".join(parts + ([f"{counts.excepted:,} covered by an exception"] if counts.excepted else []))
