"""Rewrites what is stored of a test's rows for the names that its tables and columns have now.

    column total, now amount      {"id":"7","total":"-1"}  ->  {"amount":"-1","id":"7"}

A row keeps its values, its reason and its end, so a rename forgives nothing that was not accepted.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from runner.identity.keys import narrowed_keys
from runner.model.coverage import Coverage
from runner.model.project import DataTest
from runner.model.rows import RowIdentity, condition_name, condition_parts
from runner.model.snapshot import Draft, Snapshot

_TEXT = r'"(?:[^"\\]|\\.)*"'


def carried_over(snapshot: Snapshot, test: DataTest, is_named: bool = False) -> Draft:
    """A snapshot from before a rename, as the test's own.

    `is_named`: someone has said that it is this test's, so it takes the test's arguments too. Otherwise it keeps
    its own, and a run still notices that they were edited.
    """
    old, columns, tables = snapshot.header, dict(test.renames.columns), dict(test.renames.tables)
    header = replace(old, package=test.package, name=test.name)
    is_named |= old.name in test.meta.renamed_from
    if is_named:
        header = replace(header, generic=test.generic, column=test.column, table=test.table_name)
        columns |= {old.column: test.column} if old.column and test.column else {}
        tables |= {old.table: test.table_name} if old.table else {}
    if is_named or old.arguments_hash in (former.arguments_hash for former in test.renames.tests):
        header = replace(header, arguments_hash=test.arguments_hash)
    columns, tables = ({was: now for was, now in names.items() if was != now} for names in (columns, tables))
    # A key that has both names keeps them.
    in_keys = columns if is_one_to_one(columns, old.key_kinds) else {}
    header = replace(
        header,
        column=test.column if columns.get(old.column or "") == test.column else header.column,
        table=test.table_name if tables.get(old.table or "") == test.table_name else header.table,
        identity=renamed_identity(old.identity, in_keys),
        old_key=old.old_key and renamed_identity(old.old_key, in_keys),
        key_kinds={in_keys.get(name, name): kind for name, kind in old.key_kinds.items()},
        pii_columns=_renamed(old.pii_columns, in_keys),
        carried=_renamed(old.carried, in_keys),
        hashed_watched=tuple(sorted(_renamed(old.hashed_watched, columns))),
    )
    rows = snapshot.rows.with_columns(renamed_keys(pl.col("row_key"), in_keys)).collect()
    rows = rows.with_columns(_renamed_watched(rows["watched"], columns, tables))
    # A measure whose bound was edited keeps its rule, and so is new.
    if columns or tables or (header.arguments_hash != old.arguments_hash and not old.identity.measured):
        rows = rows.with_columns(without_rules(snapshot.coverages))
    return Draft(header, rows.lazy())


def keys_in_common(known: Draft, columns: Sequence[str], keys: pl.Series) -> int:
    """How many known rows have one of these keys, by the columns of the narrower of the two."""
    narrow, wide = sorted(({*known.header.identity.columns}, {*columns}), key=len)
    if not narrow <= wide or (wide and not narrow):
        return 0
    key = narrowed_keys(pl.col("row_key"), sorted(narrow))
    failing = keys.to_frame("row_key").select(key).to_series()
    return int(
        known.rows.with_columns(row_key=key).select(pl.col("row_key").is_in(failing.implode()).sum()).collect().item()
    )


def without_rules(coverages: Sequence[Coverage]) -> pl.Expr:
    """`slice_window` without the hash of the rule, which holds the former names. The next run stores it afresh."""
    blank = {each.window: replace(each.filters, rule="").to_json() for each in coverages if each.filters}
    return pl.col("slice_window").replace(blank) if blank else pl.col("slice_window")


def is_one_to_one(columns: Mapping[str, str], names: Iterable[str]) -> bool:
    """Whether these columns are still as many once they are renamed."""
    every = set(names)
    return len(set(_renamed(every, columns))) == len(every)


def renamed_identity(identity: RowIdentity, columns: Mapping[str, str]) -> RowIdentity:
    return replace(
        identity,
        columns=tuple(sorted(_renamed(identity.columns, columns))),
        value_columns=_renamed(identity.value_columns, columns),
        hashed=tuple(sorted(_renamed(identity.hashed, columns))),
    )


def renamed_keys(keys: pl.Expr, columns: Mapping[str, str]) -> pl.Expr:
    """Flat JSON objects, such as keys, with their names changed and sorted again. Other text stays as it is."""
    if not columns:
        return keys
    pairs = renamed_fields(keys, columns).str.extract_all(f"{_TEXT}:(?:{_TEXT}|null)")
    return pl.when(~keys.str.starts_with("{")).then(keys).otherwise("{" + pairs.list.sort().list.join(",") + "}")


def renamed_fields(texts: pl.Expr, names: Mapping[str, str]) -> pl.Expr:
    """JSON with these names of fields changed. A value can't look like one, as its quotes are escaped."""
    quoted = [[f"{json.dumps(name, ensure_ascii=False)}:" for name in pair] for pair in names.items()]
    changes = {start + was: start + now for was, now in quoted for start in "{,"}
    return texts.str.replace_many(changes) if changes else texts


def _renamed_watched(texts: pl.Series, columns: Mapping[str, str], tables: Mapping[str, str]) -> pl.Series:
    if not (columns or tables):
        return texts
    fields = texts.str.extract_all(f"[{{,]{_TEXT}:").explode().drop_nulls().unique()

    def column(name: str) -> str:
        """A watched value goes by `table.column` where its own name is taken."""
        *qualifiers, last = name.split(".")
        return columns.get(name) or ".".join([*_renamed(qualifiers, tables), columns.get(last, last)])

    def renamed(name: str) -> str:
        if (parts := condition_parts(name)) is None:
            return column(name)
        sides, sign, looked_into = parts
        return condition_name([tuple(map(column, side)) for side in sides], sign, _renamed(looked_into, tables))

    names = {json.loads(field[1:-1]) for field in fields} - {"values", "broken"}
    return texts.to_frame().select(renamed_fields(pl.all(), {name: renamed(name) for name in names})).to_series()


def _renamed(names: Iterable[str], changes: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(changes.get(name, name) for name in names)
