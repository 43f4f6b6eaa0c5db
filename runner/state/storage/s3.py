"""State in an S3 bucket."""

from __future__ import annotations

import os
import random
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import boto3
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, ReadTimeoutError
from botocore.exceptions import ConnectionError as Unreachable
from s3transfer.exceptions import RetriesExceededError

from runner.errors import StorageError
from runner.privacy.secrets import without_arns
from runner.state.storage.base import PARALLEL_REQUESTS, Entry, Outage, bucket_and_prefix, content_type, same_bytes

_ATTEMPTS = 4
_CONFIG = Config(
    connect_timeout=5,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
    max_pool_connections=PARALLEL_REQUESTS,
)
_TRANSFER = TransferConfig(num_download_attempts=_ATTEMPTS, use_threads=False, preferred_transfer_client="classic")
_CONFLICT_ATTEMPTS = 6
_LARGEST_FILE = 5 << 30
_NEXT_STEPS = {
    "NoSuchBucket": "Create the bucket, or correct `state` in the config.",
    "AccessDenied": "The role needs s3:ListBucket, and s3:GetObject, PutObject and DeleteObject on the prefix.",
}


class Bucket:
    def __init__(self, url: str) -> None:
        self._bucket, self._prefix = bucket_and_prefix(url)
        self._lock = threading.Lock()
        self._client: Any = None
        self._outage = Outage()

    def address(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

    def open(self, key: str) -> IO[bytes] | None:
        with self._request("read", key) as client:
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            try:
                with create_transfer_manager(client, _TRANSFER) as transfer:
                    transfer.download(self._bucket, self._prefix + key, copy, subscribers=[_OneRequest()]).result()
            except Exception as error:
                copy.close()
                if isinstance(error, ClientError) and _code(error) == "NoSuchKey":
                    return None
                raise
            copy.seek(0)
            return copy

    def entries(self, prefix: str) -> list[Entry]:
        objects = self._list(prefix, "Contents")
        return [Entry(item["Key"].removeprefix(self._prefix), item["LastModified"]) for item in objects]

    def folders(self, prefix: str) -> list[str]:
        found = self._list(prefix, "CommonPrefixes", Delimiter="/")
        return [item["Prefix"].removeprefix(self._prefix) for item in found]

    def create(self, key: str, data: IO[bytes]) -> bool:
        self._check_size(key, data)
        attempt = 0
        with self._request("write", key) as client:
            while True:
                try:
                    data.seek(0)
                    client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data, IfNoneMatch="*")
                    return True
                except ClientError as error:
                    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
                    if status == 412:
                        return same_bytes(self.open(key), data)
                    attempt += 1
                    if status != 409 or attempt == _CONFLICT_ATTEMPTS:
                        raise
                    time.sleep(random.uniform(0, 0.05 * 2**attempt))

    def replace(self, key: str, data: IO[bytes]) -> None:
        self._check_size(key, data)
        with self._request("write", key) as client:
            client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data, ContentType=content_type(key))

    def delete(self, key: str) -> None:
        with self._request("delete", key) as client:
            client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def _check_size(self, key: str, data: IO[bytes]) -> None:
        size = data.seek(0, os.SEEK_END)
        data.seek(0)
        if size > _LARGEST_FILE:
            cause = f"it has {size:,} bytes, and S3 takes at most 5 GiB in one write"
            step = "Narrow the tests that have the most rows, lower max_rows, or split the run with --select."
            raise StorageError(f"Could not write {self.address(key)}: {cause}. {step}")

    def _list(self, prefix: str, part: str, **options: str) -> list[Any]:
        with self._request("list", prefix) as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix + prefix, **options
            )
            return [item for page in pages for item in page.get(part, [])]

    @contextmanager
    def _request(self, verb: str, key: str) -> Iterator[Any]:
        failed = f"Could not {verb} {self.address(key)}"
        self._outage.check(failed)
        try:
            with self._lock:
                self._client = self._client or _new_client()
            yield self._client
            self._outage.answered()
        except ClientError as error:
            self._outage.answered()
            step = _NEXT_STEPS.get(_code(error), "Run it again; if that fails too, check the bucket.")
            cause = without_arns(error.response.get("Error", {}).get("Message") or "no reason given")
            raise StorageError(f"{failed}: {_code(error)} ({cause}). {step}") from error
        except RetriesExceededError as error:
            step = "Run it again; if that fails too, check the network."
            raise StorageError(f"{failed}: cut short {_ATTEMPTS} times ({error.last_exception}). {step}") from error
        except (BotoCoreError, ValueError) as error:
            cause = f"{error}. Check the AWS credentials, the endpoint and the network."
            if isinstance(error, Unreachable | HTTPClientError):
                self._outage.unanswered(cause)
            raise StorageError(f"{failed}: {cause}") from error
        except OSError as error:
            raise StorageError(f"{failed}: {error}. Check the free space for temporary files.") from error


def _new_client() -> Any:
    def give_up(exception: Exception, **_: object) -> None:
        """The client has already retried the request. The transfer would multiply the wait for a silent server."""
        if isinstance(exception, ReadTimeoutError):
            raise HTTPClientError(error=exception)

    client = boto3.session.Session().client("s3", config=_CONFIG)
    client.meta.events.register("after-call-error.s3.GetObject", give_up)
    return client


class _OneRequest:
    """Skips the HEAD that a transfer starts with, whose 404 is the same for a missing file and a missing bucket."""

    def on_queued(self, future: Any, **_: object) -> None:
        future.meta.provide_transfer_size(0)  # used only to choose between one GET and several
        if hasattr(future.meta, "provide_object_etag"):  # older releases ask only for the size
            future.meta.provide_object_etag("")


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))
