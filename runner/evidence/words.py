"""A measure in words, such as "999 rows; at least 1,000 expected"."""

from __future__ import annotations

import polars as pl

from runner.evidence.gaps import Side
from runner.model.rows import ValueKind
from runner.text.rows import MASK

# By the sign that is true where the test fails.
_EXPECTED = {
    "<": "at least {}",
    "<=": "more than {}",
    ">": "at most {}",
    ">=": "less than {}",
    "=": "other than {}",
    "!=": "{}",
}
_EXPECTED_OF_TIMES = _EXPECTED | {"<": "{} or later", "<=": "after {}", ">": "{} or earlier", ">=": "before {}"}


def said(side: Side, around: tuple[str, str]) -> pl.Expr:
    """A measure with the words around it."""
    before, after = around
    one = after.replace("rows", "row", 1) if after == " rows" else after.replace("values", "value", 1)
    noun = pl.when(side.text == "1").then(pl.lit(one)).otherwise(pl.lit(after))
    return pl.concat_str(pl.lit(before), _shown(side), noun)


def expected(measure: Side, sign: str, bound: Side) -> pl.Expr:
    """What the measure should have been."""
    phrase = (_EXPECTED_OF_TIMES if measure.is_time else _EXPECTED)[sign]
    return pl.format(f"; {phrase} expected", _shown(bound))


def _shown(side: Side) -> pl.Expr:
    if side.private:
        return pl.lit(MASK)
    if side.is_time:
        text = side.text.str.replace("T", " ", literal=True).str.replace(r"\.\d+", "").str.replace("Z$", " UTC")
        return text.fill_null("missing")
    number = side.text.cast(pl.Float64, strict=False)
    short = pl.when(number.abs() >= 1).then(number.round(4)).otherwise(number.round_sig_figs(4)).cast(pl.String)
    short = side.text if side.kind is ValueKind.INTEGER else short.str.strip_suffix(".0")
    whole, rest = short.str.extract(r"^(-?\d+)"), short.str.extract(r"^-?\d+(.*)")
    grouped = whole.str.reverse().str.replace_all(r"(\d{3})\B", "$1,").str.reverse()
    return pl.coalesce(grouped + rest, side.text.str.slice(0, 80), pl.lit("missing"))
