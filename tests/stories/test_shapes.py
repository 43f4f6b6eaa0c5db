"""Tests of every shape, as they are written and with no meta, through dbt and the real command."""

from tests.evidence.cases import CASES
from tests.evidence.journey import QUIET_STEPS, describe, told, travel
from tests.evidence.shop_data import KEYS, load

REFS = {name: f"{{{{ ref('{name}') }}}}" for name in KEYS}


def test_an_accepted_test_is_quiet_until_another_record_fails_or_a_measure_gets_worse(each_shop):
    # tests/evidence runs them all on DuckDB without dbt, so a sample does here.
    cases = CASES[::4] if each_shop.warehouse.kind == "duckdb" else CASES
    describe(each_shop, KEYS)
    for case in cases:
        each_shop.singular(
            case.name, case.sql.format(**REFS), **({"fail_calc": case.fail_calc} if case.fail_calc else {})
        )

    results = travel(each_shop, load)

    broken = {step: told(results[step]) for step in QUIET_STEPS}
    broken["worse"] = {case.name for case in cases} - told(results["worse"])
    broken["swapped"] = {case.name for case in cases if case.sees_swaps} - told(results["swapped"])
    broken["notices"] = {result.message("extra_sql_failed") for result in results.values()} - {""}
    assert {step: names for step, names in broken.items() if names} == {}
