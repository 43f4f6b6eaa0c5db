"""`build` beside `dbt build`, on a project in which both build every model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import DBT, OURS, Figure, run, side_by_side
from benchmarks.projects import TESTS_PER_MODEL, accept_all, write_project

_CHAIN = 5


def build(folder: Path, new_warehouse, rounds: int, models: int = 100) -> Iterator[Figure]:
    """Chains of five tables. Every fourth model has 100 known rows, under a test that only warns, so dbt goes on."""
    project = write_project(folder / "build", new_warehouse(), {f"model_{n}": _tests(n) for n in range(models)})
    for number in range(models):
        (project / f"models/model_{number}.sql").write_text(_model(number))
    run(project, DBT, "run")
    accept_all(project)
    tests, known = models * TESTS_PER_MODEL, len(range(0, models, 4))
    dbt = partial(run, project, DBT, "build", says=f"PASS={models + tests - known} WARN={known} ERROR=0 SKIP=0")
    ours = partial(run, project, OURS, "build", says=f"{known} forgiven, {tests - known:,} pass")
    took = side_by_side(rounds, ours=ours, dbt=dbt)
    work = f"`build` of {models} models and {tests} tests, {known} with known rows"
    yield Figure(work, took["ours"].seconds, "s", "`dbt build`", took["dbt"].seconds, 1.0)


def _model(number: int) -> str:
    amount = "case when id % 10 > 0 then id end" if number % 4 == 0 else "id"
    source = f"{{{{ ref('model_{number - 1}') }}}}" if number % _CHAIN else "generate_series(1, 1000) as numbers (id)"
    select = f"select id, {amount} as amount, 'open' as status, id as parent_id from {source}"
    return "{{ config(materialized='table') }} " + select


def _tests(number: int) -> dict:
    first = f"ref('model_{number - number % _CHAIN}')"
    tested = {
        "id": ["unique", "not_null"],
        "amount": [{"not_null": {"config": {"severity": "warn"}}}],
        "status": [{"accepted_values": {"arguments": {"values": ["open", "paid"]}}}],
        "parent_id": [{"relationships": {"arguments": {"to": first, "field": "id"}}}],
    }
    return {"columns": [{"name": column, "data_tests": tests} for column, tests in tested.items()]}
