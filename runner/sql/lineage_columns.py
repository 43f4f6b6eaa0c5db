"""What is known of a query's columns when the tables' own columns are not."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

# Names that warehouses make up for an item with no alias, besides its function's and its own text.
_MADE_UP = re.compile(r".*\W.*|_?(col|c|f)\d+_?|case|row|array|[blr]trim|timezone|date_part|text|varchar", re.DOTALL)
_COUNT = re.compile(r"count(_star)?\([^()]*\)")
# DuckDB numbers the second column of one name.
_COPY_NUMBER = re.compile(r"[_:]\d+$")


@dataclass(frozen=True)
class Origin:
    """The column of a project's table that a value comes from unchanged."""

    relation: str
    column: str


@dataclass(frozen=True)
class Field:
    """One column. It has no name if the warehouse makes one up, perhaps from `words`."""

    name: str | None
    personal: bool = False
    origin: Origin | None = None
    words: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Rest:
    """Any number of columns, as from `*`."""

    relation: str | None = None
    marked: frozenset[str] = frozenset()
    # The table's columns that the project describes. It may have more.
    listed: frozenset[str] = frozenset()
    # Any of them may hold personal data, whatever its name.
    untraced: bool = False


@dataclass(frozen=True)
class Columns:
    """The columns of a query, in order. Names are in lower case."""

    items: tuple[Field | Rest, ...]

    @property
    def fields(self) -> list[Field]:
        return [item for item in self.items if isinstance(item, Field)]

    @property
    def rests(self) -> list[Rest]:
        return [item for item in self.items if isinstance(item, Rest)]

    @property
    def holds_personal(self) -> bool:
        return any(each.personal for each in self.fields) or any(rest.marked or rest.untraced for rest in self.rests)

    def may_have(self, name: str) -> bool:
        """Whether the query can return a column of this name."""
        return bool(self.rests) or any(each.name in (None, *_spellings(name)) for each in self.fields)

    def is_personal(self, name: str) -> bool:
        """Whether a column of this name may hold personal data."""
        names, rests = _spellings(name), self.rests
        if any(each.personal and each.name in names for each in self.fields) or any(r.marked & names for r in rests):
            return True
        own_name = "count" if _COUNT.fullmatch(name) else name
        if any(each.name == own_name for each in self.fields) or any(name in rest.listed for rest in rests):
            return False
        nameless = [each for each in self.fields if each.personal and each.name is None]
        made_up = any(not rests or names & each.words or _MADE_UP.fullmatch(name) for each in nameless)
        return made_up or any(rest.untraced for rest in rests)

    def origin(self, name: str) -> Origin | None:
        """None where the column is computed, or could be from either of two tables."""
        if named := [each for each in self.fields if each.name == name]:
            return named[0].origin
        rests = [rest for rest in self.rests if name in rest.listed][:1] or [r for r in self.rests if r != Rest()]
        return Origin(rests[0].relation, name) if len(rests) == 1 and rests[0].relation else None

    def blurred(self) -> Columns:
        """The same values, under names and in an order that are not known."""
        return Columns((Rest(untraced=self.holds_personal),))

    def without(self, names: Collection[str]) -> Columns:
        """As `* except (…)` leaves them."""
        kept = [item for item in self.items if isinstance(item, Rest) or item.name not in names]
        return Columns(tuple(replace(i, marked=i.marked.difference(names)) if isinstance(i, Rest) else i for i in kept))

    def renamed(self, names: Sequence[str]) -> Columns:
        """As `t(a, b)` leaves them."""
        sure = _leading_fields(self.items)[: len(names)]
        rest = Columns(self.items[len(sure) :])
        fields = [replace(each, name=name.lower()) for each, name in zip(sure, names, strict=False)]
        unsure = [Field(name.lower(), rest.holds_personal) for name in names[len(sure) :]]
        return Columns((*fields, *unsure, *rest.items))


def by_position(left: Columns, right: Columns) -> Columns:
    """A union, which has the left side's names and both sides' values."""
    merged: list[Field | Rest] = []
    for ours, theirs in zip(left.items, right.items, strict=False):
        if isinstance(ours, Field) and isinstance(theirs, Field):
            origin = ours.origin if ours.origin == theirs.origin else None
            merged.append(replace(ours, personal=ours.personal or theirs.personal, origin=origin))
        elif isinstance(ours, Rest) and ours.relation and ours == theirs:
            merged.append(ours)
        else:
            break
    # From here on, any value of the right side may land in any column of the left.
    mixed = Columns(right.items[len(merged) :]).holds_personal
    for item in left.items[len(merged) :]:
        if isinstance(item, Field):
            merged.append(replace(item, personal=item.personal or mixed, origin=None))
        else:
            merged.append(Rest(marked=item.marked, untraced=item.untraced or mixed))
    return Columns(tuple(merged))


def by_name(left: Columns, right: Columns) -> Columns:
    """A `union by name`."""

    def merged(item: Field | Rest, other: Columns) -> Field | Rest:
        if isinstance(item, Rest):
            return Rest(marked=item.marked, untraced=item.untraced)
        return replace(item, personal=item.personal or other.is_personal(item.name or ""), origin=None)

    return Columns((Rest(), *(merged(i, right) for i in left.items), *(merged(i, left) for i in right.items)))


def _leading_fields(items: Sequence[Field | Rest]) -> list[Field]:
    end = next((at for at, item in enumerate(items) if isinstance(item, Rest)), len(items))
    return [item for item in items[:end] if isinstance(item, Field)]


def _spellings(name: str) -> set[str]:
    return {name, _COPY_NUMBER.sub("", name), *(["count"] if _COUNT.fullmatch(name) else [])}
