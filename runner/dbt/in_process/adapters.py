"""The adapter that dbt keeps in a global, and its connections."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from dbt.adapters.contracts.connection import Connection as AdapterConnection
from dbt.adapters.factory import FACTORY


def runtime_config() -> Any:
    """The project and profile of the invocation that just ended."""
    return next(iter(FACTORY.adapters.values())).config


def open_driver(adapter: Any) -> Any:
    """A connection that dbt does not track, so that it neither cancels nor closes it."""
    connection = AdapterConnection(
        type=adapter.type(), name="run_data_tests", credentials=adapter.config.credentials, handle=None
    )
    return adapter.connections.open(connection).handle


def anchor_duckdb_path(config: Any) -> None:
    """DuckDB reads a relative path from the working directory, and makes an empty database if none is there."""
    credentials = config.credentials
    if credentials.type == "duckdb" and not Path(credentials.path).exists():
        in_project = Path(config.project_root) / credentials.path
        if in_project.is_file():
            credentials.path = str(in_project)
            credentials.settings = {"file_search_path": config.project_root, **(credentials.settings or {})}


def release() -> None:
    """Closes every connection."""
    for adapter in list(FACTORY.adapters.values()):
        adapter.cleanup_connections()
        # DuckDB's file stays locked until this is called.
        getattr(adapter.connections, "close_all_connections", lambda: None)()
