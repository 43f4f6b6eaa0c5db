"""Generated dbt projects. Their tables are made with SQL, since `dbt run` is not what is measured."""

from pathlib import Path

import yaml

from benchmarks.measuring import OURS, Usage, run

TESTS_PER_MODEL = 5


def write_project(folder: Path, warehouse, models: dict[str, dict]) -> Path:
    (folder / "models").mkdir(parents=True)
    profile = {"target": "bench", "outputs": {"bench": {**warehouse.profile, "threads": 4}}}
    (folder / "dbt_project.yml").write_text(yaml.safe_dump({"name": "bench", "profile": "bench"}))
    (folder / "profiles.yml").write_text(yaml.safe_dump({"bench": profile}))
    for name, described in models.items():
        (folder / f"models/{name}.sql").write_text("select 1 as id")
        (folder / f"models/{name}.yml").write_text(yaml.safe_dump({"models": [{"name": name, **described}]}))
    return folder


def accept_all(folder: Path, *flags: str) -> Usage:
    return run(folder, OURS, "known", "accept", "--all", "--rerun", "--reason", "Backlog", *flags, says="added")


def many_tests(folder: Path, warehouse, tests: int, failing: int) -> Path:
    """Five built-in tests on each model of 1,000 rows. A failing test has 100 rows, all known."""
    models = {}
    for number in range(tests // TESTS_PER_MODEL):
        amount = "case when n % 10 > 0 then n end" if number < failing else "n"
        warehouse.sql(
            f"create table model_{number} as select n as id, {amount} as amount, 'open' as status, n as parent_id "
            "from generate_series(1, 1000) as numbers (n)"
        )
        related = {"relationships": {"arguments": {"to": f"ref('model_{number // 2}')", "field": "id"}}}
        tested = {
            "id": ["unique", "not_null"],
            "amount": ["not_null"],
            "status": [{"accepted_values": {"arguments": {"values": ["open", "paid"]}}}],
            "parent_id": [related],
        }
        models[f"model_{number}"] = {"columns": [{"name": c, "data_tests": t} for c, t in tested.items()]}
    accept_all(write_project(folder, warehouse, models))
    return folder


def many_rows(folder: Path, warehouse, rows: int) -> tuple[Path, Usage]:
    """One test that fails on every row of a table of six columns. All but 10 of the rows are known.

    Also what it took to accept them.
    """

    def orders(first: int, last: int) -> str:
        return (
            "select n as id, cast(null as integer) as amount, 'customer-' || (n % 50000) as customer, "
            "cast(n % 9973 / 100.0 as numeric(10, 2)) as price, date '2020-01-01' + cast(n % 2000 as integer) as day, "
            f"timestamp '2020-01-01' + n * interval '1 second' as placed_at from generate_series({first}, {last}) t (n)"
        )

    warehouse.sql(f"create table orders as {orders(1, rows - 10)}")
    scope = {"exception_scope": {"entity_columns": ["id", "customer"], "day_column": "day"}}
    amount = {"name": "amount", "data_tests": [{"not_null": {"config": {"meta": scope}}}]}
    described = {"config": {"meta": {"primary_key": "id"}}, "columns": [amount]}
    accepted = accept_all(write_project(folder, warehouse, {"orders": described}))
    warehouse.sql(f"insert into orders {orders(rows - 9, rows)}")
    return folder, accepted
