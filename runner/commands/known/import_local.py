"""`known import`: brings the known rows in `.data-tests` into the place that the config's `state` now names."""

from __future__ import annotations

from pathlib import Path

from runner.commands.answer import CommandResult
from runner.errors import StorageError, bad_input
from runner.model.findings import state_write_failed
from runner.model.request import Location
from runner.pipeline.stranded import default_folder
from runner.privacy.hashing import Hasher
from runner.state.hash_secret import PREFIX, HashSecrets
from runner.state.snapshots.store import Series, SnapshotStore, name_of
from runner.state.storage.base import Storage
from runner.state.storage.folder import Folder
from runner.state.storage.locations import open_storage
from runner.text.phrases import listed
from runner.workspace import open_workspace


def import_known_rows(location: Location, dry_run: bool) -> CommandResult:
    """Copies the files as they are, so reasons, ends and pinned version numbers stay. It overwrites nothing."""
    workspace = open_workspace(location)
    settings, folder = workspace.settings, default_folder(workspace.settings)
    if Path(settings.state, settings.env).resolve() == folder.resolve():
        raise bad_input("usage", f"The state of {settings.env} is {folder} itself. Set `state` in the config first.")
    source, target = Folder(folder), open_storage(settings.state, settings.env)
    local, in_state = SnapshotStore(source), workspace.snapshots.catalog()
    imported: list[str] = []
    left: list[str] = []
    answer = CommandResult(settings.env, fields={"dry_run": dry_run, "imported": imported, "left": left})
    if not dry_run:
        _copy_secrets(source, target)
    for partition, series in local.catalog().items():
        try:
            name = name_of(series, local.read(series, series.latest or 0).header)
            copied = partition not in in_state and (dry_run or _copy_versions(series, source, target))
            (imported if copied else left).append(name)
        except StorageError as error:
            message = f"The known rows of {partition} were not imported in full. {error}"
            answer.findings.append(state_write_failed(message))
    if imported:
        verb = "Would import" if dry_run else "Imported"
        answer.parts.append(f"{verb} the known rows of {listed(imported, 5)} into {target.address('')}")
    if left:
        answer.parts.append(f"Left alone, as the state has known rows of its own for them: {listed(left, 5)}")
    if not (imported or left or answer.findings):
        answer.parts.append(f"Nothing to import: {folder} has no known rows.")
    return answer


def _copy_secrets(source: Storage, target: Storage) -> None:
    """Known rows with personal values match only under the secret that hashed them."""
    for entry in source.entries(PREFIX):
        if data := source.open(entry.key):
            with data:
                HashSecrets(source).copy_to(HashSecrets(target), Hasher(data.read().strip()).id)


def _copy_versions(series: Series, source: Storage, target: Storage) -> bool:
    """Newest first, so that a copy that is cut short never puts an older version in force."""
    for version in sorted(series.versions, reverse=True):
        key = series.versions[version].key
        if data := source.open(key):
            with data:
                if not target.create(key, data):
                    return False
    return True
