"""State in an S3 bucket."""

from __future__ import annotations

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
from runner.storage.base import PARALLEL_REQUESTS, Entry

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": 4},
    max_pool_connections=PARALLEL_REQUESTS,
)
_CONFLICT_ATTEMPTS = 6
_PAUSE_AFTER_OUTAGE_SECONDS = 60
_NEXT_STEPS = {
    "NoSuchBucket": "Create the bucket, or correct `state` in the config.",
    "AccessDenied": "The role needs s3:ListBucket, and s3:GetObject, PutObject and DeleteObject on the prefix.",
}


class Bucket:
    def __init__(self, url: str) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = prefix.strip("/") + "/"
        self._lock = threading.Lock()
        self._client: Any = None
        self._outage: tuple[float, str] | None = None

    def address(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

    def open(self, key: str) -> IO[bytes] | None:
        with self._request("read", key) as client:
            try:
                found = client.get_object(Bucket=self._bucket, Key=self._prefix + key)
            except ClientError as error:
                if _code(error) != "NoSuchKey":
                    raise
                return None
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(found["Body"], copy)
            copy.seek(0)
            return copy

    def entries(self, prefix: str) -> list[Entry]:
        objects = self._list(prefix, "Contents")
        return [Entry(item["Key"].removeprefix(self._prefix), item["LastModified"]) for item in objects]

    def folders(self, prefix: str) -> list[str]:
        found = self._list(prefix, "CommonPrefixes", Delimiter="/")
        return [item["Prefix"].removeprefix(self._prefix) for item in found]

    def create(self, key: str, data: IO[bytes]) -> bool:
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
                        # Our own retried request may have been first. Every file holds its writer's id.
                        return self._holds(key, data)
                    attempt += 1
                    if status != 409 or attempt == _CONFLICT_ATTEMPTS:
                        raise
                    time.sleep(random.uniform(0, 0.05 * 2**attempt))

    def replace(self, key: str, data: IO[bytes]) -> None:
        with self._request("write", key) as client:
            client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data)

    def delete(self, key: str) -> None:
        with self._request("delete", key) as client:
            client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def _holds(self, key: str, data: IO[bytes]) -> bool:
        stored = self.open(key)
        if stored is None:
            return False
        data.seek(0)
        with stored:
            while (chunk := data.read(1 << 20)) == stored.read(1 << 20):
                if not chunk:
                    return True
        return False

    def _list(self, prefix: str, part: str, **options: str) -> list[Any]:
        with self._request("list", prefix) as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix + prefix, **options
            )
            return [item for page in pages for item in page.get(part, [])]

    @contextmanager
    def _request(self, verb: str, key: str) -> Iterator[Any]:
        failed = f"Could not {verb} {self.address(key)}"
        # Otherwise each of hundreds of files would wait out the same timeouts.
        if self._outage and time.monotonic() < self._outage[0]:
            raise StorageError(f"{failed}: {self._outage[1]}")
        try:
            with self._lock:
                self._client = self._client or boto3.session.Session().client("s3", config=_CONFIG)
            yield self._client
        except ClientError as error:
            step = _NEXT_STEPS.get(_code(error), "Run it again; if that fails too, check the bucket.")
            cause = without_arns(error.response.get("Error", {}).get("Message") or "no reason given")
            raise StorageError(f"{failed}: {_code(error)} ({cause}). {step}") from error
        except (BotoCoreError, ValueError) as error:
            cause = f"{error}. Check the AWS credentials, the endpoint and the network."
            if isinstance(error, Unreachable | HTTPClientError):
                self._outage = (time.monotonic() + _PAUSE_AFTER_OUTAGE_SECONDS, cause)
            raise StorageError(f"{failed}: {cause}") from error


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))
