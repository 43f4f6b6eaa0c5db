"""State in an S3 bucket."""

from __future__ import annotations

import os
import random
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as Unreachable

from runner.errors import StorageError
from runner.privacy.secrets import without_arns
from runner.state.storage.base import PARALLEL_REQUESTS, Entry, bucket_and_prefix, content_type, same_bytes
from runner.state.storage.outage import Outage

_ATTEMPTS = 4
_CONFIG = Config(
    connect_timeout=5,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
    max_pool_connections=PARALLEL_REQUESTS,
)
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
            for _ in range(_ATTEMPTS):
                try:
                    found = client.get_object(Bucket=self._bucket, Key=self._prefix + key)
                except ClientError as error:
                    if _code(error) != "NoSuchKey":
                        raise
                    return None
                copy = tempfile.TemporaryFile()  # noqa: SIM115
                try:
                    shutil.copyfileobj(found["Body"], copy)
                except BotoCoreError as error:  # boto3 retries a request, but not a download that is cut short
                    copy.close()
                    cut = error
                else:
                    copy.seek(0)
                    return copy
        step = "Run it again; if that fails too, check the network."
        raise StorageError(f"Could not read {self.address(key)}: cut short {_ATTEMPTS} times ({cut}). {step}")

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
                self._client = self._client or boto3.session.Session().client("s3", config=_CONFIG)
            yield self._client
            self._outage.answered()
        except ClientError as error:
            self._outage.answered()
            step = _NEXT_STEPS.get(_code(error), "Run it again; if that fails too, check the bucket.")
            cause = without_arns(error.response.get("Error", {}).get("Message") or "no reason given")
            raise StorageError(f"{failed}: {_code(error)} ({cause}). {step}") from error
        except (BotoCoreError, ValueError) as error:
            cause = f"{error}. Check the AWS credentials, the endpoint and the network."
            if isinstance(error, Unreachable | HTTPClientError):
                self._outage.unanswered(cause)
            raise StorageError(f"{failed}: {cause}") from error
        except OSError as error:
            raise StorageError(f"{failed}: {error}. Check the free space for temporary files.") from error


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))
