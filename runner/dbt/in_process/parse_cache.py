"""Keeps dbt's saved parse between runs, outside the user's project."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from runner.config.settings import Settings
from runner.dbt.cache import cache_file, write_atomically
from runner.dbt.in_process import speedups
from runner.model.stored_names import short_hash
from runner.privacy.secrets import looks_secret, secret_values

_TARGETS = {
    "dbt.parser.manifest:ManifestLoader.safe_update_project_parser_files_partially": "self project_parser_files",
    "dbt.parser.partial:PartialParsing": "saved_manifest new_files",
    "dbt.parser.partial:PartialParsing.skip_parsing": "self",
}


class ParseCache:
    """A speed-up like the others: where it is not applicable, every run parses afresh."""

    def __init__(self, settings: Settings, temp_dir: Path, full_refresh: bool) -> None:
        self._settings = settings
        self._working = temp_dir / "partial_parse.msgpack"
        self._kept = cache_file(settings, full_refresh, ".msgpack")
        self._digest = b""  # of the files that dbt is parsing. It is the first line of the kept file.

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """dbt uses the saved parse only if nothing changed: a partial one can lose a singular test's YAML config."""
        if not speedups.is_applicable(_TARGETS):
            yield
            return
        from dbt.parser.manifest import ManifestLoader
        from dbt.parser.partial import PartialParsing

        update = ManifestLoader.safe_update_project_parser_files_partially

        def all_or_nothing(loader: Any, files: Any) -> Any:
            saved, self._digest = loader.saved_manifest, _digest_of(loader.manifest)
            is_same = saved is not None and self._digest == kept_digest
            if not (is_same and PartialParsing(saved, loader.manifest.files).skip_parsing()):
                loader.saved_manifest = None
            return update(loader, files)

        kept_digest = b""
        with suppress(OSError):
            kept_digest, _, parse = self._kept.read_bytes().partition(b"\n")
            self._working.write_bytes(parse)
            os.utime(self._working, (0, 0))
        with patch.object(ManifestLoader, "safe_update_project_parser_files_partially", all_or_nothing):
            yield

    def keep(self, manifest: Any) -> None:
        """Saves the parse that dbt has just made, if it will still be true next time."""
        with suppress(OSError):
            if not speedups.is_applicable(_TARGETS) or self._working.stat().st_mtime == 0:  # dbt used it as it was
                return
            if not self._may_keep(manifest):
                self._kept.unlink(missing_ok=True)
                return
            write_atomically(self._kept, self._digest + b"\n" + self._working.read_bytes())

    def _may_keep(self, manifest: Any) -> bool:
        if any(secret_values(self._settings.dbt_vars)) or any(map(looks_secret, manifest.env_vars)):
            return False
        # A parse that read the clock goes out of date by itself, and one whose warnings are errors must repeat them.
        if "warn_error" in _text(self._settings.project_dir / "dbt_project.yml"):
            return False
        places = _code_files(manifest)
        paths = {Path(place.full_path) for place in places} | {Path(p.project_root, "dbt_project.yml") for p in places}
        return not any(_reads_clock(_text(path)) for path in (*paths, self._settings.project_dir / "dbt_project.yml"))


def _code_files(manifest: Any) -> list[Any]:
    places = (file.path for file in manifest.files.values() if not file.path.relative_path.endswith(".csv"))
    return [place for place in places if Path(place.project_root).parent.name != "include"]  # dbt's own macros


def _digest_of(manifest: Any) -> bytes:
    """dbt 1.12's own checksums ignore white space, which matters in a string, after `--` and in YAML."""
    paths = sorted(place.full_path for place in _code_files(manifest))
    return short_hash(repr([_text(Path(path)) for path in paths if Path(path).is_file()]), 32).encode()


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _reads_clock(template: str) -> bool:
    """`modules.datetime` can also build a fixed date, so it counts only together with a call such as `now()`."""
    if "run_started_at" in template:
        return True
    return bool(re.search(r"modules\W+datetime", template) and re.search(r"\b(now|utcnow|today)\s*\(", template))
