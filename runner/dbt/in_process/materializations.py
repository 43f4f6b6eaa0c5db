"""dbt's own test materialization, for a project that may have replaced it."""

from __future__ import annotations

from typing import Any

from dbt.adapters.factory import get_adapter_package_names, get_adapter_type_names


class Materializations:
    """A package's materialization may record what it is given, so it gets the test as dbt would give it, once."""

    def __init__(self, manifest: Any, config: Any) -> None:
        adapter = config.credentials.type
        names = (
            f"macro.{package}.materialization_test_{kind}"
            for kind in (*get_adapter_type_names(adapter), "default")
            for package in get_adapter_package_names(adapter)
        )
        own = next(manifest.macros[name] for name in names if name in manifest.macros)
        self.is_custom = manifest.find_materialization_macro_by_name(config.project_name, "test", adapter) is not own
        # The manifest to run a test with, so that dbt finds its own materialization.
        self.built_in = _WithMaterialization(manifest, own) if self.is_custom else manifest


class _WithMaterialization:
    def __init__(self, manifest: Any, macro: Any) -> None:
        self._manifest, self._macro = manifest, macro

    def find_materialization_macro_by_name(self, *_: object, **__: object) -> Any:
        return self._macro

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manifest, name)
