"""The engines' cache files, which are outside the user's project and only make the next run quicker."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from runner.config.settings import Settings
from runner.model.stored_names import short_hash


def cache_file(settings: Settings, variant: object, suffix: str) -> Path:
    """One for each project, target and `variant`."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return home / "run-data-tests" / f"{short_hash(f'{settings.project_dir} {settings.target} {variant}')}{suffix}"


def write_atomically(path: Path, content: bytes) -> None:
    """Another run reads the old file or the new one, and never half of one. Raises OSError."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    staged = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        staged.write_bytes(content)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
