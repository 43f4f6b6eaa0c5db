"""Makes keys as older releases made them, so that what those stored can be matched with a run's rows.

format 1    cut times to the microsecond
format 2    stored a personal column that extra SQL brought into a key as a hash without a secret
both        judged only the rows that the test itself returns, and kept a digest of each key in the alert memory
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from runner.alerts.decision import Memory, digests
from runner.identity.canonical_text import spell_documents
from runner.identity.keys import keyed, stored_keys
from runner.model.meta import Meta
from runner.model.rows import KEY_FORMAT, MEASURE, WEIGHT, FailingRows, Hash, RowIdentity, ValueKind
from runner.triage.gaps import is_wider

_TIMES = (ValueKind.TIMESTAMP, ValueKind.INSTANT, ValueKind.TIMESTAMP_ARRAY)
_IS_DIGEST = ~pl.col("row_key").str.starts_with("{")


def plain_hash(values: pl.Series) -> pl.Series:
    """What format 2 used where a keyed hash is used now."""
    distinct = values.drop_nulls().unique().to_list()
    hashes = [hashlib.sha256(value.encode()).hexdigest()[:24] for value in distinct]
    return values.replace(distinct, hashes) if distinct else values


def are_alike(rows: FailingRows, reported: FailingRows) -> bool:
    """Whether an older release, which would have judged `reported`, had the same rows and gaps as this one."""

    def comparable(each: FailingRows) -> pl.DataFrame:
        gaps = None if each.gaps is None else each.gaps.cast(pl.List(pl.Float64))
        columns = sorted(set(each.kinds) - set(each.meaning.unsteady) - {MEASURE})
        values = each.values.select(*columns, pl.lit(gaps).alias("#gaps"))
        return values.hash_rows().sort().to_frame()

    return (
        rows.dbt_rows is None
        and rows.kinds.keys() == reported.kinds.keys()
        and comparable(rows).equals(comparable(reported))
    )


def as_keyed(rows: FailingRows, identity: RowIdentity, carried_personal: Collection[str]) -> FailingRows:
    """The rows with their values as a key of that format holds them. The same object if they are no different."""
    if identity.key_format == KEY_FORMAT:
        return rows
    present = [name for name in identity.columns if name in rows.kinds]
    hashed = [name for name in present if name in carried_personal]
    cut = [name for name in present if identity.key_format == 1 and rows.kinds[name] in _TIMES and name not in hashed]
    if not hashed and not cut:
        return rows
    values = rows.values.with_columns(
        *(plain_hash(rows.values[name]) for name in hashed),
        *(_to_microseconds(spell_documents(rows.values[name], rows.kinds[name])) for name in cut),
    )
    return replace(rows, values=values, kinds={**rows.kinds, **dict.fromkeys(hashed, ValueKind.TEXT)})


def has_older_keys(memory: Memory) -> bool:
    return memory.identity.key_format < KEY_FORMAT or (
        bool(memory.identity.columns) and memory.told.select(_IS_DIGEST.any()).item()
    )


def told_under(
    memory: Memory, rows: FailingRows, reported: FailingRows | None, hasher: Hash | None, meta: Meta
) -> pl.Series:
    """For each row, the key under which this topic was told of it, if it is no worse than it was then."""
    identity, is_older, source = memory.identity, has_older_keys(memory), rows
    if is_older:
        source = reported or rows
        own = set(source.kinds) - set(source.meaning.added)
        weighted = WEIGHT in own if identity.key_format == 1 else source.meaning.weighted
        weighted &= WEIGHT not in identity.columns
        identity = replace(identity, weighted=weighted, hashed=(), key_format=min(identity.key_format, 2))
        rows, source = (as_keyed(each, identity, each.meaning.private) for each in (rows, source))
    if not set(identity.columns) <= set(source.kinds) or (identity.hashed and hasher is None):
        return pl.repeat(None, rows.values.height, dtype=pl.String, eager=True)

    def as_stored(keys: pl.Series) -> pl.Series:
        return digests(keys) if is_older else keys

    now = keyed(source, identity, hasher).group_by("row_key").agg(failing=pl.sum("copies"), gaps_now=pl.max("gaps"))
    both = now.with_columns(as_stored(now["row_key"])).join(memory.told, on="row_key")
    no_worse = pl.col("failing") <= pl.col("copies")
    if identity.measured:
        no_worse &= ~is_wider(both["gaps_now"], both["gaps"], meta)
    told = both.filter(no_worse)["row_key"].unique()
    own_keys = pl.repeat(None, rows.values.height, dtype=pl.String, eager=True)
    if set(identity.columns) <= set(rows.kinds):
        own_keys = as_stored(stored_keys(rows, identity.columns, identity.hashed, hasher))
    # The records behind a `limit` or a count were told in the rows that stood for them.
    standing_for = told[0] if rows.dbt_rows is not None and is_older and len(told) == now.height > 0 else None
    return pl.select(pl.when(own_keys.is_in(told.implode())).then(own_keys).otherwise(pl.lit(standing_for))).to_series()


def _to_microseconds(values: pl.Series) -> pl.Series:
    cut = values.str.replace_all(r"(:\d\d\.\d{6})\d+", "$1")
    return cut.str.replace_all(r"(T\d\d:\d\d:\d\d)\.000000", "$1")
