import pytest

from runner.dbt.artifacts.manifest import Record
from runner.dbt.artifacts.stored_sql import StoredSql


def macro(name, narrow):
    choice = f"{{% set columns = '*' if should_store_failures() else {narrow} %}}"
    return Record({"name": name, "macro_sql": choice + "\nselect {{ columns }}\nfrom {{ model }}"})


MACROS = {"a": macro("default__test_by_column", "column_name"), "b": macro("test_by_constant", '"1"')}


@pytest.mark.parametrize(
    ("generic", "sql", "expected"),
    [
        pytest.param("by_column", "select id\nfrom t", "select *\nfrom t", id="its column"),
        pytest.param("by_constant", "select 1\nfrom t", "select *\nfrom t", id="a constant"),
        pytest.param("other", "select id\nfrom t", "select id\nfrom t", id="a test that makes no such choice"),
        pytest.param(
            "by_column",
            "with e as (select id\nfrom t) select id\nfrom e",
            "with e as (select id\nfrom t) select *\nfrom e",
            id="not in an ephemeral model",
        ),
    ],
)
def test_every_column_is_selected(generic, sql, expected):
    metadata = Record({"name": generic, "kwargs": {"column_name": "id"}})
    assert StoredSql(MACROS).of(Record({"compiled_code": sql, "test_metadata": metadata})) == expected
