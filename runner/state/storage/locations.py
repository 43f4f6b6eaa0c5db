"""Chooses the storage for a `state` setting."""

from pathlib import Path

from runner.errors import bad_input
from runner.state.storage.base import Storage
from runner.state.storage.folder import Folder


def state_address(state: str, env: str) -> str:
    """The folder or URL of one environment's state."""
    return f"{state.rstrip('/')}/{env}"


def open_storage(state: str, env: str, is_default: bool = False) -> Storage:
    """The clouds' libraries are slow to import, so each is imported only for its own kind of state."""
    url = state_address(state, env)
    if state.startswith("s3://"):
        from runner.state.storage.s3 import Bucket

        return Bucket(url)
    if state.startswith("gs://"):
        try:
            from runner.state.storage.gcs import GcsBucket
        except ImportError as error:
            step = "Install run-data-tests with its extra `gcs`, as in: pip install 'run-data-tests[gcs]'"
            raise bad_input("invalid_config", f"A state on gs:// needs google-cloud-storage. {step}") from error
        return GcsBucket(url)
    return Folder(Path(state) / env, hidden_from_git=is_default)
