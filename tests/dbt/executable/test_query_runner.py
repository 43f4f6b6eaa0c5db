import threading
import time
from functools import partial

import pytest

from runner.dbt.executable.query_project import Answer, QueryJob
from runner.dbt.executable.query_runner import QueryRunner
from runner.errors import WarehouseError, not_judged


def echo(jobs, on_answer, on_start=lambda: None):
    on_start()
    for each in jobs:
        on_answer(each, WarehouseError(each.sql) if each.sql == "bad" else Answer([[each.sql]], '"x"', "text"))


def do_all(query_runner, work, items):
    with query_runner.working():
        for item in items:
            query_runner.start(partial(work, item))


def test_the_queries_of_many_threads_share_a_start_and_each_gets_its_own_answer(monkeypatch):
    monkeypatch.setattr("runner.dbt.executable.query_runner._SHORTEST_PAUSE", 60)
    starts, heard = [], {}
    query_runner = QueryRunner("duckdb", lambda jobs, on_answer, _: starts.append(len(jobs)) or echo(jobs, on_answer))

    def work(sql):
        try:
            heard[sql] = [query_runner.ask(QueryJob("select", sql, header)).columns[0][0] for header in "ab"]
        except WarehouseError as error:
            heard[sql] = str(error)

    do_all(query_runner, work, ["bad", *map(str, range(40))])
    assert starts == [41, 40]
    assert heard == {"bad": "bad", **{str(n): [str(n)] * 2 for n in range(40)}}


def test_a_thread_that_waits_for_another_does_not_keep_its_query_from_running():
    query_runner, turn, heard = QueryRunner("duckdb", echo), threading.Lock(), []

    def work(sql):
        with turn:
            heard.append(query_runner.ask(QueryJob("select", sql)).columns[0][0])

    do_all(query_runner, work, ["a", "b"])
    assert sorted(heard) == ["a", "b"]


def test_an_answer_is_used_while_dbt_runs_and_the_work_that_follows_shares_the_next_start(monkeypatch):
    monkeypatch.setattr("runner.dbt.executable.query_runner._SHORTEST_PAUSE", 60)
    starts, used = [], threading.Semaphore(0)

    def one_at_a_time(jobs, on_answer, _):
        starts.append(sorted(job.sql for job in jobs))
        for job in jobs:
            echo([job], on_answer)
            assert used.acquire(timeout=30)

    def work(sql):
        query_runner.ask(QueryJob("select", sql))
        used.release()
        if len(sql) == 1:
            query_runner.start(partial(work, sql * 2))

    do_all(query_runner := QueryRunner("duckdb", one_at_a_time), work, "ab")
    assert starts == [["a", "b"], ["aa", "bb"]]


def test_the_work_is_not_done_until_dbt_has_ended():
    ended = []

    def slow_to_end(jobs, on_answer, _):
        echo(jobs, on_answer)
        time.sleep(0.2)
        ended.append(True)

    query_runner = QueryRunner("duckdb", slow_to_end)
    do_all(query_runner, query_runner.ask, [QueryJob("select", "a")])
    assert ended == [True]


def test_work_for_meanwhile_is_done_once_when_dbt_starts_and_its_fault_stops_nothing():
    done = threading.Semaphore(0)
    query_runner = QueryRunner("duckdb", echo)
    query_runner.meanwhile(lambda: 1 / 0), query_runner.meanwhile(done.release)
    assert not done.acquire(timeout=0.05)
    for sql in "ab":
        do_all(query_runner, query_runner.ask, [QueryJob("select", sql)])
    assert (done.acquire(timeout=60), done.acquire(timeout=0.05)) == (True, False)


def test_a_fault_in_work_that_other_work_started_is_raised():
    query_runner = QueryRunner("duckdb", echo)
    with pytest.raises(ZeroDivisionError):
        do_all(query_runner, query_runner.start, [lambda: 1 / 0])


def test_a_crash_of_dbt_is_a_failed_read():
    def crash(*_):
        raise not_judged("dbt_executable_failed", "It crashed.")

    with pytest.raises(WarehouseError, match="It crashed"):
        QueryRunner("duckdb", crash).ask(QueryJob("select", "select 1"))
