"""One environment's settings and stores, as every command opens them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime

from runner.config.load import load_settings
from runner.config.settings import Settings
from runner.dbt.engines import open_engine
from runner.dbt.profile import check_target, default_target
from runner.errors import Fault, bad_input
from runner.model.moments import now
from runner.model.project import Project
from runner.model.request import Location
from runner.state.alert_memory import MemoryStore
from runner.state.checkpoints import CheckpointStore
from runner.state.hash_secret import HashSecrets
from runner.state.history.store import History
from runner.state.snapshots.store import SnapshotStore
from runner.state.storage.locations import open_storage
from runner.state.storage.overlay import Overlay
from runner.state.tracking import TrackingStore
from runner.text.dates import parse_day


@dataclass(frozen=True)
class Workspace:
    """One environment's settings and stores."""

    settings: Settings
    snapshots: SnapshotStore
    history: History
    memories: MemoryStore
    tracking: TrackingStore
    secrets: HashSecrets
    checkpoints: CheckpointStore

    @classmethod
    def of(cls, settings: Settings, dry_run: bool = False) -> Workspace:
        storage = open_storage(settings.state, settings.env, settings.state_is_default)
        storage = Overlay(storage) if dry_run else storage
        stores = (SnapshotStore(storage), History(storage), MemoryStore(storage), TrackingStore(storage))
        return cls(settings, *stores, HashSecrets(storage), CheckpointStore(storage))

    def parse(self) -> Project:
        check_target(self.settings)
        with open_engine(self.settings) as engine:
            return engine.parse()


def open_workspace(location: Location, dry_run: bool = False) -> Workspace:
    """Raises a Fault if the config has a problem."""
    settings = load_settings(location, default_target)
    if problems := [finding for finding in settings.findings if finding.is_problem]:
        raise Fault(*problems)
    return Workspace.of(settings, dry_run)


def day_in_force(as_of: date | str | None, settings: Settings) -> date:
    """The day that `expires_on` is compared with."""
    if isinstance(as_of, str):
        try:
            return parse_day(as_of)
        except ValueError as error:
            raise bad_input("usage", f"--as-of '{as_of}' {error}. Write it as YYYY-MM-DD.") from None
    if isinstance(as_of, datetime):
        return (as_of.astimezone(settings.timezone) if as_of.tzinfo else as_of).date()
    return as_of or now().astimezone(settings.timezone).date()
