"""A test's rows in a recorded run, brought up to date with what has happened since, before they are accepted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import polars as pl

from runner.config.settings import Settings
from runner.identity.choice import choose_identity
from runner.identity.keys import key_fields, keyed, narrowed_keys
from runner.model.data_test import DataTest
from runner.model.meaning import Meaning
from runner.model.rows import WEIGHT, FailingRows, RowIdentity, ValueKind
from runner.model.slice import Slice
from runner.model.statuses import RowStatus
from runner.model.waiver import Waiver
from runner.rules.exceptions import covering_waiver, fit_to_columns
from runner.rules.known_rows import IS_NEW, ROW_STATUS


@dataclass(frozen=True)
class Offer:
    """One test in one run."""

    test: DataTest
    run_id: str
    as_of: date
    slice: Slice
    passed: bool
    # The key that the run used, which is its snapshot's if it had one.
    identity: RowIdentity
    meaning: Meaning | None  # None for a run of format 1
    kinds: Mapping[str, ValueKind]
    pii_columns: tuple[str, ...]
    shown_columns: tuple[str, ...]
    rows: pl.DataFrame  # row_key, copies, gaps, row_status, first_seen, and `row` where it is needed

    @property
    def key_kinds(self) -> dict[str, ValueKind]:
        return {name: kind for name, kind in self.kinds.items() if name in self.identity.columns}

    @property
    def readable_kinds(self) -> dict[str, ValueKind]:
        """Personal data is masked in the history, but for that in the key."""
        return {
            name: kind for name, kind in self.kinds.items() if name in self.key_kinds or name not in self.pii_columns
        }

    def values(self, columns: Sequence[str]) -> FailingRows:
        parts = {
            "row_key": [name for name in columns if name in self.key_kinds],
            "row": [name for name in columns if name not in self.key_kinds],
        }
        fields = [key_fields(pl.col(source), names).struct.unnest() for source, names in parts.items() if names]
        return FailingRows(self.rows.select(fields or pl.col("row_key")), self.kinds, self.meaning or Meaning())

    def natural_identity(self, settings: Settings) -> RowIdentity:
        """The key that the test would get if it had no snapshot."""
        if self.meaning is None or not self.rows.height:
            return self.identity
        measured = self.rows["gaps"].null_count() < self.rows.height
        return choose_identity(self.test, list(self.kinds), self.meaning, measured, settings.ignored_columns(self.test))


def with_exceptions(offer: Offer, waivers: Sequence[Waiver], settings: Settings) -> Offer:
    """Applies today's exceptions. A row that was accepted under one would stay forgiven after that expires."""
    in_force = [waiver for waiver in waivers if not waiver.expired(offer.as_of)]
    if not in_force or not offer.rows.height:
        return offer
    in_force = fit_to_columns(offer.test, in_force, offer.readable_kinds, offer.as_of)[0]
    scope = offer.test.meta.scope
    needed = {waiver.entity_column for waiver in in_force} | {scope.day_column if scope else None}
    values = offer.values([name for name in offer.readable_kinds if name in needed])
    covered = covering_waiver(values, in_force, settings.timezone).is_not_null()
    status = pl.when(covered).then(pl.lit(RowStatus.EXCEPTED.value, ROW_STATUS)).otherwise("row_status")
    return replace(offer, rows=offer.rows.with_columns(row_status=status))


def with_own_key(offer: Offer, settings: Settings) -> Offer | None:
    """Keyed as if the test had no snapshot. None if the history has only a masked value of that key."""
    identity = offer.natural_identity(settings)
    if (identity.columns, identity.weighted) == (offer.identity.columns, offer.identity.weighted):
        return replace(offer, identity=identity)
    if not set(identity.columns) <= offer.readable_kinds.keys():
        return None
    needed = {*identity.columns, *(offer.meaning.value_columns if offer.meaning else ()), WEIGHT}
    keys = keyed(offer.values([name for name in offer.readable_kinds if name in needed]), identity)
    return replace(offer, identity=identity, rows=offer.rows.with_columns(keys["row_key"], keys["copies"]))


def fixed_by(offer: Offer, later_key: tuple[str, ...], later_keys: pl.Series) -> pl.Series:
    """Which of the offer's rows a later run no longer found. If one fails now it is a relapse that nobody has seen."""
    keys, own = offer.rows["row_key"], offer.identity.columns
    if len(later_keys) and later_key != own:
        shared = sorted(set(later_key) & set(own))
        keys, later_keys = (
            each.to_frame("key").select(narrowed_keys(pl.col("key"), shared)).to_series() for each in (keys, later_keys)
        )
    # By hash, for memory. A clash can only keep a row that the run did find.
    absent = ~keys.hash().is_in(later_keys.hash().implode())
    return absent & offer.rows.select(IS_NEW).to_series()
