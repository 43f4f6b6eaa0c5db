"""What examining a test's rows starts from."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import polars as pl

from runner.model.connection import Query, Reader
from runner.model.project import DataTest
from runner.model.records import FailingRecords
from runner.model.rows import FailingRows, ValueKind
from runner.privacy.hashing import Hasher


@dataclass(frozen=True)
class QueryContext:
    """A test, and the means to learn more about its rows."""

    test: DataTest
    query: Query
    # None when extra SQL is off.
    reader: Reader | None
    # Columns of the table to carry if the rows lack them. A name that the table lacks is passed over.
    wanted: frozenset[str]
    # Which of these rows an exception covers, as booleans.
    excepted: Callable[[FailingRows], pl.Series]
    # Set only by `state/migrations/keys.py`, which says what it changes.
    as_format_2: bool = False
    # A keyed hash, from text to hex, for the gaps of personal measures.
    hash: Callable[[pl.Series], pl.Series] = Hasher(b"")
    # The records that the rows were made from, if a scan fetched them. They may have all that extra SQL would add.
    records: FailingRecords | None = None


@dataclass(frozen=True)
class LookUp:
    """The rows that a look-up asks about, and the hashes of the filters that stay on."""

    keys: pl.DataFrame
    kinds: Mapping[str, ValueKind]
    keep: Collection[str] | None
