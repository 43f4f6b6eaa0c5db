"""Makes keys as older releases made them, so that what those stored can be matched with a run's rows.

format 1    cut times to the microsecond
format 2    stored a personal column that extra SQL brought into a key as a hash without a secret
both        judged only the rows that the test itself returns, and kept a digest of each key in the alert memory

Their keys and gaps came from the test's SQL, so only `evidence/` can make them again. With `as_format_2` it reads
a test as they did: it does not look beneath a `limit` or a count, counts no records behind a value, and knows
fewer comparisons.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from runner.alerts.bad_rows import by_key
from runner.alerts.decision import Memory, digests
from runner.evidence.context import QueryContext
from runner.evidence.examine import examine
from runner.identity.canonical_text import spell_documents
from runner.identity.keys import keyed, stored_keys
from runner.model.frames import nulls
from runner.model.meta import Meta
from runner.model.rows import KEY_FORMAT, MEASURE, WEIGHT, FailingRows, Hash, RowIdentity, ValueKind
from runner.model.snapshot import Snapshot
from runner.triage.evidence import Evidence, OlderRows
from runner.triage.gaps import is_wider
from runner.triage.matching import Match

_TIMES = (ValueKind.TIMESTAMP, ValueKind.INSTANT, ValueKind.TIMESTAMP_ARRAY)
_IS_DIGEST = ~pl.col("row_key").str.starts_with("{")


@dataclass(frozen=True)
class StoredKeys:
    """What a run needs to compare one test's rows with the keys in its known rows and alert memories."""

    # None unless the known rows have keys of an older format.
    for_known_rows: OlderRows | None = None
    # The rows that an older release would have judged, where they differ from today's.
    reported: FailingRows | None = None

    def rekeyed(self, memories: Sequence[Memory], match: Match, evidence: Evidence) -> pl.DataFrame | None:
        """The failing rows that topics were told of under another key: that `old_row_key`, and the row as it is now."""
        identity, hasher, parts = match.key.identity, evidence.hashing.hasher, []
        for memory in memories if match.marks.height else ():
            is_alike = (memory.identity.columns, memory.identity.hashed) == (identity.columns, identity.hashed)
            if has_older_keys(memory) or not is_alike:
                old = told_under(memory, match.rows, self.reported, hasher, evidence.outcome.test.meta)
                marks = match.marks.with_columns(old_row_key=old).drop_nulls("old_row_key")
                today = by_key(marks, pl.lit(1)).select("row_key", "gaps", "record_time", "accepted_at", copies="now")
                parts.append(marks.select("old_row_key", "row_key").unique().join(today, on="row_key"))
        return pl.concat(parts) if parts else None


def stored_keys_of(
    known: Snapshot | None,
    memories: Sequence[Memory],
    context: QueryContext | None,
    dbts_rows: FailingRows,
    rows: FailingRows,
) -> StoredKeys:
    """Examines dbt's rows a second time, as older releases did, if any stored key is theirs. `rows` are today's."""
    keys = (known.header.identity, known.header.old_key) if known else ()
    older = next((key for key in keys if key and key.key_format < KEY_FORMAT), None)
    reported = None
    if (older or any(map(has_older_keys, memories))) and context and rows.values.height:
        found = examine(replace(context, as_format_2=True, hash=plain_hash), dbts_rows)[0]
        reported = None if are_alike(rows, found) else found
    if known is None or older is None:
        return StoredKeys(reported=reported)
    personal = set(known.header.carried) & set(known.header.pii_columns)
    as_reported = reported and as_keyed(reported, older, personal)
    return StoredKeys(OlderRows(as_keyed(rows, older, personal), as_reported), reported)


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
        return nulls(rows.values.height, pl.String)

    def as_stored(keys: pl.Series) -> pl.Series:
        return digests(keys) if is_older else keys

    now = keyed(source, identity, hasher).group_by("row_key").agg(failing=pl.sum("copies"), gaps_now=pl.max("gaps"))
    both = now.with_columns(as_stored(now["row_key"])).join(memory.told, on="row_key")
    no_worse = pl.col("failing") <= pl.col("copies")
    if identity.measured:
        no_worse &= ~is_wider(both["gaps_now"], both["gaps"], meta)
    told = both.filter(no_worse)["row_key"].unique()
    own_keys = nulls(rows.values.height, pl.String)
    if set(identity.columns) <= set(rows.kinds):
        own_keys = as_stored(stored_keys(rows, identity.columns, identity.hashed, hasher))
    # The records behind a `limit` or a count were told in the rows that stood for them.
    standing_for = told[0] if rows.dbt_rows is not None and is_older and len(told) == now.height > 0 else None
    return pl.select(pl.when(own_keys.is_in(told.implode())).then(own_keys).otherwise(pl.lit(standing_for))).to_series()


def _to_microseconds(values: pl.Series) -> pl.Series:
    cut = values.str.replace_all(r"(:\d\d\.\d{6})\d+", "$1")
    return cut.str.replace_all(r"(T\d\d:\d\d:\d\d)\.000000", "$1")
