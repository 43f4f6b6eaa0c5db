import io
from unittest import mock

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import TooManyRows
from runner.warehouse import chunks
from runner.warehouse.selection import Limits

SCHEMA = {"a": pl.String, "b": pl.String}
CELLS = st.none() | st.text('a,"\n\r\ufeffé', max_size=4)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8), st.integers(1, 20))
def test_csv_reads_back_whole_wherever_it_is_cut(rows, size):
    lines = (",".join("" if cell is None else '"' + cell.replace('"', '""') + '"' for cell in row) for row in rows)
    with mock.patch.object(chunks, "_CHUNK_BYTES", size):
        read = chunks.csv_chunks(io.BytesIO("".join(f"{line}\n" for line in lines).encode()), SCHEMA)
        assert pl.concat(read).rows() == rows


def test_chunks_that_waited_on_disk_come_back_in_order(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 10)
    given = [chunks.frame_of([(str(n), None)], SCHEMA) for n in range(9)]
    assert pl.concat(chunks.within(Limits(9, 27), given)).equals(pl.concat(given))


@pytest.mark.parametrize("limits", [Limits(8, 27), Limits(9, 26)], ids=["rows", "bytes"])
def test_no_chunk_is_given_if_the_last_is_past_a_limit(limits):
    with pytest.raises(TooManyRows):
        next(chunks.within(limits, (chunks.frame_of([(str(n), None)], SCHEMA) for n in range(9))))
