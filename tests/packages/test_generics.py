"""The promise, for every generic of dbt-core, dbt_utils and dbt_expectations, on the packages' own code."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import namedtuple
from importlib.resources import files
from pathlib import Path

import pytest

from tests.evidence.journey import QUIET_STEPS, describe, told, travel
from tests.evidence.shop_data import State
from tests.packages.generics import USES
from tests.packages.tables import KEYS, load
from tests.support.shop import PROJECT

pytestmark = pytest.mark.slow

FOLDER = os.environ.get("RUN_DATA_TESTS_PACKAGES")
HUB = {"dbt-labs/dbt_utils": [">=1.3.0", "<2.0.0"], "metaplane/dbt_expectations": [">=0.10.5", "<1.0.0"]}
# A generic is a `test` block, or in the older way a macro that takes the model.
GENERIC = re.compile(r"\{%-?\s*(?:test\s+|macro\s+test_(?=\w+\(\s*model\b))(\w+)")
NAMES = {use.name for use in USES}
_journeys = {}
Journey = namedtuple("Journey", "results failing_statuses clean_statuses guarantees")


def dbt(folder, *words):
    command = [str(Path(sys.executable).with_name("dbt")), *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, env={**os.environ, "DO_NOT_TRACK": "1"})


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A folder with a folder for each package."""
    if FOLDER:
        return Path(FOLDER).resolve()
    project = tmp_path_factory.mktemp("deps")
    (project / "dbt_project.yml").write_text(json.dumps({"name": "deps"}))
    wanted = [{"package": name, "version": version} for name, version in HUB.items()]
    (project / "packages.yml").write_text(json.dumps({"packages": wanted}))
    done = dbt(project, "deps")
    assert done.returncode == 0, f"{done.stdout}\nWithout a network, set RUN_DATA_TESTS_PACKAGES to a folder of them."
    return project / "dbt_packages"


def write_project(shop, packages):
    shop.write("dbt_project.yml", {**PROJECT, "vars": {"dbt_date:time_zone": "UTC"}})
    for name in ("dbt_utils", "dbt_expectations", "dbt_date"):
        shutil.copytree(packages / name / "macros", shop.root / "dbt_packages" / name / "macros")
        shutil.copy(packages / name / "dbt_project.yml", shop.root / "dbt_packages" / name)
    describe(shop, KEYS, {table: [use.yaml for use in USES if use.table == table] for table in KEYS})


def statuses(shop, result):
    """Each test's status in a run of ours, and in plain `dbt test` on the same data."""
    dbt(shop.root, "test", "--target-path", "plain")
    plain = json.loads((shop.root / "plain" / "run_results.json").read_text())["results"]
    ours = {test["name"]: test["dbt_status"] for test in result.json["tests"]}
    return ours, {each["unique_id"].split(".")[2]: each["status"] for each in plain}


@pytest.fixture
def journey(each_shop, packages):
    """It is travelled once for each warehouse."""
    shop, kind = each_shop, each_shop.warehouse.kind
    if kind not in _journeys:
        _journeys[kind] = None
        write_project(shop, packages)
        results = travel(shop, load)
        failing = statuses(shop, results["healthy load"])
        guarantees = {each["test"]: each["guarantee"] for each in shop.run("known", "list").json["snapshots"]}
        shop.warehouse.sql(load(State(100, ())))
        # In another environment nothing is known, so the tests run as they do in a project without a backlog.
        _journeys[kind] = Journey(results, failing, statuses(shop, shop.run(env="ci")), guarantees)
    assert _journeys[kind], "The journey broke off in an earlier test."
    return _journeys[kind]


def test_every_generic_is_used(packages):
    folders = {"": Path(str(files("dbt.include.global_project"))) / "tests"}
    folders |= {f"{name}.": packages / name / "macros" for name in ("dbt_utils", "dbt_expectations")}
    defined = {
        prefix + name
        for prefix, folder in folders.items()
        for path in folder.rglob("*.sql")
        for name in GENERIC.findall(path.read_text())
    }
    assert defined == {use.generic for use in USES}


def test_on_bad_data_each_fails_as_in_plain_dbt(journey):
    ours, plain = journey.failing_statuses
    assert ours == plain == dict.fromkeys(NAMES, "fail")


def test_on_clean_data_each_has_plain_dbts_status(journey):
    ours, plain = journey.clean_statuses
    assert (ours, set(plain.values())) == (plain, {"pass", "fail"})


def test_each_has_a_guarantee_and_one_that_is_exact_sees_swaps(journey):
    assert {name for name in NAMES if journey.guarantees[name] not in ("exact", "counted")} == set()
    unseen = {name for name in NAMES if journey.guarantees[name] == "exact"} - told(journey.results["swapped"])
    # These say what is wrong with a column's type or place, which no swap of records changes.
    assert {name for name in unseen if not name.endswith(("_type", "_type_list", "_to_exist"))} == set()


def test_the_extra_sql_of_each_works(journey):
    assert {result.message("extra_sql_failed") for result in journey.results.values()} == {""}


@pytest.mark.parametrize("step", QUIET_STEPS)
def test_each_is_quiet(journey, step):
    assert told(journey.results[step]) == set()


def test_each_is_told_when_it_gets_worse(journey):
    assert NAMES - told(journey.results["worse"]) == set()


def test_each_that_is_about_records_is_told_when_they_are_swapped(journey):
    assert {use.name for use in USES if use.sees_swaps} - told(journey.results["swapped"]) == set()
