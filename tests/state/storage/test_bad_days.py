"""S3 and GCS behind a proxy that answers as they do on a bad day."""

import io
import sys

import pytest
import requests
from botocore.config import Config

from runner.errors import Fault, StorageError
from runner.state.storage import s3
from runner.state.storage.locations import open_storage
from tests.support.proxy import CUT_SHORT, Trouble

DATA = bytes(range(256)) * 100


@pytest.fixture(params=["s3", "gs"])
def behind(request):
    """A storage that holds the files `one` and `two`, its proxy, and the method that it writes with."""
    names = ("aws", "proxy") if request.param == "s3" else ("gcs", "gcs_proxy")
    cloud, proxy = map(request.getfixturevalue, names)
    storage = open_storage(f"{request.param}://{cloud.bucket()}", "prod")
    for key in ("one", "two"):
        storage.create(key, io.BytesIO(DATA))
    return storage, proxy, "PUT" if request.param == "s3" else "POST"


@pytest.fixture
def bucket(aws, proxy, monkeypatch):
    monkeypatch.setattr(s3, "_CONFIG", s3._CONFIG.merge(Config(retries={"total_max_attempts": 1})))
    storage = open_storage(f"s3://{aws.bucket()}", "prod")
    for key in ("one", "two"):
        storage.create(key, io.BytesIO(DATA))
    return storage


@pytest.mark.parametrize("status", [CUT_SHORT, 503], ids=["cut short", "503"])
def test_a_download_is_tried_again(behind, status):
    storage, proxy, _ = behind
    proxy.troubles.append(trouble := Trouble("GET", "one", status, "SlowDown"))
    assert (storage.open("one").read(), trouble.times) == (DATA, 0)


def test_a_create_whose_answer_was_lost_counts_as_ours(behind):
    storage, proxy, method = behind
    proxy.troubles.append(trouble := Trouble(method, "", 500, "InternalError", after_doing_it=True))
    assert (storage.create("three", io.BytesIO(b"ours")), trouble.times) == (True, 0)


def test_a_denied_read_names_the_rights(behind):
    storage, proxy, _ = behind
    proxy.troubles.append(Trouble("GET", "one", 403, "AccessDenied"))
    with pytest.raises(StorageError, match=r"s3:GetObject|storage\.objects\.list"):
        storage.open("one")


def test_a_file_that_is_always_cut_short_costs_only_itself(bucket, proxy):
    proxy.troubles.append(Trouble("GET", "one", CUT_SHORT, times=99))
    for _ in range(4):
        with pytest.raises(StorageError, match="cut short 4 times"):
            bucket.open("one")
    assert bucket.open("two").read() == DATA


@pytest.mark.parametrize(("unanswered", "asks_again"), [(1, True), (3, False)], ids=["one fault", "an outage"])
def test_only_an_outage_pauses_every_request(bucket, proxy, unanswered, asks_again):
    proxy.closing.set()  # so that it hangs up at once
    proxy.troubles.append(Trouble("GET", "one", None, times=unanswered))
    for _ in range(unanswered):
        with pytest.raises(StorageError, match="network"):
            bucket.open("one")
    proxy.requests.clear()
    try:
        bucket.open("two").close()
    except StorageError:
        assert not asks_again
    assert bool(proxy.requests) is asks_again


def test_a_file_too_large_for_s3_is_refused_before_it_is_sent(bucket, proxy, tmp_path):
    proxy.requests.clear()
    with (tmp_path / "sparse").open("w+b") as data, pytest.raises(StorageError, match="at most 5 GiB"):
        data.truncate((5 << 30) + 1)
        bucket.create("large", data)
    assert proxy.requests == []


def test_a_missing_bucket_is_not_a_missing_file(aws):
    assert open_storage(f"s3://{aws.bucket()}", "prod").open("none") is None
    with pytest.raises(StorageError, match="Create the bucket"):
        open_storage("s3://no-such-bucket", "prod").open("none")


def test_a_download_is_one_request_and_a_silent_server_is_not_asked_again_by_the_transfer(bucket, proxy, monkeypatch):
    proxy.requests.clear()
    bucket.open("two").close()
    monkeypatch.setattr(s3, "_CONFIG", s3._CONFIG.merge(Config(read_timeout=0.5)))
    proxy.troubles.append(Trouble("GET", "one", None, times=9))
    with pytest.raises(StorageError, match="Read timeout"):
        s3.Bucket(bucket.address("")).open("one")
    assert [method for method, _ in proxy.requests] == ["GET", "GET"]


@pytest.mark.parametrize("size", [1_000_000, 9_000_000])
def test_each_request_of_a_gcs_upload_has_time_for_a_slow_line(gcs, monkeypatch, size):
    storage, send, bytes_a_second = open_storage(f"gs://{gcs.bucket()}", "prod"), requests.Session.send, []

    def timed(session, request, timeout, **options):
        bytes_a_second.append(len(request.body or "") / timeout[0])
        return send(session, request, timeout=timeout, **options)

    monkeypatch.setattr(requests.Session, "send", timed)
    storage.replace("large", io.BytesIO(bytes(size)))
    assert 0 < max(bytes_a_second) <= 50_000
    assert storage.open("large").read() == bytes(size)


def test_gcs_without_its_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "runner.state.storage.gcs", raising=False)
    monkeypatch.setitem(sys.modules, "google.cloud.storage", None)
    with pytest.raises(Fault, match=r"run-data-tests\[gcs\]"):
        open_storage("gs://bucket", "prod")
