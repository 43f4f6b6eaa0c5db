"""How far a number is from passing, as Polars expressions over the text that the warehouse gave."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from runner.model.rows import HASHED_GAP, ValueKind
from runner.model.stored_names import short_hash
from runner.sql.comparisons import OPERATORS
from runner.triage.gaps import EXACT_MARK

# The gap of a condition that only holds or does not. No tolerance is as wide as this.
FLAG = 1e12
# The order in which a warehouse adds doubles changes their sum past about this many digits.
_STEADY_DIGITS = 12
# The gap of a number that stands exactly on a bound that it must not reach.
_ON_THE_BOUND = 1e-6
_LARGEST = 1e300
_HEX_DIGITS = 7
_DECIMAL_DIGITS = 38
_TIMES = (ValueKind.DATE, ValueKind.TIMESTAMP, ValueKind.INSTANT)
_SECONDS = {"year": 31_557_600, "mon": 2_592_000, "day": 86_400}


@dataclass(frozen=True)
class Side:
    """One side of a comparison."""

    text: pl.Expr
    kind: ValueKind
    private: bool = False
    # An integer or a decimal, every digit of which is the same in each run.
    is_exact: bool = False
    # The values of `text`, for a column of texts.
    texts: pl.Series | None = None

    @property
    def is_time(self) -> bool:
        return self.kind in _TIMES

    @property
    def number(self) -> pl.Expr:
        """Moments and intervals are in seconds. Null for what is no number."""
        plain = self.text.cast(pl.Float64, strict=False)
        if self.kind is ValueKind.INTEGER:
            return plain
        plain = plain.fill_nan(_LARGEST).clip(-_LARGEST, _LARGEST)
        plain = plain if self.is_exact else plain.round_sig_figs(_STEADY_DIGITS)
        if self.kind is ValueKind.NUMBER:
            return plain
        truth = self.text.replace_strict({"true": 1.0, "false": 0.0}, default=None, return_dtype=pl.Float64)
        return pl.coalesce(plain, _moment(self.text), _interval(self.text), truth)


def fails(left: Side, sign: str, right: Side) -> pl.Expr:
    """Whether the comparison is true, which is where the test fails."""
    compare = OPERATORS[sign]
    return pl.coalesce(compare(difference(left, right), 0), compare(left.text, right.text))


def difference(left: Side, right: Side) -> pl.Expr:
    """Exact numbers are subtracted as decimals, so that a cent between two large sums is not lost."""
    floats = left.number - right.number
    if not (left.is_exact and right.is_exact):
        return floats

    def as_decimals(scale: int) -> pl.Expr:
        fits = pl.max_horizontal(left.number.abs(), right.number.abs()) < 10.0 ** (_DECIMAL_DIGITS - 1 - scale)
        ours, theirs = (
            pl.when(fits).then(s.text).cast(pl.Decimal(_DECIMAL_DIGITS, scale), strict=False) for s in (left, right)
        )
        return (ours - theirs).cast(pl.String).cast(pl.Float64)

    return pl.coalesce(as_decimals(18), as_decimals(0), floats)


def as_text(gap: pl.Expr, is_exact: bool) -> pl.Expr:
    """A gap as it is stored."""
    gap = gap.cast(pl.Float64) + 0.0  # which turns -0.0 into 0.0
    text = gap.cast(pl.String)
    is_marked = (gap != gap.round()) & ~text.str.contains("e") & is_exact
    return pl.when(is_marked).then(text + EXACT_MARK).otherwise(text)


def are_comparable(rows: pl.DataFrame, sign: str, left: Side, right: Side) -> bool:
    """Whether these are numbers or times. Two texts of digits that differ, such as postcodes, have no distance."""
    kinds = {left.kind, right.kind}
    are_unequal_texts = sign == "!=" and kinds == {ValueKind.TEXT}
    if are_unequal_texts or kinds - {ValueKind.INTEGER, ValueKind.NUMBER, ValueKind.TEXT, *_TIMES}:
        return False
    unread = [side.text.is_not_null() & side.number.is_null() for side in (left, right) if side.kind is ValueKind.TEXT]
    return not (unread and rows.select(pl.any_horizontal(unread).any()).item())


def between(left: Side, sign: str, right: Side) -> list[pl.Expr]:
    """The distance between two sides. Too much and too little each have an element."""
    if sign == "=":
        return [flag(fails(left, sign, right))]
    over = difference(left, right)
    if sign == "!=":
        gaps = [over.clip(0), (-over).clip(0)]
    else:
        gap = over if ">" in sign else -over
        gaps = [pl.when(fails(left, sign, right)).then(gap.clip(_ON_THE_BOUND)).otherwise(gap.clip(0))]
    if ValueKind.TEXT not in (left.kind, right.kind):
        return gaps
    # Texts have no distance, so any other text is worse.
    texts = [pl.when(over.is_null()).then(gap).otherwise(0.0) for side in (left, right) for gap in changed(side)]
    return gaps + texts


def one_way(value: pl.Expr, is_failing: pl.Expr) -> list[pl.Expr]:
    """For a measure whose bound moves by itself, two gaps: whether it fails, and its value.

    The caller gives the value the sign that makes larger worse.
    """
    return [flag(is_failing), pl.when(is_failing).then(value).otherwise(value * 0)]


def changed(side: Side) -> list[pl.Expr]:
    """The value and its negative as two gaps, so that a change in either direction makes one wider."""
    value = side.number
    if side.kind is ValueKind.TEXT and side.texts is not None:
        texts = side.texts.drop_nulls().unique()
        value = pl.coalesce(
            value, _hash_as_number(side.text, texts, pl.Series(map(short_hash, texts), dtype=pl.String))
        )
    return [value, -value]


def hashed(gap: pl.Expr, values: pl.DataFrame, keyed_hash: Callable[[pl.Series], pl.Series]) -> list[pl.Expr]:
    """A gap that must not be stored, as two made from its hash. Any other gap but 0 makes one of them wider."""
    gap = gap.cast(pl.Float64)
    text = gap.round_sig_figs(_STEADY_DIGITS).cast(pl.String)
    texts = values.select(text).to_series().drop_nulls().unique()
    digest = _hash_as_number(text, texts, keyed_hash(texts))
    return [pl.when(gap == 0).then(0.0).otherwise(each * HASHED_GAP) for each in (digest + 1, 16**_HEX_DIGITS - digest)]


def flag(is_failing: pl.Expr) -> pl.Expr:
    """The gap of a condition that has no distance: `FLAG` where it fails, and 0 where it does not."""
    return is_failing.cast(pl.Float64) * FLAG


def _moment(text: pl.Expr) -> pl.Expr:
    iso = text.str.replace(" ", "T", literal=True).str.replace(r"(Z|\+00(:00)?)$", "")
    whole = iso.str.replace(r"^(\d{4}-\d\d-\d\d)$", "${1}T00:00:00")
    return whole.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False).dt.epoch("us") / 1e6


def _interval(text: pl.Expr) -> pl.Expr:
    def part(pattern: str) -> pl.Expr:
        return text.str.extract(pattern).cast(pl.Float64).fill_null(0)

    clock = part(r"(\d+):\d\d:") * 3600 + part(r":(\d\d):") * 60 + part(r":\d\d:(\d+(?:\.\d+)?)")
    clock = pl.when(text.str.contains(r"-\d+:")).then(-clock).otherwise(clock)
    seconds = pl.sum_horizontal(clock, *(part(rf"(-?\d+) {unit}") * size for unit, size in _SECONDS.items()))
    is_interval = text.str.contains(r"^([+-]?\d+ (year|mon(th)?|day)s? ?)*([+-]?\d+:\d\d:\d\d(\.\d+)?)?$")
    return pl.when(is_interval & (text != "")).then(seconds)


def _hash_as_number(text: pl.Expr, texts: pl.Series, hexes: pl.Series) -> pl.Expr:
    numbers = hexes.str.slice(0, _HEX_DIGITS).str.to_integer(base=16).cast(pl.Float64)
    return text.replace_strict(texts, numbers, default=None, return_dtype=pl.Float64)
