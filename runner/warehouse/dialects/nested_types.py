"""Takes apart the name of a nested type, such as `row(a integer, "b, c" array(varchar))`."""

from __future__ import annotations

import re

# Some types have a space in their own name.
_FIELD = re.compile(r'(?i)(?!(?:time|timestamp) with|interval (?:day|year))("(?:[^"]|"")*"|[^\s(]+) (.+)', re.DOTALL)


def parts_of(type_name: str) -> list[str]:
    """What is in its brackets, split at the commas that are outside further brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r""""[^"]*"|'[^']*'|.""", type_name.partition("(")[2][:-1], re.DOTALL):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def fields_of(type_name: str) -> list[tuple[str, str]]:
    """Each field's name as an SQL string, and its type. A field without a name has its position for one."""
    fields = []
    for position, part in enumerate(parts_of(type_name), 1):
        name, field_type = found.groups() if (found := _FIELD.fullmatch(part)) else (str(position), part)
        name = name[1:-1].replace('""', '"') if name.startswith('"') else name
        fields.append(("'" + name.replace("'", "''") + "'", field_type))
    return fields
