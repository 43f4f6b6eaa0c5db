"""Compiles models in this process, as `dbt compile` would, and leaves the run's own nodes as they were."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from dbt.adapters.factory import get_adapter_by_type
from dbt.compilation import Compiler

from runner.dbt.in_process import speedups


def compile_models(manifest: Any, nodes: Sequence[Any], full_refresh: bool) -> dict[str, str]:
    """On another thread, which has its own connection: a model's Jinja must not change the session of a test."""
    with ThreadPoolExecutor(1) as worker:
        return worker.submit(copy_context().run, _compile, manifest, nodes, full_refresh).result()


def _compile(manifest: Any, nodes: Sequence[Any], full_refresh: bool) -> dict[str, str]:
    adapter = get_adapter_by_type(manifest.metadata.adapter_type)
    compiler, found = Compiler(adapter.config), {}
    context = {"is_incremental": lambda: False} if full_refresh else {}
    for node in map(copy.copy, nodes):
        node.extra_ctes, node.extra_ctes_injected = [], False
        # The user's Jinja can raise anything. The model's columns are then masked.
        with suppress(Exception), speedups.for_node(node), adapter.connection_named(node.unique_id):
            found[node.unique_id] = compiler.compile_node(node, manifest, context, write=False).compiled_code
    return found
