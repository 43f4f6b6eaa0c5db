"""What a report may show: one topic's tests, the rows that `--where` names, and no personal data."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo

import polars as pl

from runner.errors import bad_input
from runner.identity.canonical_text import read_typed
from runner.identity.keys import key_fields
from runner.model.project import NO_SINGLE_TABLE
from runner.model.rows import ValueKind
from runner.text.phrases import did_you_mean, listed


def find_topic(latest: pl.DataFrame, asked: str) -> str:
    """The topic as the history spells it."""
    topics: list[str] = sorted(latest["topics"].explode().drop_nulls().unique())
    found = next((topic for topic in topics if topic.lower() == asked.lower()), None)
    if found is None:
        hint = did_you_mean(asked, topics) or (f" The topics are {listed(topics)}." if topics else " Leave it out.")
        raise bad_input("unknown_topic", f"No test in the history is routed to the topic '{asked}'.{hint}")
    return found


class PersonalColumns:
    """A column that is marked today is masked in yesterday's rows too."""

    def __init__(self, results: pl.DataFrame) -> None:
        marks = results.select("run_id", "test", "table_name", column="pii_columns").explode("column")
        self._last_marked: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for owner in ("test", "table_name"):
            last = marks.drop_nulls("column").group_by(owner, "column").agg(pl.col("run_id").max())
            for name, column, run_id in last.iter_rows():
                self._last_marked[owner, name][column] = run_id

    def marked_after(self, run_id: str, test: str, table: str | None) -> frozenset[str]:
        """The columns that a later run marked as personal data, in this test or in another test of its table.

        The others count because this test may not have run since, or may have had no rows to mark.
        """
        owners = [("test", test), *([("table_name", table)] if table and table != NO_SINGLE_TABLE else [])]
        return frozenset(name for owner in owners for name, last in self._last_marked[owner].items() if last > run_id)


@dataclass(frozen=True)
class Where:
    """A row must match every column, with any of that column's values."""

    values: Mapping[str, Sequence[str]]
    zone: tzinfo

    @classmethod
    def parse(cls, conditions: Sequence[str], zone: tzinfo) -> Where:
        """From `--where COLUMN=VALUE` flags."""
        values: dict[str, list[str]] = defaultdict(list)
        for condition in conditions:
            name, equals, value = condition.partition("=")
            if not equals or not name.strip():
                raise bad_input("usage", f"--where '{condition}' is not COLUMN=VALUE. Write it as in region=north.")
            values[name.strip().lower()].append(value)
        return cls(dict(values), zone)

    def __str__(self) -> str:
        return ", ".join(f"{name} = {' or '.join(v or '(empty)' for v in vs)}" for name, vs in self.values.items())

    def with_fit(self, results: pl.DataFrame, personal: PersonalColumns) -> pl.DataFrame:
        """Adds `fits`, which says that a result's rows can be filtered.

        They must have every column, and none may be personal: a count of matches would show that a value exists.
        """
        shape = ["test", "table_name", "column_kinds", "pii_columns"]
        shapes = results.drop_nulls("column_kinds").unique(shape, keep="last")
        present: set[str] = set()
        usable: set[str] = set()
        fits = []
        for run_id, test, table, kinds, marked in shapes.select("run_id", *shape).iter_rows():
            columns = set(json.loads(kinds))
            unmasked = columns - set(marked or ()) - personal.marked_after(run_id, test, table)
            present |= columns
            usable |= unmasked
            fits.append(set(self.values) <= unmasked)
        for name in self.values:
            if name not in present:
                hint = did_you_mean(name, present) or (f" They have {listed(sorted(present))}." if present else "")
                raise bad_input("unknown_column", f"No test's failing rows have the column '{name}'.{hint}")
            if name not in usable:
                raise bad_input("masked_column", f"'{name}' holds personal data. Give --where another column.")
        fitting = shapes.select(shape).with_columns(fits=pl.Series(fits, dtype=pl.Boolean))
        joined = results.join(fitting, on=shape, how="left", nulls_equal=True, maintain_order="left")
        return joined.with_columns(pl.col("fits").fill_null(False))

    def keep(self, rows: pl.LazyFrame, tests: pl.DataFrame) -> pl.LazyFrame:
        """The matching rows of one run. `tests` has that run's `unique_id` and `column_kinds`."""
        by_kinds: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for unique_id, text in tests.select("unique_id", "column_kinds").iter_rows():
            kinds = json.loads(text)
            by_kinds[tuple(kinds[name] for name in self.values)].append(unique_id)
        matches = [pl.lit(False)]
        for kinds, unique_ids in by_kinds.items():
            each = (self._matches(at, ValueKind(kind)) for at, kind in enumerate(kinds))
            matches.append(pl.all_horizontal(pl.col("unique_id").is_in(unique_ids), *each))
        cells = key_fields(pl.col("row"), list(self.values))
        return rows.with_columns(cells=cells).filter(pl.any_horizontal(matches)).drop("cells")

    def _matches(self, at: int, kind: ValueKind) -> pl.Expr:
        name, typed = list(self.values.items())[at]
        wanted = read_typed(pl.Series("value", typed, pl.String), kind, self.zone).to_list()
        cell = pl.col("cells").struct[sorted(self.values).index(name)]
        return cell.fill_null("").is_in([*wanted, *([""] if "" in typed else [])])
