"""Column names as people write them in YAML and CSV."""

from __future__ import annotations


def column_name(text: str) -> str:
    """Column names ignore case and the quotes that SQL needs."""
    text = text.strip()
    quoted = len(text) > 2 and text[0] == text[-1] and text[0] in '"`' and text[0] not in text[1:-1]
    return (text[1:-1] if quoted else text).lower()
