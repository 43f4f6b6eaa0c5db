"""Which rows the exceptions cover. One join for each entity column, however many exceptions there are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from zoneinfo import ZoneInfo

import polars as pl

from runner.identity.spelling import days_of, is_number, read_typed, spell_documents
from runner.model.data_test import DataTest, Kind
from runner.model.findings import Finding, notice
from runner.model.outcome import Outcome
from runner.model.rows import FailingRows, ValueKind
from runner.model.waiver import Waiver
from runner.text.phrases import did_you_mean, listed, one_line


def fit_to_columns(
    test: DataTest, waivers: Sequence[Waiver], columns: Collection[str], as_of: date
) -> tuple[list[Waiver], list[Finding]]:
    """The waivers whose columns the rows have, and what is wrong with the others and the declaration."""
    scope = test.meta.scope
    day_column = scope.day_column if scope else None
    usable, findings, needed = [], [], set()
    for waiver in waivers:
        wanted = (waiver.entity_column, day_column if waiver.has_days else None)
        lacking = [name for name in wanted if name is not None and name not in columns]
        if not lacking:
            usable.append(waiver)
        elif not waiver.expired(as_of):
            needed.update(lacking)
            code = "scope_drift" if scope else "unknown_entity_column"
            step = " Select it in the test, or correct meta.exception_scope." if scope else " Name one of those."
            message = (
                f"The rows of {test.name} have no column '{lacking[0]}'; they have {listed(columns)}."
                f"{did_you_mean(lacking[0], columns) or step}"
            )
            findings.append(Finding(code, message, waiver.file, waiver.line, seen_by=test.key))
    declared = (*scope.entity_columns, day_column) if scope else ()
    drifted = [name for name in declared if name and name not in columns and name not in needed]
    if drifted:
        message = (
            f"{test.name} declares {listed(drifted)} in meta.exception_scope, and its rows have no such column. "
            "Select it in the test, or correct the declaration."
        )
        findings.append(notice("scope_drift", message, test.file))
    return usable, findings


def never_matching(rows: FailingRows, waivers: Sequence[Waiver], zone: ZoneInfo) -> list[Finding]:
    """Why a waiver that looks right covers nothing."""
    causes = [
        (waiver, f"{waiver.entity_column} holds numbers, and entity_key is not one. Write one key in each row.")
        for waiver in waivers
        if rows.kinds.get(waiver.entity_column or "") in (ValueKind.INTEGER, ValueKind.NUMBER)
        and not waiver.keys_from
        and not is_number(waiver.entity_keys[0])
    ]
    dated = next((waiver for waiver in waivers if waiver.has_days), None)
    scope = dated.test.meta.scope if dated else None
    if dated and scope and scope.day_column in rows.kinds:
        sample = rows.values[scope.day_column or ""].drop_nulls().head(100)
        if len(sample) and days_of(sample, zone.key).is_null().all():
            causes.append((dated, f"{scope.day_column} does not hold dates. Cast it to a date in the test."))
    return [notice("covers_nothing", f"This row covers nothing: {why}", w.file, w.line) for w, why in causes]


def covering_waiver(rows: FailingRows, waivers: Sequence[Waiver], zone: ZoneInfo) -> pl.Series:
    """For each row, the position in `waivers` of the first that covers it, or null."""
    groups: dict[tuple[str | None, bool], list[int]] = defaultdict(list)
    for position, waiver in enumerate(waivers):
        groups[waiver.entity_column, waiver.has_days].append(position)
    height = rows.values.height
    found = [pl.repeat(None, height, dtype=pl.UInt32, eager=True)]
    days = None
    for (column, has_days), positions in groups.items() if height else ():
        if column is None and not has_days:
            found.append(pl.repeat(positions[0], height, dtype=pl.UInt32, eager=True))
            continue
        cells = {}
        if column is not None:
            cells["key"] = spell_documents(rows.values[column], rows.kinds[column])
        if has_days:
            scope = waivers[positions[0]].test.meta.scope
            assert scope is not None and scope.day_column is not None  # checked when the row was read
            days = days if days is not None else days_of(rows.values[scope.day_column], zone.key)
            cells["day"] = days
        rules = _rules(waivers, positions, rows.kinds[column] if column else None, zone)
        found.append(_first_rule(pl.DataFrame(cells), rules))
    candidates = pl.DataFrame({str(number): series for number, series in enumerate(found)})
    return candidates.select(waiver=pl.min_horizontal(pl.all())).to_series()


def wholesale_waiver(outcome: Outcome, waivers: Sequence[Waiver], as_of: date) -> tuple[Waiver | None, list[Waiver]]:
    """The wholesale waiver that forgives a failing test, or else the expired ones that would have."""
    whole = [w for w in waivers if w.wholesale and outcome.failing and w.test.kind is not Kind.UNIT]
    in_force = next((waiver for waiver in whole if not waiver.expired(as_of)), None)
    return in_force, [] if in_force else whole


def expired_over(
    rows: FailingRows, is_new: pl.Series, waivers: Sequence[Waiver], as_of: date, zone: ZoneInfo
) -> list[Waiver]:
    """The expired waivers that would have covered a new row, the last to lapse first."""
    expired = [waiver for waiver in waivers if waiver.expired(as_of)]
    if not expired:
        return []
    expired.sort(key=lambda waiver: waiver.expires_on or date.min, reverse=True)
    positions = covering_waiver(FailingRows(rows.values.filter(is_new), rows.kinds), expired, zone)
    return [expired[position] for position in positions.drop_nulls().unique().sort()]


def expiry_notice(waiver: Waiver) -> Finding:
    """Says which expired exception used to cover rows that now fail."""
    ticket = f", ticket {one_line(waiver.ticket)}" if waiver.ticket else ""
    message = (
        f"{waiver.test.name} fails on rows that this exception covered until {waiver.expires_on} "
        f"(owner {one_line(waiver.owner)}{ticket}). Fix the rows, or move expires_on."
    )
    return notice("exception_expired", message, waiver.file, waiver.line)


def _rules(waivers: Sequence[Waiver], positions: list[int], kind: ValueKind | None, zone: ZoneInfo) -> pl.DataFrame:
    chosen = [waivers[position] for position in positions]
    rules = pl.DataFrame(
        {
            "waiver": pl.Series(positions, dtype=pl.UInt32),
            "first": pl.Series([waiver.day_from or date.min for waiver in chosen], dtype=pl.Date),
            "last": pl.Series([waiver.day_to or date.max for waiver in chosen], dtype=pl.Date),
        }
    )
    if kind is None:
        return rules
    owners = [number for number, waiver in enumerate(chosen) for _ in waiver.entity_keys]
    keys = pl.Series("key", [key for waiver in chosen for key in waiver.entity_keys], pl.String)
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
    first = matches.group_by(on).agg(pl.col("waiver").min()).collect(engine="streaming")
    return cells.join(first, on=on, how="left", maintain_order="left")["waiver"]
