import threading

import pytest

from runner.dbt.executable.query_project import Answer, QueryJob
from runner.dbt.executable.query_runner import QueryRunner
from runner.errors import WarehouseError, not_judged


def echo(jobs):
    return [WarehouseError(each.sql) if each.sql == "bad" else Answer([[each.sql]], '"x"', "text") for each in jobs]


def test_the_queries_of_many_threads_share_a_start_and_each_gets_its_own_answer(monkeypatch):
    monkeypatch.setattr("runner.dbt.executable.query_runner._SHORTEST_PAUSE", 60)
    starts, heard = [], {}
    query_runner = QueryRunner("duckdb", lambda jobs: starts.append(len(jobs)) or echo(jobs))

    def work(sql):
        try:
            heard[sql] = [query_runner.ask(QueryJob("select", sql, header)).columns[0][0] for header in "ab"]
        except WarehouseError as error:
            heard[sql] = str(error)

    with query_runner.working(["bad", *map(str, range(40))], work):
        pass
    assert starts == [41, 40]
    assert heard == {"bad": "bad", **{str(n): [str(n)] * 2 for n in range(40)}}


def test_a_thread_that_waits_for_another_does_not_keep_its_query_from_running():
    query_runner, turn, heard = QueryRunner("duckdb", echo), threading.Lock(), []

    def work(sql):
        with turn:
            heard.append(query_runner.ask(QueryJob("select", sql)).columns[0][0])

    with query_runner.working(["a", "b"], work):
        pass
    assert sorted(heard) == ["a", "b"]


def test_a_crash_of_dbt_is_a_failed_read():
    def crash(_):
        raise not_judged("dbt_executable_failed", "It crashed.")

    with pytest.raises(WarehouseError, match="It crashed"):
        QueryRunner("duckdb", crash).ask(QueryJob("select", "select 1"))
