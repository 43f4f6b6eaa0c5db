import polars as pl
import pytest

from runner.dbt.executable.column_cache import CachedColumnsRunner, ColumnCache
from runner.dbt.executable.query_project import Answer
from runner.dbt.executable.query_runner import QueryRunner
from runner.errors import WarehouseError


class Dbt:
    def __init__(self, path):
        self.path, self.column, self.selected, self.starts = path, "id", Answer([["1"]], '"x"', "text"), []

    def start(self, jobs, on_answer, _):
        self.starts.append([each.kind for each in jobs])
        described = Answer([[self.column], ["integer"]], '"x"', "text")
        for each in jobs:
            on_answer(each, described if each.kind == "describe" else self.selected)

    def read(self):
        self.starts, column_cache = [], ColumnCache(self.path)
        query_runner = self.query_runner = CachedColumnsRunner(QueryRunner("duckdb", self.start), column_cache)
        try:
            ((name, _),) = query_runner.describe("(select 1)", "")
            return query_runner.select(f"select {query_runner.quote(name)}", "", {"c0": pl.String}).item()
        finally:
            column_cache.save()


@pytest.fixture
def dbt(tmp_path):
    once_run = Dbt(tmp_path / "column_cache.json")
    assert (once_run.read(), once_run.starts) == ("1", [["describe"], ["select"]])
    return once_run


def test_a_second_run_has_the_columns_checked_in_the_start_that_selects(dbt):
    assert (dbt.read(), dbt.starts) == ("1", [["describe", "select"]])


@pytest.mark.parametrize("selected", [Answer([["1"]], '"x"', "text"), WarehouseError("no id")], ids=["rows", "error"])
def test_what_was_selected_by_other_columns_is_not_used_and_the_entry_is_dropped(dbt, selected):
    dbt.column, dbt.selected = "renamed", selected
    with pytest.raises(WarehouseError):
        dbt.read()
    assert (dbt.query_runner.was_stale, ColumnCache(dbt.path).described) == (True, {})


@pytest.mark.parametrize("damage", ["", "[]", '{"described": {"a": 1}}', "\x00"])
def test_a_damaged_cache_is_empty(dbt, damage):
    dbt.path.write_text(damage)
    assert (dbt.read(), dbt.starts) == ("1", [["describe"], ["select"]])
