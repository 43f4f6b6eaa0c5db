"""Writes JSON strings and bytes as people would type them in an exception, where no other value then has that text.

JSON "north" -> north        JSON "1" -> "1", since 1 is the JSON number
bytes 68 69  -> hi           bytes 80 -> \\x80
"""

from __future__ import annotations

import json

import polars as pl

_MAY_BE_JSON = r'(?s)^\s*(-?[0-9][0-9.eE+-]*|true|false|null|undefined|NaN|-?Infinity|["\[{].*["\]}])\s*$'
# Well-formed UTF-8, in hexadecimal. H is any digit, and T a byte that continues a character.
_UTF8 = "^(?:[0-7]H|c[2-9a-f]T|dHT|e0[ab]HT|e[1-9a-cef]TT|ed[89]HT|f0[9ab]HTT|f[1-3]TTT|f48HTT)*$"
_UTF8_IN_HEX = _UTF8.replace("T", "[89ab]H").replace("H", "[0-9a-f]")


def without_quotes(documents: pl.Series) -> pl.Series:
    """A JSON string as its bare text, unless that is itself JSON: `"abc"` is `abc`, and `"1"` stays."""
    is_string = documents.str.starts_with('"').fill_null(False)
    if not is_string.any():
        return documents
    bare = documents.set(~is_string, None).str.json_path_match("$")
    suspects = bare.filter(bare.str.contains(_MAY_BE_JSON)).unique()
    taken = suspects.filter(pl.Series([_is_json(text) for text in suspects], dtype=pl.Boolean))
    return bare.zip_with(bare.is_not_null() & ~bare.is_in(taken.implode()), documents)


def from_hex(digits: pl.Series) -> pl.Series:
    r"""Bytes as the text that they hold. Those that hold none, or text that reads like `\x80`, are written that way."""
    digits = digits.str.to_lowercase()
    texts = digits.set(~digits.str.contains(_UTF8_IN_HEX), None).str.decode("hex").cast(pl.String)
    return texts.zip_with(~texts.str.contains(r"^\\x([0-9a-f]{2})+$").fill_null(True), "\\x" + digits)


def _is_json(text: str) -> bool:
    try:
        json.loads(text.replace("undefined", "null"), parse_int=str)  # Snowflake's word for SQL's null in an array
    except ValueError:
        return False
    except RecursionError:
        pass
    return True
