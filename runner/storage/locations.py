"""Chooses the storage for a `state` setting."""

from pathlib import Path

from runner.storage.base import Storage
from runner.storage.folder import Folder


def open_storage(state: str, env: str) -> Storage:
    if state.startswith("s3://"):
        from runner.storage.s3 import Bucket  # boto3 is slow to import, and local state never needs it

        return Bucket(f"{state.rstrip('/')}/{env}")
    return Folder(Path(state) / env)
