"""What every kind of storage must do: a folder, S3 on moto, and GCS on an emulator."""

import io
import json
import random
import subprocess
from datetime import datetime, timedelta, timezone

import pytest

from runner.errors import StorageError
from runner.model.snapshot import Change
from runner.state.snapshots.store import Series, SnapshotStore
from runner.state.storage.locations import open_storage
from tests.support.values import NOON, adding, copies_in

KEY = "table=a b/é+%41.parquet"


@pytest.fixture(params=["folder", "s3", "gs"])
def storage(request, tmp_path):
    if request.param == "folder":
        return open_storage(str(tmp_path), "prod")
    cloud = request.getfixturevalue("aws" if request.param == "s3" else "gcs")
    return open_storage(f"{request.param}://{cloud.bucket()}/a b/qc", "prod")


def read(storage, key=KEY):
    with storage.open(key) as stream:
        return stream.read()


@pytest.mark.parametrize("size", [5, 9_000_000], ids=["small", "sent in parts"])
def test_a_second_create_is_refused(storage, size):
    first, second = (random.Random(seed).randbytes(size) for seed in (1, 2))
    assert [storage.create(KEY, io.BytesIO(data)) for data in (first, second)] == [True, False]
    assert read(storage) == first


def test_a_replace_writes_over(storage):
    for data in (b"first", b"second"):
        storage.replace(KEY, io.BytesIO(data))
    assert read(storage) == b"second"


def test_a_deleted_file_is_absent_and_can_be_deleted_again(storage):
    storage.create(KEY, io.BytesIO(b"first"))
    storage.delete(KEY)
    storage.delete(KEY)
    assert (storage.open(KEY), storage.entries("table=a b/")) == (None, [])


def test_listings_keep_to_their_prefix(storage):
    for key in ("a/x/1", "a/x/2", "a/y/1", "a/z", "ab/1"):
        storage.create(key, io.BytesIO(b"data"))
    entries = storage.entries("a/")
    assert [entry.key for entry in entries] == ["a/x/1", "a/x/2", "a/y/1", "a/z"]
    assert abs(entries[0].modified - datetime.now(timezone.utc)) < timedelta(hours=1)
    assert storage.folders("a/") == ["a/x/", "a/y/"]


def test_the_loser_of_a_race_redoes_its_change(storage):
    store, rivals = SnapshotStore(storage), ["b", "c"]
    series, change = Series("orders", "amount_is_set"), Change("accept", "finance", NOON, "Backlog")

    def overtaken(latest):
        if rivals:
            store.append(series, change, adding(rivals.pop()))
        return adding("a")(latest)

    assert store.append(series, change, overtaken) == 3
    latest = store.read(store.catalog()[series.test], 3)
    assert {json.loads(key)["id"] for key in copies_in(latest)} == {"a", "b", "c"}


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize("ask", ["open", "entries", "folders"])
def test_a_missing_bucket_is_not_an_empty_state(aws, gcs, scheme, ask):
    with pytest.raises(StorageError, match="Create the bucket"):
        getattr(open_storage(f"{scheme}://no-such-bucket", "prod"), ask)("a/")


@pytest.mark.parametrize(("is_default", "seen"), [(True, False), (False, True)], ids=["default", "chosen"])
def test_git_sees_only_a_state_folder_that_was_chosen(tmp_path, is_default, seen):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    open_storage(str(tmp_path / ".data-tests"), "prod", is_default).create(KEY, io.BytesIO(b"rows"))
    assert bool(subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path)) is seen


def test_a_page_on_s3_is_one_that_a_browser_shows(aws):
    bucket = aws.bucket()
    open_storage(f"s3://{bucket}", "prod").replace("report.html", io.BytesIO(b"<p>"))
    assert aws.client("s3").head_object(Bucket=bucket, Key="prod/report.html")["ContentType"] == "text/html"
