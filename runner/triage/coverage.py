"""What one run of a test can say about rows that another run found.

    then: acme.orders, tenant=acme       now: beta.orders, tenant=beta      another tenant: nothing
    then: count(*) where region = 'eu'   now: … where region = 'us'         other data: nothing
    then: count(*) for 5 January         now: … for 6 January               it neither forgives nor ends
    then: count(*) for 1 to 7 January    now: … for 2 to 8 January          it forgives, and a pass ends it

A record is the same record whichever filter found it, so only the first line applies to records. A measure of one
record, such as the sum of an order's lines, also stays known when a filter is only added or taken away. So does a
value with its number of copies.

Three questions are asked elsewhere, and the rest are their parts:

    is_other_data    Have these rows nothing to do with this run? Then they neither forgive nor are dropped.
    forgives         Is a row of this run with the same key the same failure?
    sees_all_of      Would this run have found the row, if it were still bad?
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime

import polars as pl

from runner.model.coverage import COVERAGE_COLUMNS, Coverage, Filters
from runner.model.rows import KeySource, RowIdentity

# In place of the value of an input that does not say where the tables are.
_VARIES = "*"
# A window this share of another's length counts as equally long, so that February can follow January.
_AS_LONG = 0.9


def has_moved(now: Coverage, then: Coverage) -> bool:
    """Whether the target, the server or one of the tables is another."""
    here, there = _pairs(now.places), _pairs(then.places)
    return any(here[name] != there[name] for name in here.keys() & there)


def is_another_tenant(now: Coverage, then: Coverage) -> bool:
    """Whether other vars led to other tables, whose keys are unrelated. A table that only the code moved is not."""
    return has_moved(now, then) and bool(other_inputs(now, then))


def other_inputs(now: Coverage, then: Coverage) -> set[str]:
    """The hashed names of the inputs that differ, less those that are known to vary."""
    ours, theirs = _pairs(now.inputs), _pairs(then.inputs)
    values = {name: {ours.get(name), theirs.get(name)} for name in ours | theirs}
    return {name for name, both in values.items() if len(both) > 1 and _VARIES not in both}


def without_varying_inputs(now: Coverage, earlier: Iterable[Coverage]) -> Coverage:
    """Blanks each input that has had two values while the tables stayed in one place, as Airflow's `ds` does.

    Being unset is no value: a run without `tenant` may read the default tenant's tables.
    """
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for each in (now, *earlier):
        for name, value in _pairs(each.inputs if each.places else "").items():
            values[each.places, name].add(value)
    varying = {name for (_, name), seen in values.items() if len(seen) > 1 or _VARIES in seen}
    inputs = _pairs(now.inputs) | dict.fromkeys(sorted(varying), _VARIES)
    return replace(now, inputs=",".join(f"{name}={value}" for name, value in inputs.items()))


def belongs_to_window(identity: RowIdentity) -> bool:
    """Whether a row is a number about all the data that the test looked at, and not about one record."""
    return _is_number(identity) and identity.source is not KeySource.TABLE


def is_other_data(identity: RowIdentity, now: Coverage, then: Coverage) -> bool:
    """Whether rows that were found `then` have nothing to do with this run."""
    if is_another_tenant(now, then):
        return True
    if not ((_is_number(identity) or identity.weighted) and has_other_conditions(now, then)):
        return False
    ours, theirs = condition_hashes(now), condition_hashes(then)
    return belongs_to_window(identity) or not (ours < theirs or theirs < ours)


def is_same_data(identity: RowIdentity, now: Coverage, then: Coverage) -> bool:
    """Whether a key means the same row in both, so that only one acceptance of it is kept."""
    return not is_other_data(identity, now, then) and (not _is_number(identity) or windows_overlap(now, then))


def forgives(identity: RowIdentity, now: Coverage, then: Coverage) -> bool:
    """Whether a row that was found `then` is the same failure as a row of this run with its key."""
    # A measure's gap can't be compared after its bound has been edited.
    same_bound = not _is_number(identity) or has_same_rule(now, then) or has_other_conditions(now, then)
    return same_bound and is_same_data(identity, now, then)


def dormant_among(identity: RowIdentity, now: Coverage, coverages: Iterable[Coverage]) -> list[Coverage]:
    """The coverages whose measures can't forgive in this run, only because their window or rule is another."""
    return [then for then in coverages if not forgives(identity, now, then) and not is_other_data(identity, now, then)]


def has_edited_rule(now: Coverage, then: Coverage) -> bool:
    """Whether the rule is surely another, and no `where` config or var explains that."""
    return bool(rule_of(now) and rule_of(then)) and not has_same_rule(now, then) and not has_other_conditions(now, then)


def has_other_conditions(now: Coverage, then: Coverage) -> bool:
    """Whether the `where` config, or a condition that holds a var's value, differs."""
    are_read = now.filters is not None and bool(rule_of(then))
    return now.sql_hash != then.sql_hash and are_read and condition_hashes(now) != condition_hashes(then)


def has_same_rule(now: Coverage, then: Coverage) -> bool:
    """Whether the conditions are the same, but for the windows of time."""
    if rule_of(now) and rule_of(then):
        return rule_of(now) == rule_of(then)
    # Without both rules, other SQL is the same rule only if no var or `where` can have chosen other rows.
    return now.sql_hash == then.sql_hash or (bool(rule_of(now)) and condition_hashes(now) == condition_hashes(then))


def has_same_sql(now: Coverage, then: Coverage) -> bool:
    """Apart from what can't change which rows fail, such as a comment or the time of the run in a selected column."""
    is_read = now.filters is not None and bool(now.filters.rule) and now.filters.is_resolved
    return now.sql_hash == then.sql_hash or (is_read and now.filters == then.filters)


def windows_overlap(now: Coverage, then: Coverage) -> bool:
    ours, theirs = now.filters or Filters(), then.filters or Filters()
    if not (ours.is_resolved and theirs.is_resolved):
        return now.sql_hash == then.sql_hash or not (ours.has_window and theirs.has_window)
    return _start(ours) <= _end(theirs) and _start(theirs) <= _end(ours)


def is_as_long(now: Coverage, then: Coverage) -> bool:
    """Whether this run's window is at least as long. An hourly look at 3 days says little about a nightly full run."""
    ours, theirs = now.filters or Filters(), then.filters or Filters()
    if now.sql_hash == then.sql_hash or not ours.has_window:
        return True
    if not (ours.is_resolved and theirs.is_resolved):
        return False
    if theirs.start is None:
        return ours.start is None and _end(ours) >= _end(theirs)
    return _end(ours) - _start(ours) >= (_end(theirs) - _start(theirs)) * _AS_LONG


def sees_all_of(now: Coverage, then: Coverage) -> bool:
    """Whether this run is sure to find a row that failed `then`, if nothing about the row has changed."""
    if is_another_tenant(now, then) or (then.filters and then.filters.moves and not now.filters):
        return False
    if has_same_sql(now, then):
        return not (now.filters and now.filters.moves)
    if now.filters is None or not now.filters.rule or now.filters.has_window:
        return False
    return condition_hashes(now) <= condition_hashes(then)


def coverages_in(rows: pl.LazyFrame) -> tuple[Coverage, ...]:
    """The distinct ones that stored rows have."""
    distinct = rows.select(pl.col(COVERAGE_COLUMNS).fill_null("")).unique().collect(engine="streaming")
    return tuple(Coverage(*row) for row in distinct.iter_rows())


def found_in(coverages: Iterable[Coverage], chosen: Callable[[Coverage], bool]) -> pl.Expr:
    """True for the stored rows whose coverage is `chosen`. `coverages` must list every one that the rows have."""
    every = list(coverages)
    wanted = ["\n".join(each.columns.values()) for each in every if chosen(each)]
    if len(wanted) in (0, len(every)):
        return pl.lit(bool(wanted))
    return pl.concat_str(pl.col(COVERAGE_COLUMNS).fill_null(""), separator="\n").is_in(wanted)


def coverage_columns(coverage: Coverage) -> dict[str, pl.Expr]:
    """A coverage as the columns that stored rows have for it."""
    return {name: pl.lit(value, pl.String) for name, value in coverage.columns.items()}


def restamped(coverage: Coverage) -> dict[str, pl.Expr]:
    """The same for rows that are stored already. Those that `known copy` left without a place get none."""
    has_place = pl.col("places").fill_null("") != ""
    return coverage_columns(coverage) | {"places": pl.when(has_place).then(pl.lit(coverage.places))}


def rule_of(coverage: Coverage) -> str:
    """The hash of its rule. Empty where its SQL was not read, or an older release stored it."""
    return coverage.filters.rule if coverage.filters else ""


def _is_number(identity: RowIdentity) -> bool:
    return identity.measured or identity.source is KeySource.COUNT


def condition_hashes(coverage: Coverage) -> frozenset[str]:
    """The hashes of its `where` config's conditions, and of those that hold a var's value."""
    return frozenset(coverage.filters.conditions if coverage.filters else ())


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split(",") if pair)


def _start(filters: Filters) -> datetime:
    return datetime.fromisoformat(filters.start or "0001-01-01")


def _end(filters: Filters) -> datetime:
    return datetime.fromisoformat(filters.end or "9999-12-31")
