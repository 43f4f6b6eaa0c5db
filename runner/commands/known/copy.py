"""`known copy`: makes one environment's snapshots equal to another's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from runner.commands.answer import CommandResult
from runner.commands.known.names import Named, every_series, find_series
from runner.commands.known.writer import Intent, Writer
from runner.errors import Fault, bad_input
from runner.model.findings import notice
from runner.model.moments import now
from runner.model.request import Location
from runner.model.snapshot import Draft, Snapshot
from runner.pipeline.renames import carry_over
from runner.state.history.tables import new_run_id
from runner.state.snapshots.store import Series
from runner.triage.coverage import is_another_tenant
from runner.triage.versions import emptied, same_content, version_in_force
from runner.workspace import open_workspace


def copy(
    location: Location, source_env: str, target_env: str, names: Sequence[str], yes: bool, intent: Intent
) -> CommandResult:
    """Makes the target environment's snapshots equal to the source's: all, or those of `names`."""
    source = open_workspace(replace(location, env=source_env), dry_run=True)
    target = open_workspace(replace(location, env=target_env), intent.dry_run)
    if source_env == target_env:
        raise bad_input("usage", "--from and --to name the same environment.")
    if target.settings.deliver and not yes and not intent.dry_run:
        message = f"'{target_env}' sends alerts, and this would change which rows it is silent about. Add --yes."
        raise bad_input("usage", message)
    writer = Writer(target, "copy", intent, f"Copied from {source_env}")
    theirs = source.snapshots.catalog()
    if not theirs and not source.settings.is_configured:  # a typo here would empty every snapshot of the target
        raise bad_input("unknown_environment", f"'{source_env}' is not in the config and has no state. Check --from.")
    if not theirs:
        message = f"{source_env} has no known rows in {source.settings.state}. If it should, check its `state`."
        writer.answer.findings.append(notice("nothing_to_copy", message))
    project = target.parse()  # a CI job may lack the source's credentials
    # Both take today's names first, the source only in memory. A later carry-over would undo the copy.
    for each in (source, target):
        if problems := [found for found in carry_over(each, project, new_run_id(now())) if found.is_problem]:
            raise Fault(*problems)
    theirs, ours = source.snapshots.catalog(), target.snapshots.catalog()
    both = {**ours, **theirs}
    chosen = [find_series(project, both, name) for name in names] or every_series(project, both)

    def edit(named: Named, latest: Snapshot | None) -> Draft | None:
        series = theirs.get(named.series.test)
        if series is None:
            return emptied(latest)
        in_force = source.snapshots.read(series, version_in_force(named.test, source_env, series.latest))
        if any(is_another_tenant(one, other) for one in in_force.coverages for other in in_force.coverages):
            message = f"{named.name} has the known rows of several tenants, which a copy would mix."
            raise bad_input("usage", f"{message} Run with --baseline {source_env}, or give each a state of its own.")
        if secret_id := in_force.header.identity.secret_id:
            source.secrets.copy_to(target.secrets, secret_id)
        # The target has schemas of its own. With the source's places kept, it would look like another tenant.
        draft = Draft(in_force.header, in_force.rows.with_columns(places=pl.lit(None, pl.String)))
        return None if latest and same_content(latest, draft) else draft

    def in_target(named: Named) -> Named:
        return replace(named, series=ours.get(named.series.test) or Series(named.series.table, named.series.test))

    writer.write([(in_target(named), partial(edit, named)) for named in chosen], over_damage=True)
    return writer.finish(f"Nothing to copy: {target_env} already has the known rows of {source_env}.")
