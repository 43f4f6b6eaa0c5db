import sys
from pathlib import Path

import pytest

from tests.dbt.executable.switch import warm_dbt
from tests.support.postgres import free_port
from tests.warehouses import clouds
from tests.warehouses.stand_ins.athena_api import athena_api
from tests.warehouses.stand_ins.processes import OFFLINE, serving
from tests.warehouses.stand_ins.trino_server import trino_with_lake

HERE = Path(__file__).parent
EMULATORS = HERE.parents[1] / ".venv-emulators/bin"


@pytest.fixture(autouse=True)
def offline(sealed_environment, monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def lake():
    """A Trino, the Glue and S3 that it keeps tables in, and Athena's calls in front of it."""
    with trino_with_lake() as (port, aws), athena_api(port, aws.client("s3")) as api:
        yield port, aws, api


@pytest.fixture(scope="session")
def bigquery_port():
    port = free_port()
    command = [EMULATORS / "crucible", "serve", "--dialect=bigquery", "--host=127.0.0.1", f"--port={port}"]
    with serving(command, port):
        yield port


@pytest.fixture(scope="session")
def snowflake_port():
    port = free_port()
    with serving([EMULATORS / "fakesnow", "--server", "--host=127.0.0.1", f"--port={port}"], port):
        yield port


@pytest.fixture
def trino(open_shop, lake):
    return open_shop(clouds.Trino(lake[0]))


@pytest.fixture
def athena(open_shop, lake, offline, monkeypatch):
    port, aws, api = lake
    monkeypatch.setenv("AWS_ENDPOINT_URL", aws.endpoint)
    monkeypatch.setenv("AWS_ENDPOINT_URL_ATHENA", api.endpoint)
    return open_shop(clouds.Athena(port, api))


@pytest.fixture
def bigquery(open_shop, bigquery_port):
    return open_shop(clouds.BigQuery(bigquery_port))


@pytest.fixture
def snowflake(open_shop, snowflake_port):
    return open_shop(clouds.Snowflake(snowflake_port))


@pytest.fixture(params=["trino", "athena", "bigquery", "snowflake"])
def any_cloud(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def dbt_program():
    """This environment's dbt, which has the adapters."""
    with warm_dbt(sys.executable, "trino", "athena", "bigquery", "snowflake", **OFFLINE) as program:
        yield program


@pytest.fixture(params=["in process", "executable"])
def cloud_shop(request, any_cloud):
    if request.param == "executable":
        any_cloud.executable = request.getfixturevalue("dbt_program")
        any_cloud.config()
    return any_cloud
