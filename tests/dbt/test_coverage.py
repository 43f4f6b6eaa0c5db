"""Where a test's tables are, and what the run was given."""

from types import SimpleNamespace

import pytest
import yaml

from runner.config.settings import Settings
from runner.dbt.coverage import CoverageReader, Inputs, is_sampled
from runner.model.coverage import places_of
from runner.model.project import Table, TableName
from runner.model.request import RunRequest

ORDERS = Table("orders", unique_id="model.shop.orders")


@pytest.fixture
def read(tmp_path):
    def reading(jinja="", macro="", schema="acme", target="prod", profile=None, **inputs):
        output = {"type": "postgres", "host": "db", "password": "one", **(profile or {})}
        (tmp_path / "dbt_project.yml").write_text("profile: shop")
        (tmp_path / "profiles.yml").write_text(yaml.safe_dump({"shop": {"outputs": {target: output}}}))
        name = f'"db"."{schema}"."orders"'
        model = SimpleNamespace(**vars(ORDERS), resource_type="model")
        vars(model).update(database="db", schema=schema, relation_name=name)
        depends_on = SimpleNamespace(nodes=[ORDERS.unique_id], macros=["m"])
        node = SimpleNamespace(depends_on=depends_on, compiled_code=f"select * from {name}", raw_code=jinja)
        reader = CoverageReader(
            Settings("prod", target, project_dir=tmp_path, profiles_dir=tmp_path),
            {ORDERS.unique_id: model},
            {"m": SimpleNamespace(macro_sql=macro, depends_on=depends_on)},
            {ORDERS.unique_id: ORDERS},
            TableName("db", "main"),
            Inputs(**inputs),
        )
        return SimpleNamespace(**vars(reader.coverage_of(node, {})), var_values=reader.var_values(node))

    return reading


@pytest.mark.parametrize(
    ("change", "places_differ", "inputs_differ"),
    [
        ({"schema": "marts"}, True, False),
        ({"target": "beta"}, True, True),
        ({"profile": {"host": "other"}}, True, False),
        ({"profile": {"password": "two", "threads": 8}}, False, False),
        ({"cli_vars": {"ds": "2026-01-01"}}, False, True),
        ({"profile_env_vars": {"TENANT": "beta"}}, False, True),
        ({"env_vars": {"API_TOKEN": "rotated", "UNSET": "DBT_DEFAULT_PLACEHOLDER"}}, False, False),
    ],
)
def test_what_a_change_changes(read, change, places_differ, inputs_differ):
    before, after = read(), read(**change)
    assert (before.places != after.places, before.inputs != after.inputs) == (places_differ, inputs_differ)
    assert (before.inputs_hash != after.inputs_hash, before.sql_hash) == (inputs_differ, after.sql_hash)


def test_a_tables_place_is_written_as_it_always_was(read):
    assert places_of({"db.acme.orders": ORDERS}) in read().places.split(",")


def test_a_host_from_a_secret_variable_is_an_input_and_a_token_in_a_path_is_not(read, monkeypatch):
    def with_address(address):
        monkeypatch.setenv("DBT_ENV_SECRET_PATH", address)
        found = read(profile={"path": "{{ env_var('DBT_ENV_SECRET_PATH') }}"})
        return found.places, found.inputs

    acme, rotated, beta = map(with_address, ("md:acme?token=1", "md:acme?token=2", "md:beta?token=1"))
    assert acme == rotated
    assert all(ours != theirs for ours, theirs in zip(acme, beta, strict=True))


@pytest.mark.parametrize(
    ("jinja", "macro", "expected"),
    [
        ("{{ var('region') }}", "", {"eu"}),
        ("", '{{ var("shops") }}', {"7", "north"}),
        ("{{ var('tier') }}", "", {"gold"}),
        ("{{ var('zone') }} {{ env_var('ZONE') }}", "", {"west"}),
        ("{{ var('other', 'us') }} {{ var('region', 'us2') }}", "", {"us", "eu"}),
        ("tenant = {{ var('tenant') }}", "", {"1"}),
        ("tenant = {{ var('tenant') }} and is_late = 1", "", set()),
        ("region = 'eu'", "", set()),
    ],
)
def test_var_values_are_those_that_the_test_reads(read, monkeypatch, jinja, macro, expected):
    monkeypatch.setenv("ZONE", "west")
    declared = {"region": "us", "shop": {"tier": "gold"}, "zone": "{{ env_var('ZONE') }}"}
    given = {"region": "eu", "shops": [7, {"area": "north"}], "tenant": 1}
    assert read(jinja, macro, cli_vars=given, project_vars=declared).var_values == expected


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [
        (["--empty"], {}, True),
        (["--sample", "3 days"], {}, True),
        (['--sample={"start": "2026-01-01", "end": "2026-01-02"}'], {}, True),
        ([], {"DBT_EMPTY": "True"}, True),
        ([], {"DBT_SAMPLE": "3 days"}, True),
        (["--no-empty"], {"DBT_EMPTY": "1"}, False),
        (["--fail-fast"], {"DBT_EMPTY": "false"}, False),
    ],
)
def test_a_build_is_sampled_by_a_flag_or_a_variable(monkeypatch, arguments, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert is_sampled(RunRequest(build=True, dbt_args=tuple(arguments))) is expected
