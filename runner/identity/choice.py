"""Chooses the columns that identify a test's rows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from runner.identity.built_in import built_in_identity
from runner.model.project import DataTest
from runner.model.rows import MEASURE, KeySource, Meaning, RowIdentity, Shape


def choose_identity(
    test: DataTest, columns: Collection[str], meaning: Meaning, measured: bool, ignored: Collection[str]
) -> RowIdentity:
    """The identity of a test without a snapshot. A declared key that the rows lack is passed over."""
    built_in, declared = built_in_identity(test, columns), test.meta.primary_key
    weighted = meaning.weighted or bool(built_in and built_in.weighted)

    def by(names: Collection[str], source: KeySource) -> RowIdentity:
        values = meaning.value_columns if set(meaning.value_columns) < set(names) else ()
        return RowIdentity(tuple(sorted(names)), source, weighted, measured, values)

    if declared and set(declared) <= set(columns):
        return by(declared, KeySource.DECLARED)
    if built_in:
        return built_in
    if meaning.shape is Shape.CONSTANT:
        return RowIdentity((), KeySource.COUNT)
    if meaning.key is None or (meaning.shape in (Shape.RECORDS, Shape.ROWS) and not meaning.names_records):
        left_out = {*ignored, *meaning.unsteady, *({MEASURE} & set(meaning.added))}
        return by(set(meaning.key or columns) - left_out, KeySource.WHOLE_ROW)
    of_record = {name for _, name in meaning.record_key}
    # With the value that `relationships` returns, so that `--key customer_id=7` names all of its records.
    tested = None if meaning.shape is Shape.VALUES else built_in_identity(test, set(columns) - set(meaning.added))
    key = {*meaning.key, *(tested.columns if tested else ())}
    return by(key, KeySource.TABLE if of_record and of_record == key else KeySource.SHAPE)


def narrow_identity(test: DataTest, stored: RowIdentity, natural: RowIdentity, ignored: Collection[str]) -> RowIdentity:
    """A snapshot keeps its key, unless the project has since declared a part of it to be enough."""

    def to(names: Collection[str], source: KeySource) -> RowIdentity:
        values = stored.value_columns if set(stored.value_columns) < set(names) else ()
        hashed = tuple(name for name in stored.hashed if name in names)
        return replace(stored, columns=tuple(sorted(names)), source=source, value_columns=values, hashed=hashed)

    if declared := set(test.meta.primary_key):
        return to(declared, KeySource.DECLARED) if declared <= set(stored.columns) else stored
    if stored.source is not KeySource.WHOLE_ROW:
        return stored
    table = test.table
    # Not where the rows have labels or come from a join, as the table's key alone would then merge failures.
    if table and table.key_is_declared and set(table.primary_key) == set(natural.columns) <= set(stored.columns):
        return to(table.primary_key, KeySource.TABLE)
    left = set(stored.columns) - set(ignored)
    return to(left, KeySource.WHOLE_ROW) if left else stored  # no columns would make all keys one


def is_outdated(stored: RowIdentity, natural: RowIdentity, meaning: Meaning) -> bool:
    """Whether the key that the test would get today tells failures apart that the stored key does not."""
    if (natural.source is KeySource.COUNT) != (stored.source is KeySource.COUNT):
        return True
    if natural.measured != stored.measured or (natural.weighted and not stored.weighted):
        return True
    lacking = set(natural.columns) - set(stored.columns)
    if natural.source is KeySource.WHOLE_ROW and stored.source is KeySource.WHOLE_ROW:
        lacking &= set(meaning.added)  # a column that the model has gained is no reason to change the key
    return bool(lacking or set(stored.columns) & set(meaning.unsteady) - set(natural.columns))
