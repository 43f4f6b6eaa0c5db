"""Copies dbt's artifacts from the run's own folder to the project's, with our verdicts in `run_results.json`."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runner.dbt.artifacts.folder import SCRUBBED, log_folder, target_folder
from runner.dbt.artifacts.run_results import KEPT_FLAGS, RESULTS, SWITCHES, VALUES, RunResults
from runner.dbt.executable.user_project import UserProject
from runner.dbt.execution import Execution
from runner.dbt.flags import is_full_refresh, is_on, overridden, passed_value, run_flags
from runner.dbt.results import DbtResult, to_dbt_result
from runner.model.enums import DbtStatus
from runner.model.findings import ExitCode, Finding
from runner.model.outcome import Outcome
from runner.model.request import RunRequest
from runner.privacy.secrets import secret_values
from runner.text.phrases import plural

_FILES = ("manifest.json", "semantic_manifest.json", "sources.json")
_FOLDERS = ("compiled", "run")
_SCHEMA = "https://schemas.getdbt.com/dbt/run-results/v6.json"
_METADATA = ("dbt_schema_version", "dbt_version", "generated_at", "invocation_id", "env")
# A result as the artifact's schema wants it, for a node that dbt gave none for.
_BLANK: Mapping[str, Any] = {
    **dict.fromkeys(("message", "failures", "compiled", "compiled_code", "relation_name")),
    "timing": [],
    "thread_id": "",
    "execution_time": 0,
    "adapter_response": {},
}


def write_artifacts(execution: Execution, user: UserProject, stages: list[RunResults]) -> Finding | None:
    """As one start of dbt would have left them. Returns the problem, if they could not be written."""
    settings, output = user.settings, user.output
    target = target_folder(settings)

    def write(name: str, text: str) -> None:
        for place in (os.path.relpath(output, settings.project_dir), output):  # v2's paths are relative, 1.x's not
            text = text.replace(_in_json(place), _in_json(target))
        (target / name).write_text(text, encoding="utf-8")

    try:
        for name in (name for name in _FILES if (output / name).exists()):
            text = (output / name).read_text(encoding="utf-8")
            write(name, _with_compiled_sql(text, execution) if name == "manifest.json" else text)
        for name in (name for name in _FOLDERS if (output / name).exists()):
            shutil.copytree(output / name, target / name, dirs_exist_ok=True)
        if execution.judged or execution.built:
            write(RESULTS, json.dumps(_run_results(execution, user, [each.document for each in stages]), default=str))
        if (output / "dbt.log").exists():
            with (output / "dbt.log").open("rb") as new, (log_folder(settings) / "dbt.log").open("ab") as log:
                shutil.copyfileobj(new, log)
    except OSError as error:
        message = f"dbt's artifacts were not written to {target}: {error.strerror or error}. Check the folder."
        return Finding("output_not_written", message, exit_code=ExitCode.NOT_WRITTEN)
    return None


def _with_compiled_sql(manifest: str, execution: Execution) -> str:
    """dbt's last command has not compiled the tests that were settled before it."""
    document = json.loads(manifest)
    for key in execution.judged.copy().keys() & document["nodes"].keys():
        if not document["nodes"][key].get("compiled_code"):
            document["nodes"][key] |= _compiled(execution.nodes[key])
    return json.dumps(document)


def _compiled(node: Any) -> dict[str, Any]:
    return {"compiled": True, "compiled_code": node.compiled_code} if node.compiled_code else {}


def _run_results(execution: Execution, user: UserProject, documents: list[Mapping[str, Any]]) -> dict[str, Any]:
    metadata = {**user.manifest.metadata, "dbt_schema_version": _SCHEMA}
    return {
        "metadata": documents[-1]["metadata"] if documents else {key: metadata.get(key) for key in _METADATA},
        "results": list(_results(execution, documents)),
        "elapsed_time": sum(document.get("elapsed_time") or 0 for document in documents),
        "args": {**(documents[0].get("args", {}) if documents else {}), **_arguments(execution)},
    }


def _results(execution: Execution, documents: list[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each node's result from the last stage that had it."""
    own = {each["unique_id"]: each for document in documents for each in document["results"]}
    changes: dict[str, dict[str, Any]] = {key: {} for key in own if key.startswith(("operation.", "check."))}
    for unique_id in (key for key in execution.left.copy() if not key.startswith("source.")):  # after a signal
        changes[unique_id] = {"status": "skipped"}
    for unique_id, node in execution.built.items():
        changes[unique_id] = {"status": node.status, **({"message": node.message} if node.message else {})}
    for unique_id, (outcome, decision) in execution.judged.copy().items():
        if not unique_id.startswith("source."):
            if unique_id not in own:
                own[unique_id] = _as_dbt_would_say(outcome, execution.nodes[unique_id])
            said = own[unique_id]
            message = said.get("message") if said.get("status") == outcome.status else outcome.message or None
            changes[unique_id] = vars(to_dbt_result(decision, DbtResult(outcome.status, outcome.failures, message)))
    for unique_id, changed in changes.items():
        yield {**_BLANK, **own.get(unique_id, {}), "unique_id": unique_id, **changed}


def _as_dbt_would_say(outcome: Outcome, node: Any) -> dict[str, Any]:
    """The result of a test that dbt did not run."""
    config, message = node.config, outcome.message or None
    if outcome.status in (DbtStatus.FAIL, DbtStatus.WARN):
        condition = config.error_if if outcome.status is DbtStatus.FAIL else config.warn_if
        message = f"Got {plural(outcome.failures, 'result')}, configured to {outcome.status} if {condition}"
    return {"status": outcome.status, "message": message, "execution_time": outcome.elapsed, **_compiled(node)}


def _arguments(execution: Execution) -> dict[str, Any]:
    """What `retry` goes by. v2 records little of it, and 1.x that of one stage. A variable may have set a flag."""
    request, variables = execution.request, execution.settings.dbt_vars
    flags = [flag for flag in SWITCHES if is_on(request, flag, {})]
    flags += [f"{flag}={value}" for flag in VALUES if (value := passed_value(request, flag))]
    own = {"warn_error": request.warn_error, "threads": request.threads}
    return {
        **{name: value for name, value in own.items() if value},
        **execution.kept_for_retry(),
        "full_refresh": is_full_refresh(request),
        "which": "build" if request.build else "test",
        "target": execution.settings.target,
        "vars": {name: SCRUBBED if any(secret_values({name: value})) else value for name, value in variables.items()},
        KEPT_FLAGS: overridden(flags, run_flags(RunRequest(dbt_args=request.dbt_args), narrowing=False)),
    }


def _in_json(path: Path | str) -> str:
    return json.dumps(str(path))[1:-1]
