"""Follows columns through a query's select lists, by name. It errs towards following too far."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field

_TOKEN = re.compile(r"""'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/|::\w+|"([^"]*)"|`([^`]*)`|(\w+|[(),.])""", re.DOTALL)
# What Postgres calls an expression that has neither an alias nor a function.
_UNNAMED = ("?column?", "case")


@dataclass
class _Level:
    """One pair of parentheses."""

    is_counted: bool = False
    in_select_list: bool = False
    item: list[str] = field(default_factory=list)
    item_is_derived: bool = False
    is_derived: bool = False


def derived_names(sql: str, sources: Collection[str]) -> frozenset[str]:
    """`sources`, and the names of what is selected from them, as `contact` in `lower(email) as contact`."""
    names, levels = set(sources), [_Level()]
    words = [word.lower() for found in _TOKEN.findall(sql) if (word := "".join(found))]

    def end_item(level: _Level) -> None:
        if level.in_select_list and level.item_is_derived and level.item:
            first, last = level.item[0], level.item[-1]
            aliased = level.item[-2:-1] == ["as"]
            names.update([last] if aliased else [first, *_UNNAMED] if last in (")", "end") else [last, *_UNNAMED])
            level.is_derived = True
        level.is_derived |= level.item_is_derived and not level.in_select_list and len(levels) > 1
        level.item, level.item_is_derived = [], False

    for word, following in zip(words, [*words[1:], ""], strict=True):
        level = levels[-1]
        if word == "(":
            levels.append(_Level(is_counted=level.item[-1:] == ["count"]))
        elif word == ")" and len(levels) > 1:
            end_item(level)
            levels.pop()
            levels[-1].item.append(word)
            levels[-1].item_is_derived |= level.is_derived and not level.is_counted
        elif word in (",", "select", "from", "union") and level.item[-1:] != ["distinct"]:
            end_item(level)
            level.in_select_list = level.in_select_list if word == "," else word == "select"
        elif level.item or word != "distinct":
            level.item_is_derived |= word in names and following not in (".", "(") and level.item[-1:] != ["as"]
            level.item.append(word)
    end_item(levels[-1])
    return frozenset(names)
