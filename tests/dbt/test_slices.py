"""Which tables' places are part of a slice."""

from types import SimpleNamespace

import pytest

from runner.dbt.coverage import CoverageReader, Inputs
from runner.model.project import Table, TableName


def places(kind, inputs):
    table = SimpleNamespace(
        unique_id="t", name="t", resource_type=kind, database="db", schema="Acme", relation_name='"db"."Acme"."t"'
    )
    test = SimpleNamespace(depends_on=SimpleNamespace(nodes=["t"]), compiled_code=f"from {table.relation_name}")
    tables = {"t": Table("t", unique_id="t", source_name="raw" if kind == "source" else None)}
    return CoverageReader({"t": table}, tables, TableName("db", "main"), inputs).coverage_of(test, {}).places


CASES = {
    "a source": ("source", Inputs(), True),
    "a model under an unrelated var": ("model", Inputs({"day": "2026-01-01"}), False),
    "a model under a var of one letter": ("model", Inputs({"tier": "a"}), False),
    "a model in a var's schema": ("model", Inputs({"tenant": "ACME"}), True),
    "a model in the schema of a package's var": ("model", Inputs(project_vars={"shop": {"tenant": "acme"}}), True),
    "a model in the schema of the profile's variable": ("model", Inputs(profile_env_vars={"TENANT": "acme"}), True),
}


@pytest.mark.parametrize(("kind", "inputs", "counts"), CASES.values(), ids=CASES)
def test_the_place_of(kind, inputs, counts):
    assert bool(places(kind, inputs)) == counts
