"""How many requests a run makes of S3, as snapshot versions pile up."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

from benchmarks.measuring import OURS, Figure, run
from benchmarks.projects import accept_all, write_project
from tests.support.aws import Aws
from tests.support.postgres import free_port
from tests.support.proxy import proxy_to

_LATENCY_SECONDS = 0.02


def requests(folder: Path, new_warehouse, rounds: int) -> Iterator[Figure]:
    warehouse, columns = new_warehouse(), "abcde"
    for number in range(100):
        warehouse.sql(f"create table model_{number} as select 1 as id, {', '.join(f'null::text {c}' for c in columns)}")
    described = {"columns": [{"name": column, "data_tests": ["not_null"]} for column in columns]}
    project = write_project(folder / "requests", warehouse, {f"model_{n}": described for n in range(100)})
    accept_all(project)
    local = project / ".data-tests"
    snapshots = {path.relative_to(local).as_posix(): path.read_bytes() for path in local.rglob("part-0.parquet")}

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    aws, counts, at_once = Aws(f"http://127.0.0.1:{port}"), {}, 0
    try:
        for versions in (1, 200):
            bucket = aws.bucket()
            for key, data in snapshots.items():
                for version in range(1, versions + 1):  # straight into moto: over HTTP this takes many minutes
                    numbered = key.replace("snapshot_version=1/", f"snapshot_version={version}/")
                    s3_backends["123456789012"]["aws"].put_object(
                        bucket, numbered, data if version == versions else b""
                    )
            (project / "run-data-tests.yml").write_text(f"environments: {{bench: {{state: 's3://{bucket}'}}}}")
            with proxy_to(aws.endpoint, _LATENCY_SECONDS) as proxy:
                os.environ["AWS_ENDPOINT_URL"] = proxy.endpoint
                run(project, OURS, says="500 forgiven")
            counts[versions], at_once = len(proxy.requests), proxy.most_at_once
    finally:
        server.stop()
    yield Figure(
        "Known rows of 500 tests on S3, 200 versions each", counts[200], "requests", "1 version each", counts[1], 1.1
    )
    yield Figure("The same, most in flight at once", at_once, "requests")
