"""State in a bucket of Google Cloud Storage."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from google.api_core.exceptions import GoogleAPICallError, NotFound, PreconditionFailed
from google.cloud.storage import Client
from google.cloud.storage.retry import DEFAULT_RETRY

from runner.errors import StorageError
from runner.state.storage.base import Entry, Outage, bucket_and_prefix, content_type, same_bytes

# The library retries for two minutes by default, and does not retry every write unless it is told to.
_RETRY = DEFAULT_RETRY.with_delay(initial=0.25).with_timeout(30)
_CONNECT_SECONDS, _READ_SECONDS = 5, 20
_LIMITS = {"timeout": (_CONNECT_SECONDS, _READ_SECONDS), "retry": _RETRY}
_UPLOAD_CHUNK = 8 << 20
_SLOWEST_UPLOAD = 50_000  # bytes a second
_NEXT_STEPS = {
    401: "Check the Google credentials.",
    403: "The account needs storage.objects.list, get, create and delete, as in the role Storage Object User.",
    404: "Create the bucket, or correct `state` in the config.",
}


class GcsBucket:
    def __init__(self, url: str) -> None:
        self._name, self._prefix = bucket_and_prefix(url)
        self._lock = threading.Lock()
        self._bucket: Any = None
        self._bucket_exists = False
        self._outage = Outage()

    def address(self, key: str) -> str:
        return f"gs://{self._name}/{self._prefix}{key}"

    def open(self, key: str) -> IO[bytes] | None:
        with self._request("read", key) as bucket:
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            try:
                bucket.blob(self._prefix + key).download_to_file(copy, **_LIMITS)
            except NotFound:
                copy.close()
                self._check_bucket(bucket)
                return None
            copy.seek(0)
            return copy

    def entries(self, prefix: str) -> list[Entry]:
        with self._request("list", prefix) as bucket:
            blobs = bucket.list_blobs(prefix=self._prefix + prefix, **_LIMITS)
            return sorted((Entry(b.name.removeprefix(self._prefix), b.updated) for b in blobs), key=lambda e: e.key)

    def folders(self, prefix: str) -> list[str]:
        with self._request("list", prefix) as bucket:
            pages = bucket.list_blobs(prefix=self._prefix + prefix, delimiter="/", **_LIMITS).pages
            return sorted({folder.removeprefix(self._prefix) for page in pages for folder in page.prefixes})

    def create(self, key: str, data: IO[bytes]) -> bool:
        with self._request("write", key) as bucket:
            try:
                _upload(bucket.blob(self._prefix + key), data, if_generation_match=0)  # 0: only if there is none
            except PreconditionFailed:
                return same_bytes(self.open(key), data)
            return True

    def replace(self, key: str, data: IO[bytes]) -> None:
        with self._request("write", key) as bucket:
            _upload(bucket.blob(self._prefix + key), data)

    def delete(self, key: str) -> None:
        with self._request("delete", key) as bucket, suppress(NotFound):
            bucket.blob(self._prefix + key).delete(**_LIMITS)

    def _check_bucket(self, bucket: Any) -> None:
        """A missing bucket gives the same 404 as a missing file, and must not look like an empty state."""
        if not self._bucket_exists:
            list(bucket.list_blobs(prefix=self._prefix, max_results=1, **_LIMITS))
            self._bucket_exists = True

    @contextmanager
    def _request(self, verb: str, key: str) -> Iterator[Any]:
        failed = f"Could not {verb} {self.address(key)}"
        self._outage.check(failed)
        try:
            with self._lock:
                self._bucket = self._bucket or Client(project=None).bucket(self._name)
            yield self._bucket
            self._outage.answered()
        except StorageError:
            raise
        except Exception as error:  # from google-auth, requests and urllib3 as well
            cause = getattr(error, "cause", None) or error  # what the retries gave up on
            if isinstance(cause, GoogleAPICallError):
                self._outage.answered()
                step = _NEXT_STEPS.get(cause.code or 0, "Run it again; if that fails too, check the bucket.")
                raise StorageError(f"{failed}: {cause}. {step}") from error
            said = f"{cause}. Check the Google credentials and the network."
            self._outage.unanswered(said)
            raise StorageError(f"{failed}: {said}") from error


def _upload(blob: Any, data: IO[bytes], **conditions: int) -> None:
    size = data.seek(0, os.SEEK_END)  # told the size, the library sends a small file in one request
    blob.chunk_size = _UPLOAD_CHUNK
    # urllib3 sends a request's whole body under the connect timeout, and buffers may still be draining after that.
    sending = min(size, _UPLOAD_CHUNK) / _SLOWEST_UPLOAD
    limits = _LIMITS | {"timeout": (_CONNECT_SECONDS + sending, _READ_SECONDS + sending)}
    blob.upload_from_file(data, rewind=True, size=size, content_type=content_type(blob.name), **conditions, **limits)
