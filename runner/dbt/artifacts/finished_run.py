"""The artifacts of a run that someone else made, and the checks that they are this environment's."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path

from runner.config.settings import Settings
from runner.dbt.artifacts.folder import SCRUBBED
from runner.dbt.artifacts.manifest import Manifest, read_manifest
from runner.dbt.artifacts.run_results import RESULTS, RunResults, read_run_results
from runner.dbt.profile import default_target, read_project_file
from runner.dbt.tables import parents_of
from runner.errors import Fault, bad_input

_STEP = "Give --from-artifacts the target folder of a finished `dbt test` or `dbt build`."


@dataclass(frozen=True)
class FinishedRun:
    results: RunResults
    manifest: Manifest

    def check_places(self, own: Manifest, settings: Settings) -> None:
        """Raises Fault unless the tested tables are where `own`, this environment's parse, has them.

        A target's name proves little: v2 records none, and a CI job can give the same target another schema.
        """
        for table in sorted({each for key in self.results.by_id for each in parents_of(self.manifest.node(key))}):
            theirs, ours = (_place(manifest, table) for manifest in (self.manifest, own))
            if theirs and ours and theirs.lower() != ours.lower():
                said = f"has {table} in {theirs}, and the target '{settings.target}' has it in {ours}"
                raise _refusal(self.results, f"{said}. Pass the --env and --vars that dbt ran with.")


def finished_results(folder: Path) -> RunResults:
    """Raises Fault unless they are those of `dbt test` or `dbt build`."""
    results = read_run_results(folder / RESULTS, with_times=True)
    if results is None:
        cause = "is not dbt's, or was cut short" if (folder / RESULTS).is_file() else "is not there"
        raise bad_input("unreadable_artifacts", f"{folder / RESULTS} {cause}. {_STEP}")
    if (command := results.arguments.get("which")) not in ("test", "build", "retry"):
        raise _refusal(results, f"is `dbt {command}`, which runs no tests. {_STEP}")
    return results


def with_its_vars(results: RunResults, given: dict[str, object]) -> dict[str, object]:
    """The vars that dbt ran with. `given` supplies those that it did not record, and may not contradict the others."""
    recorded = dict(results.arguments.get("vars") or {})
    for name, value in recorded.items():
        if SCRUBBED in str(value) and name not in given:
            raise bad_input("usage", f"dbt did not record the secret var '{name}'. Pass it with --vars.")
        if SCRUBBED not in str(value) and json.loads(json.dumps(given.get(name, value), default=str)) != value:
            raise _refusal(results, f"had another value for the var '{name}'. Leave it out of --vars.")
    return {**recorded, **given}


def finished_run(folder: Path, settings: Settings) -> FinishedRun:
    """Raises Fault for artifacts of another project or target."""
    results = finished_results(folder)
    try:
        manifest = read_manifest(folder)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise bad_input("unreadable_artifacts", f"{folder / 'manifest.json'} can't be read: {cause}. {_STEP}") from None
    if manifest.metadata.get("invocation_id") != results.document["metadata"].get("invocation_id"):
        raise _refusal(results, "has the manifest.json of another dbt command. Copy both files before the next one.")
    project = read_project_file(settings.project_dir)
    if manifest.project_name != project.get("name"):
        said = f"is of the project '{manifest.project_name}', and this is '{project.get('name')}'"
        raise _refusal(results, f"{said}. Pass its --project-dir.")
    target = results.arguments.get("target")
    if target is None and not results.is_v2:
        target = default_target(settings.project_dir, settings.profiles_dir, settings.dbt_vars)
    if target not in (None, settings.target):
        said = f"used the dbt target '{target}', and the environment '{settings.env}' has '{settings.target}'"
        raise _refusal(results, f"{said}. Pass its --env, or set `target` in the config.")
    packages = settings.project_dir / str(project.get("packages-install-path") or "dbt_packages")
    for node in (*manifest.nodes.values(), *(node for nodes in manifest.disabled.values() for node in nodes)):
        # Exceptions are read from this checkout, and not from wherever dbt ran.
        node.root_path = settings.project_dir if node.package_name == project["name"] else packages / node.package_name
    timed = {key: replace(each, tested_at=results.tested_at(key)) for key, each in results.by_id.items()}
    return FinishedRun(replace(results, by_id=timed), manifest)


def _place(manifest: Manifest, unique_id: str) -> str | None:
    node = manifest.node(unique_id)
    return node and ".".join(filter(None, (node.database, node.schema)))


def _refusal(results: RunResults, said: str) -> Fault:
    return bad_input("wrong_artifacts", f"The run in {results.path.parent} {said}")
