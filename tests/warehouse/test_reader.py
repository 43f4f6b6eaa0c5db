"""Reading rows from real Postgres and DuckDB."""

import pytest

from runner.errors import TooManyRows, UnusableColumns, WarehouseError
from runner.identity.keys import make_keys
from runner.model.project import TableName
from runner.warehouse import chunks, reader
from runner.warehouse.dialects import DIALECTS, dialect_for
from runner.warehouse.dialects.redshift import Redshift
from runner.warehouse.temp_tables import TempTableStore
from tests.support.warehouses import DuckDb, Postgres
from tests.warehouse.connections import connected

AMPLE = TempTableStore(1_000_000, 1_000_000_000)


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def connection(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    on_postgres = request.param == "postgres"
    warehouse = Postgres(request.getfixturevalue("postgres_server")) if on_postgres else DuckDb(folder)
    with connected(folder, warehouse) as opened:
        yield opened
    if on_postgres:
        warehouse.drop()


on_postgres = pytest.mark.parametrize("connection", ["postgres"], indirect=True)


def stored(connection, sql, store=AMPLE):
    connection.commit(f"drop table if exists main.kept; create table main.kept as {sql}")
    return store.load(connection, TableName(None, "main", "kept"))


def direct(connection, sql, store=AMPLE):
    return store.read(connection, sql)


each_way = pytest.mark.parametrize("read", [stored, direct])


def numbers(count, selected="n"):
    return f"select {selected} from generate_series(1, {count}) t (n)"


@each_way
def test_nearly_equal_values_have_two_keys(connection, read):
    for name, (first, second) in dialect_for(connection.adapter_type).precision_probes.items():
        found = read(connection, f"select {first} as probe union all select {second}")
        assert make_keys(found.values, found.kinds, ["probe"]).n_unique() == 2, name


@pytest.mark.parametrize("connection", ["duckdb"], indirect=True)
def test_the_members_of_a_union_never_share_a_text(connection):
    union = """union(t text, "it's" int, big bigint, l text[], e enum('a', 'x,)'))"""
    texts = ["'1'", "'a'", "'b'", "'NULL'", "'[a, b]'", """'union{"t":"1"}'""", "null"]
    values = [*(f"union_value(t := {text}::text)" for text in texts), "1", "1::bigint", "['a', 'b']", "['a, b']"]
    values += ["union_value(big := null::bigint)", "union_value(e := 'a'::enum('a', 'x,)'))", "null"]
    found = direct(connection, " union all ".join(f"select cast({value} as {union}) as u" for value in values))
    assert (found.values["u"].n_unique(), found.values["u"].null_count()) == (len(values), 1)


@each_way
def test_rows_up_to_the_limit_are_read_and_one_more_is_refused(connection, read):
    assert read(connection, numbers(5), TempTableStore(5, 1000)).values.height == 5
    with pytest.raises(TooManyRows, match=r"more than 5 rows.*raise max_rows"):
        read(connection, numbers(6), TempTableStore(5, 1000))


@each_way
def test_too_many_bytes_are_refused_before_any_row_is_held(connection, read, monkeypatch):
    monkeypatch.setattr(reader, "spell", lambda *_: pytest.fail("Rows were held."))
    with pytest.raises(TooManyRows, match=r"more than 2,000,000 bytes.*raise max_bytes"):
        read(connection, numbers(300, "repeat('x', 100000) || n as wide"), TempTableStore(1000, 2_000_000))
    assert connection.query("select 'still usable'") == [("still usable",)]


@pytest.mark.parametrize(("count", "left"), [(10_000, 1), (10_001, 0)], ids=["small", "large"])
def test_a_large_table_is_dropped_as_soon_as_it_is_read(connection, count, left):
    assert stored(connection, numbers(count)).values.height == count
    assert len(connection.query("select 1 from information_schema.tables where table_name = 'kept'")) == left


def test_a_caller_may_ask_for_a_lower_limit(connection):
    with pytest.raises(TooManyRows):
        AMPLE.read(connection, numbers(3), most_rows=2)


def test_a_limited_select_has_one_row_more_than_the_limit(connection):
    limited = dialect_for(connection.adapter_type).limited(numbers(100) + " -- a comment", 7)
    assert len(connection.query(limited)) == 8


@each_way
def test_no_rows_still_have_their_columns(connection, read):
    found = read(connection, numbers(1, 'n as "Id", 1.5 as amount') + " where n = 0")
    assert (found.values.shape, found.kinds) == ((0, 2), {"id": "integer", "amount": "number"})


def test_text_is_whole_however_the_chunks_fall(connection, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 3)
    texts = [None, "\ufeffmark", 'a"\n"\n\nb', None, None, "", "\\.", "%s 100%", "\r", None]
    values = ", ".join(f"({n}, {'null' if text is None else f'$${text}$$'})" for n, text in enumerate(texts))
    found = direct(connection, f"select word from (values {values}) t (n, word) order by n")
    assert found.values["word"].to_list() == texts


def test_a_select_runs_in_the_time_zone_of_its_header(connection):
    sql = "select cast(moment as date) as day, moment from (select timestamptz '2026-01-31 23:00:00+00' as moment) t"
    found = AMPLE.read(connection, sql, header="set timezone = 'Asia/Tokyo';")
    assert found.values.row(0) == ("2026-02-01", "2026-01-31T23:00:00Z")


@on_postgres
def test_every_row_of_a_select_is_made_before_the_settings_are_pinned(connection):
    sql = numbers(3000, "current_setting('timezone') || (n * 0) as zone, '01/02/2026'::date as day")
    found = AMPLE.read(connection, sql, header="set local timezone = 'Asia/Tokyo'; set local datestyle = 'German'")
    assert found.values.unique().rows() == [("Asia/Tokyo0", "2026-02-01")]


def test_a_column_that_cannot_be_read_costs_only_itself(connection, monkeypatch):
    dialect = dialect_for(connection.adapter_type)
    as_text = dialect.as_text

    def refusing(column, type_name):
        return f"no_such_function({column})" if "bad" in column else as_text(column, type_name)

    monkeypatch.setattr(dialect, "as_text", refusing)
    found = stored(connection, numbers(2, "n as a, n as bad, n as b, n as c, n as bad_too"))
    assert found.values.rows() == [("1", None, "1", "1", None), ("2", None, "2", "2", None)]
    assert {name: "no_such_function" in why for name, why in found.unreadable.items()} == {"bad": True, "bad_too": True}


def test_a_select_that_fails_as_it_runs_is_no_columns_fault(connection):
    with pytest.raises(WarehouseError, match="x1"):
        direct(connection, numbers(3) + " where cast('x' || n as integer) > 0")


def test_columns_of_one_name_are_refused(connection):
    sql = 'select 1 as a, 2 as "*"' if connection.adapter_type == "duckdb" else "select 1 as a, 2 as a"
    with pytest.raises(UnusableColumns):
        direct(connection, sql)


@on_postgres
@each_way
def test_another_warehouse_trusts_only_a_cast_that_reads_back(connection, read, monkeypatch):
    monkeypatch.delitem(DIALECTS, "postgres")
    connection.commit("set extra_float_digits = -3")
    sql = "select 0.1::float8 + 0.2 as cut, 0.5::float8 as whole, null::float8 as absent, '1'::jsonb as document"
    sql += ", '1'::json as without_equality"
    found = read(connection, sql)
    connection.commit("reset extra_float_digits")
    assert found.values.row(0) == (None, "0.5", None, "1", None)
    assert set(found.unreadable) == {"cut", "without_equality"}


@on_postgres
def test_another_warehouse_drops_padding_as_its_cast_does(connection, monkeypatch):
    monkeypatch.delitem(DIALECTS, "postgres")
    assert stored(connection, "select 'a'::char(3) as padded, 'a ' as spaced").values.row(0) == ("a", "a ")


@on_postgres
@pytest.mark.parametrize(
    ("type_name", "value", "text"),
    [
        ("BOOLEAN", "false", "false"),
        ("BOOLEAN", "null::boolean", None),
        ("DATE", "date '0044-03-15 BC'", "0044-03-15 BC"),
        ("STRING", "repeat('x', 300)", "x" * 300),
    ],
    ids=["boolean", "null boolean", "era", "long text"],
)
def test_redshifts_text_of_the_types_that_it_shares_with_postgres(connection, type_name, value, text):
    assert connection.query(f"select {Redshift().as_text(value, type_name)}") == [(text,)]
