"""Column names as people write them in YAML and CSV, and as SQL needs them."""

from __future__ import annotations


def column_name(text: str) -> str:
    """Column names ignore case and the quotes that SQL needs."""
    text = text.strip()
    quoted = len(text) > 2 and text[0] == text[-1] and text[0] in '"`' and text[0] not in text[1:-1]
    return (text[1:-1] if quoted else text).lower()


def quoted_like(example: str, name: str) -> str:
    """`example` is a name of one letter, as an adapter quotes it. Only some adapters escape a quote inside a name."""
    opening, _, closing = list(example)
    return opening + name.replace(closing, closing * 2) + closing
