"""Whether a known record still has the fault that was accepted, by the values that its test's rule reads.

For the rule `amount < 0 or note is null`, a record is stored with its values and the gap of each condition it breaks:

    accepted  {"values":{"amount":"-1","note":"a"},"broken":{"amount|<|":1.0,"note|is null|":null}}
    amount -8      known: its gap is at most ten times the accepted one
    amount -11     new
    note "b"       new: any other watched value is new when it changes
    note null      new: it breaks a condition that it did not break

A key that several records share has one such line for each.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from runner.model.enums import StrEnum
from runner.model.frames import empty_frame
from runner.model.meta import Meta
from runner.model.rows import Hash, Watched
from runner.model.stored_names import short_hash

_WIDEST = 10
_LAST_DIGITS = 1 + 1e-9  # of a gap that was worked out in doubles
_LONGEST_VALUE = 200


class Cause(StrEnum):
    """Why a known record is new."""

    OTHER_COLUMN = "other_column"  # the rule reads a column that was not stored
    OTHER_CONDITION = "other_condition"
    WIDER_GAP = "wider_gap"
    OTHER_VALUE = "other_value"


CHANGE = pl.Schema(
    {"row": pl.UInt32(), "cause": pl.String(), "column": pl.String(), "was": pl.String(), "now": pl.String()}
)


def watched_text(watched: Watched, hashed: Collection[str], hasher: Hash | None) -> pl.Series:
    """Each row's values and gaps as they are stored. The gap of a personal value would give the value away.

    Where all rows have the same, as those of `not_null` do, it is one text, which saves a gigabyte on 10 million rows.
    """
    columns = (*watched.values, *(condition.gap for condition in watched.conditions))
    if all(each.eq_missing(each.head(1)).all() for each in columns):
        first = tuple(replace(condition, gap=condition.gap.head(1)) for condition in watched.conditions)
        watched = replace(watched, values=watched.values.head(1), conditions=first)
    values = [_shortened(hasher(each) if hasher and each.name in hashed else each) for each in watched.values]
    gaps = [
        (condition.gap * 0 if set(condition.columns) & set(hashed) else condition.gap).alias(condition.name)
        for condition in watched.conditions
    ]
    parts = (pl.lit('{"values":'), _as_json(values), pl.lit(',"broken":'), _as_json(gaps), pl.lit("}"))
    return pl.select(watched=pl.concat_str(parts)).to_series()


def changes(watched: Watched, hashed: Collection[str], now: pl.Series, then: pl.Series, meta: Meta) -> pl.DataFrame:
    """`CHANGE` for each row that is worse than all that were accepted under its key. A null in `then` is no change."""
    pairs = pl.DataFrame({"now": now, "then": then}).with_row_index("row").filter(pl.col("now") != pl.col("then"))
    names = watched.values.columns
    if not pairs.height or not names:
        return empty_frame(CHANGE)
    conditions = {condition.name: condition.columns for condition in watched.conditions}
    pairs = _decoded(pairs, watched)

    def found(holds: pl.Expr, cause: Cause, columns: Collection[str]) -> pl.Expr:
        """Names the first of the columns that differs, or else the first."""
        each = [pl.struct(column=pl.lit(name), was=_value("was", name), now=_value("is_", name)) for name in columns]
        differing = (pl.when(e.struct.field("was").ne_missing(e.struct.field("now"))).then(e) for e in each)
        return pl.when(holds).then(pl.coalesce(*differing, each[0]).struct.with_fields(cause=pl.lit(cause.value)))

    causes = [
        found(~pl.col("then").str.contains(f"{_quoted(name)}:", literal=True), Cause.OTHER_COLUMN, [name])
        for name in names
    ]
    for name, columns in conditions.items():
        gap, accepted = _gap("is_", name), _gap("was", name)
        allowed = accepted * (1 + meta.tolerance_share) + meta.tolerance if meta.has_tolerance else accepted * _WIDEST
        causes.append(found(gap.is_not_null() & accepted.is_null(), Cause.OTHER_CONDITION, columns or names))
        causes.append(found(gap > allowed * _LAST_DIGITS, Cause.WIDER_GAP, columns or names))
    # A comparison with a personal value has no gap, so its other side is watched like any value.
    without_gap = {name for columns in conditions.values() if set(columns) & set(hashed) for name in columns}
    for name in (name for name in names if name not in watched.compared or name in {*hashed, *without_gap}):
        causes.append(found(_value("is_", name).ne_missing(_value("was", name)), Cause.OTHER_VALUE, [name]))
    compared = pairs.select("row", change=pl.coalesce(causes))
    worse = compared.filter(pl.col("change").is_not_null().all().over("row")).unique("row", maintain_order=True)
    return worse.unnest("change").select(CHANGE.names())


def were_mended(watched: Watched, now: pl.Series, then: pl.Series) -> pl.Series:
    """For each row, whether it has stopped breaking a condition, and a value that the condition reads has changed."""
    pairs = pl.DataFrame({"now": now, "then": then}).with_row_index("row")
    mended = [
        _gap("was", each.name).is_not_null()
        & _gap("is_", each.name).is_null()
        & pl.any_horizontal(False, *(_value("is_", name).ne_missing(_value("was", name)) for name in each.columns))
        for each in watched.conditions
    ]
    if not mended:
        return pl.repeat(False, pairs.height, eager=True)
    rows = _decoded(pairs.drop_nulls(), watched).group_by("row").agg(mended=pl.any_horizontal(mended).all())
    return pairs["row"].is_in(rows.filter("mended")["row"].implode())


def with_hashes(texts: pl.Series, watched: Watched | None, columns: Collection[str], hasher: Hash) -> pl.Series:
    """Stored values with these columns hashed, once they have been marked as personal."""
    conditions = watched.conditions if watched else ()
    giving_away = {condition.name for condition in conditions if set(condition.columns) & set(columns)}
    distinct = texts.drop_nulls().unique().to_list()
    stored = [[json.loads(line) for line in text.split("\n")] for text in distinct]
    plain = [line["values"][name] for lines in stored for line in lines for name in line["values"].keys() & columns]
    hashes = dict(zip(plain, hasher(pl.Series(plain, dtype=pl.String)), strict=True))
    for line in (line for lines in stored for line in lines):
        line["values"] |= {name: hashes[line["values"][name]] for name in line["values"].keys() & columns}
        line["broken"] |= {name: 0.0 for name, gap in line["broken"].items() if gap and name in giving_away}
    return texts.replace(distinct, ["\n".join(map(_quoted, lines)) for lines in stored]) if distinct else texts


def one_for_each_key(texts: pl.Expr) -> pl.Expr:
    """In a `group_by` of keys: the different watched values of a key's records."""
    return pl.when(texts.null_count() == 0).then(texts.unique().sort().str.join("\n"))


def _decoded(pairs: pl.DataFrame, watched: Watched) -> pl.DataFrame:
    """A row for each line of `then`, with both sides as the structs `is_` and `was`."""
    parts = {"values": pl.Struct(dict.fromkeys(watched.values.columns, pl.String))}
    if watched.conditions:
        parts["broken"] = pl.Struct({condition.name: pl.Float64 for condition in watched.conditions})
    pairs = pairs.with_columns(pl.col("then").str.split("\n")).explode("then")
    stored = pl.Struct(parts)
    return pairs.with_columns(is_=pl.col("now").str.json_decode(stored), was=pl.col("then").str.json_decode(stored))


def _value(side: str, column: str) -> pl.Expr:
    return pl.col(side).struct.field("values").struct.field(column)


def _gap(side: str, condition: str) -> pl.Expr:
    return pl.col(side).struct.field("broken").struct.field(condition)


def _as_json(columns: list[pl.Series]) -> pl.Expr:
    in_order = sorted(columns, key=lambda each: each.name)
    return pl.struct(in_order).struct.json_encode() if columns else pl.lit("{}")


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _shortened(values: pl.Series) -> pl.Series:
    """A long value's start and hash serve as well as all of it."""
    long = values.filter(values.str.len_bytes() > _LONGEST_VALUE).unique().to_list()
    return values.replace(long, [f"{text[:60]}… {short_hash(text)}" for text in long]) if long else values
