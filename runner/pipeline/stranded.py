"""Finds known rows that were accepted into `.data-tests` before the config's `state` named another place.

    .data-tests/prod/   has known rows of not_null_orders_amount and unique_orders_id
    s3://acme/qc/prod/  has known rows of unique_orders_id
    stranded:           not_null_orders_amount

Runs read only the `state`, so they would alert on every stranded row.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from runner.config.settings import Settings
from runner.errors import StorageError
from runner.model.findings import Finding, notice
from runner.state.snapshots.store import SnapshotStore
from runner.state.storage.folder import Folder
from runner.text.phrases import plural


def default_folder(settings: Settings) -> Path:
    """Where the environment's state is when the config names none."""
    return settings.project_dir / ".data-tests" / settings.env


def stranded_notice(settings: Settings, in_state: Collection[str]) -> Finding | None:
    """`in_state` has the `test_name` partitions of the state in use."""
    if settings.state_is_default:
        return None
    local, stranded = SnapshotStore(Folder(default_folder(settings))), 0
    with suppress(StorageError):  # the folder is no longer in use, so its faults must not fail a run
        for name, series in local.catalog().items():
            with suppress(StorageError):
                stranded += name not in in_state and local.read(series, series.latest or 0).size > 0
    if not stranded:
        return None
    return notice(
        "stranded_backlog",
        f"The known rows of {plural(stranded, 'test')} are in {default_folder(settings)}, but `state` is now "
        f"{settings.state}, so runs take them for new. To move them there: {settings.command('known', 'import')}",
    )
