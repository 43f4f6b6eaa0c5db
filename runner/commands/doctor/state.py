"""Checks that the state can be listed and written, refuses to create a file twice, and has the accepted backlog."""

from __future__ import annotations

import io
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.commands.doctor.check import Check, failed, passed
from runner.config.settings import Settings
from runner.errors import Fault, StorageError
from runner.model.findings import ExitCode
from runner.pipeline.stranded import stranded_notice
from runner.state.snapshots.store import SnapshotStore
from runner.state.storage.base import Storage, same_bytes
from runner.state.storage.locations import open_storage

# A run's role may delete only here. Runs ignore a file here that is not Parquet.
_PREFIX = "alert_memory/"


def check_state(settings: Settings) -> list[Check]:
    """Writes one small file, and removes it."""
    try:
        storage = open_storage(settings.state, settings.env)
    except Fault as fault:
        return [failed("state: list", str(fault), ExitCode.BAD_INPUT)]
    key = f"{_PREFIX}doctor-{secrets.token_hex(8)}"
    with _folders_as_they_were(settings):
        checks = [_attempt("state: list", _list, storage, key)]
        checks.append(write := _attempt("state: write", _write, storage, key))
        if not write.exit_code:
            checks.append(_attempt("state: create only once", _create_again, storage, key))
            checks.append(_attempt("state: delete", _delete, storage, key))
        else:
            with suppress(StorageError):  # it may have been written, and only not read back
                storage.delete(key)
    with suppress(StorageError):  # `state: list` has reported it
        if stranded := stranded_notice(settings, SnapshotStore(storage).catalog()):
            checks.append(failed("state: known rows", stranded.message, ExitCode.BAD_INPUT))
    return checks


def _attempt(name: str, step: Callable[[Storage, str], str], storage: Storage, key: str) -> Check:
    try:
        return passed(name, step(storage, key))
    except StorageError as error:
        return failed(name, str(error), ExitCode.NOT_WRITTEN)


def _list(storage: Storage, key: str) -> str:
    storage.folders("")
    return storage.address("")


def _write(storage: Storage, key: str) -> str:
    data = io.BytesIO(b"first")
    if not (storage.create(key, data) and same_bytes(storage.open(key), data)):
        raise StorageError(f"{storage.address(key)} did not read back as it was written. Choose another `state`.")
    return ""


def _create_again(storage: Storage, key: str) -> str:
    if storage.create(key, io.BytesIO(b"second")) or not same_bytes(storage.open(key), io.BytesIO(b"first")):
        raise StorageError(
            "A file was written over, so two jobs at once could lose an acceptance. "
            "Choose a `state` that has conditional writes, such as S3 itself, GCS or a folder."
        )
    return ""


def _delete(storage: Storage, key: str) -> str:
    storage.delete(key)
    if key in (entry.key for entry in storage.entries(_PREFIX)):
        raise StorageError(f"{storage.address(key)} is still there after it was deleted. Remove it yourself.")
    return ""


@contextmanager
def _folders_as_they_were(settings: Settings) -> Iterator[None]:
    """Removes the folders that the write made, innermost first."""
    root = Path(settings.state, settings.env)
    folders = [] if "://" in settings.state else [root / _PREFIX, root / ".staging", root, *root.parents]
    made = [folder for folder in folders if not os.path.exists(folder)]  # noqa: PTH110, as Path's raises if denied
    try:
        yield
    finally:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
