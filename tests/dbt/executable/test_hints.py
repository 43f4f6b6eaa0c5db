import polars as pl
import pytest

from runner.dbt.executable.hints import GuessingRelay, Hints
from runner.dbt.executable.query_project import Answer
from runner.dbt.executable.query_runner import QueryRunner
from runner.errors import WarehouseError


class Dbt:
    def __init__(self, path):
        self.path, self.column, self.selected, self.starts = path, "id", Answer([["1"]], '"x"', "text"), []

    def start(self, jobs):
        self.starts.append([each.job for each in jobs])
        described = Answer([[self.column], ["integer"]], '"x"', "text")
        return [described if each.job == "describe" else self.selected for each in jobs]

    def read(self):
        self.starts, hints = [], Hints(self.path)
        query_runner = self.query_runner = GuessingRelay(QueryRunner("duckdb", self.start), hints)
        try:
            ((name, _),) = query_runner.describe("(select 1)", "")
            return query_runner.select(f"select {query_runner.quote(name)}", "", {"c0": pl.String}).item()
        finally:
            hints.save()


@pytest.fixture
def dbt(tmp_path):
    once_run = Dbt(tmp_path / "hints.json")
    assert (once_run.read(), once_run.starts) == ("1", [["describe"], ["select"]])
    return once_run


def test_a_second_run_has_the_columns_checked_in_the_start_that_selects(dbt):
    assert (dbt.read(), dbt.starts) == ("1", [["describe", "select"]])


@pytest.mark.parametrize("selected", [Answer([["1"]], '"x"', "text"), WarehouseError("no id")], ids=["rows", "error"])
def test_what_was_selected_by_other_columns_is_not_used_and_the_hint_is_forgotten(dbt, selected):
    dbt.column, dbt.selected = "renamed", selected
    with pytest.raises(WarehouseError):
        dbt.read()
    assert (dbt.query_runner.guessed_wrong, Hints(dbt.path).described) == (True, {})


@pytest.mark.parametrize("damage", ["", "[]", '{"described": {"a": 1}, "is_v2": true}', "\x00"])
def test_damaged_hints_are_none(dbt, damage):
    dbt.path.write_text(damage)
    assert (dbt.read(), dbt.starts) == ("1", [["describe"], ["select"]])
