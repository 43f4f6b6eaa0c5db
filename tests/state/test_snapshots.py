"""Snapshots on a folder and on S3, without dbt."""

import io
import json

import duckdb
import polars as pl
import pytest
from moto.s3.models import s3_backends

from runner.errors import StorageError
from runner.model.snapshot import Change, Draft
from runner.state.snapshots.format import encode_snapshot
from runner.state.snapshots.store import Series, SnapshotStore
from runner.state.storage.base import in_parallel
from runner.state.storage.locations import open_storage
from tests.support.proxy import Trouble
from tests.support.values import NOON, a_draft, adding, copies_in

SERIES = Series("orders", "amount_is_set")
CHANGE = Change("accept", "finance", NOON, "Backlog")


@pytest.fixture
def bucket(aws, proxy):
    return open_storage(f"s3://{aws.bucket()}", "prod")


def latest_ids(store):
    series = store.catalog()[SERIES.test]
    return series.latest, {json.loads(key)["id"] for key in copies_in(store.read(series, series.latest))}


def test_many_writers_on_a_folder_lose_nothing(tmp_path):
    store = SnapshotStore(open_storage(str(tmp_path), "prod"))
    in_parallel(lambda key: store.append(SERIES, CHANGE, adding(key)), "abcdefghijkl")
    assert latest_ids(store) == (12, set("abcdefghijkl"))


def test_the_latest_of_more_than_a_thousand_versions_is_found(aws):
    name, data = aws.bucket(), encode_snapshot(a_draft(id=["a"]), CHANGE).read()
    for version in range(1, 1101):  # not over HTTP, which would take a minute
        key = f"prod/{SERIES.prefix}snapshot_version={version}/part-0.parquet"
        s3_backends["123456789012"]["aws"].put_object(name, key, data)
    store = SnapshotStore(open_storage(f"s3://{name}", "prod"))
    store.append(SERIES, CHANGE, adding("b"))
    assert latest_ids(store) == (1101, {"a", "b"})


@pytest.mark.parametrize(
    "trouble",
    [
        Trouble("PUT", "part-0", 503, "SlowDown"),
        Trouble("GET", "list-type", 503, "SlowDown"),
        Trouble("PUT", "part-0", 409, "ConditionalRequestConflict", times=2),
        Trouble("PUT", "part-0", 500, "InternalError", after_doing_it=True),  # so the retry meets a 412
    ],
    ids=lambda trouble: f"{trouble.method} {trouble.status}",
)
def test_a_passing_fault_of_s3_writes_one_version(bucket, proxy, trouble):
    proxy.troubles.append(trouble)
    store = SnapshotStore(bucket)
    assert (store.append(SERIES, CHANGE, adding("a")), trouble.times) == (1, 0)
    assert latest_ids(store) == (1, {"a"})


@pytest.mark.parametrize("path", ["list-type", "part-0"])
def test_a_denied_read_is_never_taken_for_no_snapshot(bucket, proxy, path):
    store = SnapshotStore(bucket)
    store.append(SERIES, CHANGE, adding("a"))
    proxy.troubles.append(Trouble("GET", path, 403, "AccessDenied"))
    with pytest.raises(StorageError, match="s3:ListBucket"):
        store.append(SERIES, CHANGE, adding("b"), over_damage=True)
    assert latest_ids(store) == (1, {"a"})


def test_a_file_in_place_of_the_folder_is_not_an_empty_state(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(StorageError, match="Not a directory"):
        SnapshotStore(open_storage(str(tmp_path / "state"), "prod")).catalog()


def with_footer(data, **changes):
    footer = json.loads(pl.read_parquet_metadata(io.BytesIO(data))["run_data_tests"])
    buffer = io.BytesIO()
    pl.read_parquet(data).write_parquet(buffer, metadata={"run_data_tests": json.dumps(footer | changes)})
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:4] + bytes(200) + data[204:], "damaged"),
        (lambda data: with_footer(data, keys=2), "damaged"),
        (lambda data: with_footer(data, format_version=99), "Upgrade"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(tmp_path, spoil, says):
    storage = open_storage(str(tmp_path), "prod")
    storage.create(
        f"{SERIES.prefix}snapshot_version=1/part-0.parquet",
        io.BytesIO(spoil(encode_snapshot(a_draft(id=[1]), CHANGE).read())),
    )
    with pytest.raises(StorageError, match=says):
        SnapshotStore(storage).append(SERIES, CHANGE, adding("a"))


def test_sql_that_takes_the_highest_version_sees_an_empty_snapshot(tmp_path):
    store = SnapshotStore(open_storage(str(tmp_path), "prod"))
    for key in "abcdefghi":
        store.append(SERIES, CHANGE, adding(key))
    store.append(SERIES, CHANGE, lambda latest: Draft(latest.header, latest.rows.clear()))
    dataset = f"read_parquet('{tmp_path}/prod/test_known_failure/**/*', hive_partitioning = true)"
    highest = "snapshot_version = max(snapshot_version) over ()"
    latest = f"select snapshot_version, row_key, copies from {dataset} qualify {highest}"
    assert duckdb.connect().execute(latest).fetchall() == [(10, None, 0)]
