"""Writes snapshot versions for a command, and says what changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from runner.commands.answer import CommandResult
from runner.commands.known.names import Named
from runner.errors import Fault, StorageError, bad_input
from runner.model.findings import ExitCode, Finding, notice
from runner.model.moments import now
from runner.model.snapshot import Change, Draft, Snapshot
from runner.pipeline import provenance
from runner.state.storage.base import in_parallel
from runner.text.phrases import plural
from runner.text.shell import REASON_PLACEHOLDER
from runner.triage.versions import count_changes
from runner.workspace import Workspace

Edit = Callable[[Snapshot | None], Draft | None]


@dataclass(frozen=True)
class Intent:
    """The flags that every writing command takes."""

    reason: str | None = None
    by: str | None = None
    dry_run: bool = False


class Writer:
    """Writes the new versions of one `known` command, and gathers its answer."""

    def __init__(self, workspace: Workspace, operation: str, intent: Intent, default_reason: str = "") -> None:
        reason = (intent.reason or default_reason).strip()
        if not reason:
            raise bad_input("usage", "--reason must say why, in words that the next reader will understand.")
        unexplained = reason == REASON_PLACEHOLDER  # a command that we printed, pasted as it was
        reason = "No reason was given" if unexplained else reason
        self._workspace = workspace
        self.dry_run = intent.dry_run
        self.change = Change(operation, intent.by or provenance.actor(workspace.settings.project_dir), now(), reason)
        self.changes: list[dict[str, object]] = []
        self.answer = CommandResult(workspace.settings.env, fields={"dry_run": intent.dry_run, "changes": self.changes})
        if unexplained:
            message = "No reason is on record. Next time, put one in place of WHY, for whoever reads this later."
            self.answer.findings.append(notice("no_reason", message))

    def write(
        self,
        edits: Sequence[tuple[Named, Edit]],
        over_damage: bool = False,
        details: Mapping[str, list[str]] | None = None,
    ) -> bool:
        """A fault in one snapshot does not stop the others. Returns whether there was none.

        `details` are lines to print under the change of the snapshot of that name.
        """
        faults: list[Finding] = []
        for (named, _), done in zip(edits, in_parallel(lambda e: self._one(*e, over_damage), edits), strict=True):
            if isinstance(done, Fault):
                faults += done.findings
            elif done is not None:
                self._report(named, *done)
                self.answer.parts += [f"  {line}" for line in (details or {}).get(named.name, ())]
        self.answer.findings += faults
        return not faults

    def finish(self, if_unchanged: str) -> CommandResult:
        if not self.changes and not any(finding.is_problem for finding in self.answer.findings):
            self.answer.parts.append(if_unchanged)
        elif self.dry_run:
            self.answer.parts.append("Dry run: nothing was written.")
        return self.answer

    def _one(self, named: Named, edit: Edit, over_damage: bool) -> tuple[int, int, int, int] | Fault | None:
        counts: list[tuple[int, int, int]] = []
        stage = ExitCode.NOT_JUDGED

        def counted(latest: Snapshot | None) -> Draft | None:
            nonlocal stage
            draft = edit(latest)
            if draft is not None:
                counts.append(count_changes(latest, draft))
                stage = ExitCode.NOT_WRITTEN
            return draft

        try:
            version = self._workspace.snapshots.append(
                named.series, self.change, counted, dry_run=self.dry_run, over_damage=over_damage
            )
        except StorageError as error:
            code = "unreadable_snapshot" if stage is ExitCode.NOT_JUDGED else "state_write_failed"
            return Fault(Finding(code, f"The known rows of {named.name} are unchanged. {error}", exit_code=stage))
        except Fault as fault:
            return fault
        return None if version is None else (version, *counts[-1])

    def _report(self, named: Named, version: int, added: int, removed: int, size: int) -> None:
        self.changes.append({"test": named.name, "version": version, "added": added, "removed": removed, "keys": size})
        moves = [f"{plural(count, 'key')} {verb}" for count, verb in ((added, "added"), (removed, "removed")) if count]
        holds = "would hold" if self.dry_run else "holds"
        self.answer.parts.append(
            f"{named.name}: {', '.join(moves) or 'same keys'}; version {version} {holds} {plural(size, 'key')}."
        )
        env = self._workspace.settings.env
        if (pin := named.pin(env)) not in (None, version):
            message = (
                f"{named.name} is pinned to version {pin} in {env}. "
                f"Runs use version {version} only once meta.known_failures.pin is moved to it."
            )
            self.answer.findings.append(notice("pinned", message, named.test.file if named.test else None))
