"""dbt's result for a seed, snapshot or model, as a value of ours."""

from __future__ import annotations

from typing import Any

from runner.model.project import DataTest, Kind, Project
from runner.model.result import BuiltNode
from runner.privacy.database_errors import masked_error

BUILT_KINDS = ("seed", "snapshot", "model", "function")
# A microbatch model with some failed batches is a partial success.
FAILED_STATUSES = ("error", "partial success")


def built_node(node: Any, status: str, message: str | None, elapsed: float, project: Project) -> BuiltNode:
    """An error may quote a value, so it is masked as that of a test on the same table would be."""
    version = getattr(node, "version", None)
    name = node.name if version is None else f"{node.name}.v{version}"
    if message and status in FAILED_STATUSES and (table := project.tables.get(node.unique_id)):
        on_it = DataTest(node.unique_id, table.package, name, Kind.SINGULAR, pii_columns=table.pii_columns)
        message = masked_error(on_it, message)
    return BuiltNode(name, node.unique_id, str(node.resource_type), status, message, elapsed)
