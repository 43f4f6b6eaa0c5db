"""Finds the value or range of time that sets a column's failing rows apart from its others."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import polars as pl

from runner.model.rows import ValueKind
from runner.model.trace import Trait

FEWEST_ROWS = 10
_LEAST_RISK_RATIO = 3
_MOST_REST_SHARE = 1 / 3
# Many values of many columns are tried, so each must be this unlikely to stand out by luck.
_MOST_CHANCE = 1e-5
TIME_KINDS = (ValueKind.DATE, ValueKind.TIMESTAMP, ValueKind.INSTANT)
# The ranges that are tried, as shares of the sorted values. The narrower ones leave out strays.
_RANGES = ((0.0, 1.0), (0.0, 0.9), (0.05, 0.95), (0.1, 1.0), (0.0, 0.7), (0.15, 0.85), (0.3, 1.0))


@dataclass(frozen=True)
class Comparison:
    """One column's values in the failing rows, and in the table's other rows."""

    failing: pl.Series
    rest: pl.Series
    kind: ValueKind
    # How many other rows the table has for each failing one.
    rest_per_failing: float
    failing_is_sample: bool = False
    rest_is_sample: bool = False


def best_trait(comparison: Comparison, tested: bool = False, required: Collection[str] = ()) -> Trait | None:
    """In a column that the test looks at, a null, a range or a value that it requires would only repeat the test."""
    if min(len(comparison.failing), len(comparison.rest)) < FEWEST_ROWS:
        return None
    traits = [_trait(comparison, value, until) for value, until in _candidates(comparison)]
    if tested:
        traits = [t for t in traits if t.value not in (None, "true", "false", *required) and t.until is None]
    return max((trait for trait in traits if _stands_out(trait, comparison)), key=contrast, default=None)


def contrast(trait: Trait) -> float:
    """How much more usual it is among the failing rows than among the rest."""
    return trait.matching / trait.examined - trait.rest_share


def _candidates(comparison: Comparison) -> Iterator[tuple[str | None, str | None]]:
    yield comparison.failing.mode()[0], None
    if comparison.kind in TIME_KINDS and len(times := comparison.failing.drop_nulls().sort()):
        for shares in _RANGES:
            first, last = (times[round(share * (len(times) - 1))] for share in shares)
            if first != last:
                yield first, last


def _trait(comparison: Comparison, value: str | None, until: str | None) -> Trait:
    def matching(values: pl.Series) -> int:
        if value is None:
            return values.null_count()
        return int(((values >= value) & (values <= (until or value))).sum())

    failing, rest = comparison.failing, comparison.rest
    # What a sample lacks may still be in the table, so its share is never called none.
    rest_share = max(matching(rest), 0.5 if comparison.rest_is_sample else 0) / len(rest)
    return Trait(
        failing.name, value, matching(failing), len(failing), round(rest_share, 6), until, comparison.failing_is_sample
    )


def _stands_out(trait: Trait, comparison: Comparison) -> bool:
    share, rest_share = trait.matching / trait.examined, trait.rest_share
    if share <= 0.5 or rest_share > _MOST_REST_SHARE:
        return False
    # The risk ratio: how likely a row is to fail if it has the trait, against one that has not.
    risk_with = share / (share + rest_share * comparison.rest_per_failing)
    risk_without = (1 - share) / (1 - share + (1 - rest_share) * comparison.rest_per_failing)
    return risk_with >= _LEAST_RISK_RATIO * risk_without and _chance(trait, len(comparison.rest)) <= _MOST_CHANCE


def _chance(trait: Trait, others: int) -> float:
    """Chernoff's bound on the chance of two shares so far apart, if all the rows were alike."""
    overall = (trait.matching + trait.rest_share * others) / (trait.examined + others)

    def divergence(share: float) -> float:
        return sum(p * math.log(p / q) for p, q in ((share, overall), (1 - share, 1 - overall)) if p)

    return math.exp(
        -trait.examined * divergence(trait.matching / trait.examined) - others * divergence(trait.rest_share)
    )
