"""Whose the rows are: splits each result's counts by owner, and narrows a report to one topic or to grouping values.

An owner is a row's `groupings` and `topics`. Each result holds its counts by owner, so none of this reads a row.

    result   new 3   shares [{region N, to north: new 2}, {region S, to south: new 1}]
    Scope(topic="north")                                                                ->  new 2
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from runner.model.enums import Verdict
from runner.reports.timeline import COUNTS
from runner.state.history.tables import FIX, OWNER, SHARE

RESULT = ["run_id", "unique_id"]
# Whether a result's rows each have their own topics.
BY_ROW = pl.col("shares").str.contains('"topics":[', literal=True).fill_null(False)


@dataclass(frozen=True)
class Scope:
    """A row must be the topic's, and have one of the values of each grouping. "" stands for no value."""

    topic: str | None
    values: Mapping[str, Sequence[str]]

    @property
    def holds(self) -> pl.Expr:
        """Whether a row or a share is in scope. One without topics is, as tests are filtered by topic elsewhere."""
        of_topic = pl.col("topics").list.contains(self.topic).fill_null(True) if self.topic else pl.lit(True)
        return pl.all_horizontal(of_topic, *(value_of(name).is_in(list(vs)) for name, vs in self.values.items()))

    def without_guesses(self, results: pl.DataFrame) -> pl.DataFrame:
        """After a failed look-up it is not known which rows are in scope, so the result counts as not loaded."""
        unknown = [look_up_failed(name) for name in self.values]
        if self.topic:  # the usual topics were given all the rows
            unrouted = pl.col("failed_groupings").is_not_null() & ~BY_ROW & pl.col("by_row")
            unknown.append(unrouted & ~pl.col("topics").list.contains(self.topic))
        return results.with_columns(pl.when(~pl.any_horizontal(unknown)).then(pl.col(COUNTS))) if unknown else results


def value_of(grouping: str) -> pl.Expr:
    """An owner's value: "" if it has none, and null if the grouping does not apply to it."""
    # A quote inside a value follows a backslash, so only a member that is null matches.
    document = pl.col("groupings").str.replace_all(r'(\w)":null', '$1":""')
    return document.str.json_decode(pl.Struct({grouping: pl.String})).struct.field(grouping).alias("owner")


def has_grouping(grouping: str) -> pl.Expr:
    """Whether it applied to a result's rows."""
    return pl.col("shares").str.contains(rf'[{{,]\\"{grouping}\\":').fill_null(False)


def look_up_failed(grouping: str) -> pl.Expr:
    return pl.col("failed_groupings").list.contains(grouping).fill_null(False)


def with_present_topics(results: pl.DataFrame) -> pl.DataFrame:
    """Gives a test's earlier results its latest topics, unless it is routed by row, which `by_row` then says."""
    latest = results.unique("test", keep="last").select("test", latest="topics")
    joined = results.join(latest, on="test", maintain_order="left").with_columns(by_row=BY_ROW.any().over("test"))
    return joined.with_columns(topics=pl.when("by_row").then("topics").otherwise("latest").fill_null([])).drop("latest")


def stored_shares(results: pl.DataFrame) -> pl.DataFrame:
    """`RESULT` and `SHARE`. A result without owners is one share."""
    whole = results.filter(pl.col("shares").is_null())
    whole = whole.select(*RESULT, "known", "excepted", new=pl.col("new") + pl.col("tolerated"))
    return pl.concat([_entries(results, "shares", SHARE), whole], how="diagonal")


def shares_in(scope: Scope, shares: pl.DataFrame, results: pl.DataFrame) -> pl.DataFrame:
    """The shares that the scope holds, with `test`, `COUNTS` and their topics filled in."""
    passed = pl.col("status") == Verdict.PASS.value
    shares = with_test(shares, results, "status").filter(scope.holds)
    return shares.with_columns(new=pl.col("new") * ~passed, tolerated=pl.col("new") * passed)


def with_counts_of(shares: pl.DataFrame, results: pl.DataFrame) -> pl.DataFrame:
    """The results, counting only these shares."""
    sums = shares.group_by(RESULT).agg(pl.col(COUNTS).sum())
    joined = results.drop(COUNTS).join(sums, on=RESULT, how="left", maintain_order="left")
    return joined.with_columns(pl.col(COUNTS).fill_null(0))


def fixes_in(scope: Scope, results: pl.DataFrame) -> pl.DataFrame:
    """`FIX` with `test` and `n`. An older release recorded only how many known rows were fixed."""
    older = results.filter(pl.col("fixes").is_null(), pl.col("fixed") > 0).select(*RESULT, "fixed")
    fixes = pl.concat([_entries(results, "fixes", FIX), older], how="diagonal")
    return with_test(fixes, results, "n").filter(scope.holds)


def _entries(results: pl.DataFrame, column: str, entry: pl.Schema) -> pl.DataFrame:
    """Decoded a slice at a time, since that takes several times the memory of the text."""
    listed = results.filter(pl.col(column) != "[]").select(*RESULT, column)
    decoded = pl.col(column).str.json_decode(pl.List(pl.Struct(entry)))
    parts = (listed.clear(), *listed.iter_slices(500))
    return pl.concat(part.with_columns(decoded).explode(column).unnest(column) for part in parts)


def with_test(owned: pl.DataFrame, results: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Adds `test` and these columns of the results. Rows without topics get their test's, unless it is `BY_ROW`."""
    of_test = pl.when(~BY_ROW).then("topics").otherwise(pl.lit([], OWNER["topics"]))
    joined = owned.join(results.select(*RESULT, "test", *columns, of_test=of_test), on=RESULT)
    return joined.with_columns(topics=pl.coalesce("topics", "of_test")).drop("of_test")
