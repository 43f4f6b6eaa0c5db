"""What examining a test's rows starts from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from runner.model.connection import Query, Reader
from runner.model.project import DataTest
from runner.model.rows import FailingRows


@dataclass(frozen=True)
class Inquiry:
    """A test, and the means to learn more about its rows."""

    test: DataTest
    query: Query
    # None when extra SQL is off.
    reader: Reader | None
    # Columns of the table to carry if the rows lack them. A name that the table lacks is passed over.
    wanted: frozenset[str]
    # Which of these rows an exception covers, as booleans.
    excepted: Callable[[FailingRows], pl.Series]
