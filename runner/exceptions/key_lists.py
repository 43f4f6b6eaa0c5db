"""The seeds that `entity_keys_from` names."""

from __future__ import annotations

from runner.errors import UnreadableFile
from runner.model.project import Project, Seed
from runner.text.phrases import did_you_mean, listed
from runner.text.sheets import read_sheet


class KeyLists:
    """The seeds' columns that `entity_keys_from` names. Each is read once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._read: dict[tuple[str, str], tuple[str, ...] | str] = {}

    def keys(self, reference: str, package: str) -> tuple[str, ...]:
        """The keys in `seed_name.column`. Raises ValueError, saying why, if they can't be had."""
        if (reference, package) not in self._read:
            try:
                self._read[reference, package] = self._load(reference, package)
            except ValueError as error:
                self._read[reference, package] = str(error)
        found = self._read[reference, package]
        if isinstance(found, str):
            raise ValueError(found)
        return found

    def _load(self, reference: str, package: str) -> tuple[str, ...]:
        seed_name, _, column = reference.rpartition(".")
        column = column.strip().lower()
        if not seed_name or not column:
            raise ValueError("must be seed_name.column.")
        seed = self._seed(seed_name.strip(), package)
        try:
            sheet = read_sheet(seed.path, [column])
        except UnreadableFile as error:
            place = seed.path.name + (f", line {error.line}" if error.line else "")
            raise ValueError(f"can't be read from {place}. {error}") from None
        if sheet.header.count(column) != 1:
            raise ValueError(f"needs one column '{column}' in {seed.path.name}, which has {listed(sheet.header)}.")
        position = sheet.header.index(column)
        for record in sheet.records:
            if sheet.overflows(record):
                raise ValueError(
                    f"can't be read: line {record.line} of {seed.path.name} has more cells than its header. "
                    "Put quotes around a value that holds the delimiter."
                )
        cells = (record.cells[position] for record in sheet.records if position < len(record.cells))
        return tuple(dict.fromkeys(cell for cell in cells if cell))

    def _seed(self, name: str, package: str) -> Seed:
        seeds = self._project.seeds
        named = [seed for seed in seeds if name in (seed.name, f"{seed.package}.{seed.name}")]
        found = [seed for seed in named if seed.package == package] or named
        found = [seed for seed in found if seed.enabled] or found
        if not found:
            hint = did_you_mean(name, (seed.name for seed in seeds)) or " Write seed_name.column."
            raise ValueError(f"names no seed.{hint}")
        if len(found) > 1:
            raise ValueError("names more than one seed. Write package.seed_name.column.")
        return found[0]
