import compileall
import gc
import os
import traceback

import pytest
from dbt_common.tests import enable_test_caching
from hypothesis import HealthCheck, settings
from moto.server import ThreadedMotoServer

from runner.cli import answers as answering
from runner.cli import progress
from tests.dbt.executable.switch import duckdb_in, is_v2, reason_to_skip
from tests.support.aws import Aws
from tests.support.postgres import NoPostgres, any_server, free_port
from tests.support.programs import unavailable
from tests.support.proxy import proxy_to
from tests.support.shop import Shop
from tests.support.warehouses import Postgres

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("explore", settings.get_profile("seeded"), derandomize=False, max_examples=600)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))
gc.set_threshold(100_000, 20, 50)  # dbt is a good deal quicker so
enable_test_caching()  # or parsing dbt's own macros again would take half of each story

_OUTSIDE_SETTINGS = (
    "AWS_",
    "DBT_",
    "GITHUB_",
    "GITLAB_",
    "CI_",
    "SNS_TOPIC_",
    "RUN_DATA_TESTS_CONFIG",
    "RUN_DATA_TESTS_ERRORS_TO",
    "RUN_DATA_TESTS_VARS",
)

# `make test-long` has these, by a part of their node id, so that `make test` takes ten minutes.
_LONG = (
    "test_the_demo_tells_its_story",
    "test_each_command_of_the_adoption_guide",
    "until_another_record_fails_or_a_measure_gets_worse[postgres]",
    "test_it_runs_and_reports_wherever_it_is_installed[git]",
    "test_only_the_new_row_is_alerted_and_a_relapse_is_new[duckdb]",
    "test_generated_tests_get_the_status_and_count_that_plain_dbt_gives[duckdb]",
    "test_defer_reads_the_other_environments_table",
    "test_the_backlog_model_shows_it_going_down[duckdb]",
    "test_the_life_of_a_snapshot[folder]",
    "test_a_half_loaded_or_narrowed_run_erases_no_backlog[duckdb]",
    "test_a_signal_drops_the_runs_tables_and_changes_no_snapshot[2-130]",
    "test_one_that_is_cut_short_loses_nothing_and_can_be_repeated",
    "test_in_a_bucket_each_topic_gets_its_own_tests",
    "test_the_subject_counts_each_order_once",
    "test_the_commands_accept_just_the_ticked_rows",
    "tests/evidence/test_promise.py",
)


def pytest_configure(config):
    """Many stories start the command, which would compile its source each time where Python may write no bytecode."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(config.rootpath / "runner", quiet=1)


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if any(part in item.nodeid for part in _LONG):
            item.add_marker(pytest.mark.long)
        if reason := reason_to_skip(item.nodeid):
            item.add_marker(pytest.mark.skip(reason))


@pytest.fixture(autouse=True)
def sealed_environment(monkeypatch, tmp_path):
    """No test can reach real AWS, or see the settings of the machine or CI job that it runs on."""
    for name in [name for name in os.environ if name.startswith(_OUTSIDE_SETTINGS)]:
        monkeypatch.delenv(name)
    sealed = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        "AWS_CONFIG_FILE": os.devnull,
        "DO_NOT_TRACK": "1",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    for name, value in sealed.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def tracebacks_of_bugs(monkeypatch):
    """An unexpected fault shows its traceback, so a failing test says where it was."""
    unexpected = answering.unexpected
    monkeypatch.setattr(progress._Lines, "crashed", lambda _, error: traceback.print_exception(error))
    monkeypatch.setattr(answering, "unexpected", lambda error: traceback.print_exception(error) or unexpected(error))


@pytest.fixture(scope="session")
def moto():
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    yield Aws(f"http://127.0.0.1:{port}")
    server.stop()


@pytest.fixture
def aws(moto, sealed_environment, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.endpoint)
    return moto


@pytest.fixture
def proxy(aws, monkeypatch):
    with proxy_to(aws.endpoint) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.endpoint)
        yield running


@pytest.fixture(scope="session")
def postgres_server():
    if is_v2():
        pytest.skip("dbt v2 downloads its Postgres driver, and runs here without a network.")
    try:
        with any_server() as server:
            yield server
    except NoPostgres as error:
        unavailable(str(error))


@pytest.fixture
def postgres(postgres_server):
    warehouse = Postgres(postgres_server)
    yield warehouse
    warehouse.drop()


@pytest.fixture
def open_shop(tmp_path, monkeypatch):
    def opened(warehouse):
        shop = Shop(tmp_path / "shop", warehouse)
        monkeypatch.chdir(shop.root)
        return shop

    return opened


@pytest.fixture
def shop(open_shop, tmp_path):
    """On DuckDB."""
    return open_shop(duckdb_in(tmp_path))


@pytest.fixture
def pg_shop(open_shop, postgres):
    return open_shop(postgres)


@pytest.fixture(params=["shop", "pg_shop"], ids=["duckdb", "postgres"])
def each_shop(request):
    return request.getfixturevalue(request.param)
