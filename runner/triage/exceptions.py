"""Which rows the exceptions cover. One join for each entity column, however many exceptions there are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from zoneinfo import ZoneInfo

import polars as pl

from runner.identity.canonical_text import days_of, is_number, read_typed, spell_documents
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import Finding, notice
from runner.model.frames import nulls
from runner.model.outcome import Outcome
from runner.model.project import DataTest, Kind
from runner.model.rows import FailingRows, ValueKind
from runner.text.phrases import did_you_mean, listed, one_line


def fit_to_columns(
    test: DataTest, exceptions: Sequence[ExceptionRule], columns: Collection[str], as_of: date
) -> tuple[list[ExceptionRule], list[Finding]]:
    """The exceptions whose columns the rows have, and what is wrong with the others and the declaration."""
    scope = test.meta.scope
    day_column = scope.day_column if scope else None
    usable, findings, needed = [], [], set()
    for exception in exceptions:
        wanted = (exception.entity_column, day_column if exception.has_days else None)
        lacking = [name for name in wanted if name is not None and name not in columns]
        if not lacking:
            usable.append(exception)
        elif not exception.expired(as_of):
            needed.update(lacking)
            code = "scope_drift" if scope else "unknown_entity_column"
            step = " Select it in the test, or correct meta.exception_scope." if scope else " Name one of those."
            message = (
                f"The rows of {test.name} have no column '{lacking[0]}'; they have {listed(columns)}."
                f"{did_you_mean(lacking[0], columns) or step}"
            )
            findings.append(Finding(code, message, exception.file, exception.line, seen_by=test.key))
    declared = (*scope.entity_columns, day_column) if scope else ()
    drifted = [name for name in declared if name and name not in columns and name not in needed]
    if drifted:
        message = (
            f"{test.name} declares {listed(drifted)} in meta.exception_scope, and its rows have no such column. "
            "Select it in the test, or correct the declaration."
        )
        findings.append(notice("scope_drift", message, test.file))
    return usable, findings


def never_matching(rows: FailingRows, exceptions: Sequence[ExceptionRule], zone: ZoneInfo) -> list[Finding]:
    """Why an exception that looks right covers nothing."""
    causes = [
        (exception, f"{exception.entity_column} holds numbers, and entity_key is not one. Write one key in each row.")
        for exception in exceptions
        if rows.kinds.get(exception.entity_column or "") in (ValueKind.INTEGER, ValueKind.NUMBER)
        and not exception.keys_from
        and not is_number(exception.entity_keys[0])
    ]
    dated = next((exception for exception in exceptions if exception.has_days), None)
    scope = dated.test.meta.scope if dated else None
    if dated and scope and scope.day_column in rows.kinds:
        sample = rows.values[scope.day_column or ""].drop_nulls().head(100)
        if len(sample) and days_of(sample, zone.key).is_null().all():
            causes.append((dated, f"{scope.day_column} does not hold dates. Cast it to a date in the test."))
    return [notice("covers_nothing", f"This row covers nothing: {why}", w.file, w.line) for w, why in causes]


def covering_exception(rows: FailingRows, exceptions: Sequence[ExceptionRule], zone: ZoneInfo) -> pl.Series:
    """For each row, the position in `exceptions` of the first that covers it, or null."""
    groups: dict[tuple[str | None, bool], list[int]] = defaultdict(list)
    for position, exception in enumerate(exceptions):
        groups[exception.entity_column, exception.has_days].append(position)
    height = rows.values.height
    found = []
    days = None
    for (column, has_days), positions in groups.items() if height else ():
        if column is None and not has_days:
            found.append(pl.repeat(positions[0], height, dtype=pl.UInt32, eager=True))
            continue
        cells = {}
        if column is not None:
            cells["key"] = spell_documents(rows.values[column], rows.kinds[column])
        if has_days:
            scope = exceptions[positions[0]].test.meta.scope
            assert scope is not None and scope.day_column is not None  # checked when the row was read
            days = days if days is not None else days_of(rows.values[scope.day_column], zone.key)
            cells["day"] = days
        rules = _rules(exceptions, positions, rows.kinds[column] if column else None, zone)
        found.append(_first_rule(pl.DataFrame(cells), rules))
    if not found:
        return nulls(height, pl.UInt32, "exception")
    candidates = pl.DataFrame({str(number): series for number, series in enumerate(found)})
    return candidates.select(exception=pl.min_horizontal(pl.all())).to_series()


def wholesale_exception(
    outcome: Outcome, exceptions: Sequence[ExceptionRule], as_of: date
) -> tuple[ExceptionRule | None, list[ExceptionRule]]:
    """The wholesale exception that forgives a failing test, or else the expired ones that would have."""
    whole = [w for w in exceptions if w.wholesale and outcome.failing and w.test.kind is not Kind.UNIT]
    in_force = next((exception for exception in whole if not exception.expired(as_of)), None)
    return in_force, [] if in_force else whole


def expired_over(
    rows: FailingRows, is_new: pl.Series, exceptions: Sequence[ExceptionRule], as_of: date, zone: ZoneInfo
) -> list[ExceptionRule]:
    """The expired exceptions that would have covered a new row, the last to lapse first."""
    expired = [exception for exception in exceptions if exception.expired(as_of)]
    if not expired:
        return []
    expired.sort(key=lambda exception: exception.expires_on or date.min, reverse=True)
    positions = covering_exception(FailingRows(rows.values.filter(is_new), rows.kinds), expired, zone)
    return [expired[position] for position in positions.drop_nulls().unique().sort()]


def expiry_notice(exception: ExceptionRule) -> Finding:
    """Says which expired exception used to cover rows that now fail."""
    ticket = f", ticket {one_line(exception.ticket)}" if exception.ticket else ""
    message = (
        f"{exception.test.name} fails on rows that this exception covered until {exception.expires_on} "
        f"(owner {one_line(exception.owner)}{ticket}). Fix the rows, or move expires_on."
    )
    return notice("exception_expired", message, exception.file, exception.line)


def _rules(
    exceptions: Sequence[ExceptionRule], positions: list[int], kind: ValueKind | None, zone: ZoneInfo
) -> pl.DataFrame:
    chosen = [exceptions[position] for position in positions]
    rules = pl.DataFrame(
        {
            "exception": pl.Series(positions, dtype=pl.UInt32),
            "first": pl.Series([exception.day_from or date.min for exception in chosen], dtype=pl.Date),
            "last": pl.Series([exception.day_to or date.max for exception in chosen], dtype=pl.Date),
        }
    )
    if kind is None:
        return rules
    owners = [number for number, exception in enumerate(chosen) for _ in exception.entity_keys]
    keys = pl.Series("key", [key for exception in chosen for key in exception.entity_keys], pl.String)
    return rules[pl.Series(owners, dtype=pl.UInt32)].with_columns(read_typed(keys, kind, zone))


def _first_rule(cells: pl.DataFrame, rules: pl.DataFrame) -> pl.Series:
    """A null never joins, so a null key or day is never covered."""
    on = cells.columns
    if "day" not in on:
        matches = rules.lazy()
    else:
        pairs, ranges = cells.lazy(), rules.lazy()
        if "key" in on:
            matches = pairs.join(ranges, on="key", how="semi").unique().join(ranges, on="key")
        else:
            matches = pairs.unique().join(ranges, how="cross")
        matches = matches.filter(pl.col("day").is_between(pl.col("first"), pl.col("last")))
    first = matches.group_by(on).agg(pl.col("exception").min()).collect(engine="streaming")
    return cells.join(first, on=on, how="left", maintain_order="left")["exception"]
