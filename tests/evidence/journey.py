"""Takes a project through the states of `shop_data` with the real command, and says which promises were broken."""

from tests.evidence.shop_data import BASE, BETTER, HEALTHY, PERSONAL, SWAPPED, WORSE

# A dry run leaves the snapshots alone, so that each state is compared with what was accepted.
STEPS = {
    "same data": (BASE,),
    "swapped": (SWAPPED, "--dry-run"),
    "worse": (WORSE, "--dry-run"),
    "better": (BETTER, "--dry-run"),
    "healthy load": (HEALTHY,),
}
QUIET_STEPS = ("same data", "better", "healthy load")


def describe(shop, keys, tests=None):
    """Writes a model for each table, with its key and its generic tests."""
    for name in keys:
        shop.write(f"models/{name}.sql", "select 1 as id")
    models = [
        {
            "name": name,
            "config": {"meta": {"primary_key": list(key)} if key else {}},
            "columns": [{"name": column, "config": {"meta": {"pii": True}}} for column in PERSONAL.get(name, ())],
            "data_tests": (tests or {}).get(name, []),
        }
        for name, key in keys.items()
    ]
    shop.write("models/orders.yml", {"models": models})


def travel(shop, load):
    """Accepts all that fails in the first state, and returns the result of that and of each step."""
    shop.warehouse.sql(load(BASE))
    results = {"accept": shop.accept()}
    for step, (state, *flags) in STEPS.items():
        shop.warehouse.sql(load(state))
        results[step] = shop.run(*flags)
    return results


def told(result):
    """The tests that someone would hear of."""
    assert "error" not in result.verdicts.values(), result.output
    return {name for name, verdict in result.verdicts.items() if verdict in ("fail", "warn")}
