"""Values, each with the key that the release which wrote format 1 gave it on that engine. Never edit a key."""

import json

_USUAL = {
    "text": ("'007'", "007"),
    "empty": ("''", ""),
    "integer": ("9007199254740993", "9007199254740993"),
    "boolean": ("true", "true"),
    "date": ("date '2026-01-31'", "2026-01-31"),
    "null": ("cast(null as varchar)", None),
    "decimal": ("cast('1.50' as decimal(38, 9))", "1.5"),
    "double": ("cast('0.1' as double) + cast('0.7' as double)", "0.7999999999999999"),
    "large": ("cast('1e20' as double)", "100000000000000000000"),
    "milliseconds": ("cast('2026-01-31 10:00:00.123' as timestamp)", "2026-01-31T10:00:00.123000"),
}
_DUCKDB = {
    "instant": ("timestamptz '2026-11-01 01:30:00.5-05:00'", "2026-11-01T06:30:00.500000Z"),
    "time": ("time '10:00:00.5'", "10:00:00.5"),
    "interval": ("interval '-1 month 2 days'", "-1 month 2 days"),
    "binary": ("'ab'::blob", "\\x6162"),
    "json_string": ("'\"a\"'::json", '"a"'),
    "json_object": ('\'{"b": 1.50, "a": null}\'::json', '{"a":null,"b":1.5}'),
    "array": ("['a', 'b']", '["a","b"]'),
    "struct": ("{'b': 1, 'a': [0.5]}", '{"a":[0.5],"b":1}'),
    "union_number": ("1::union(t text, n int, l text[])", "1"),
    "union_text": ("'a'::text::union(t text, n int, l text[])", "a"),
    "union_list": ("['a']::union(t text, n int, l text[])", "[a]"),
    "union_null": ("null::union(t text, n int, l text[])", None),
}
_POSTGRES = {
    "double": ("cast('0.1' as float8) + cast('0.7' as float8)", "0.7999999999999999"),
    "large": ("cast('1e20' as float8)", "100000000000000000000"),
    "instant": ("timestamptz '2026-11-01 01:30:00.5-05:00'", "2026-11-01T06:30:00.500000Z"),
    "time": ("time '10:00:00.5'", "10:00:00.5"),
    "interval": ("interval '-1 month 2 days'", "-1 months +2 days"),
    "binary": ("'ab'::bytea", "\\x6162"),
    "padded": ("'a'::char(3)", "a"),
    "bc": ("date '0044-03-15 BC'", "0044-03-15 BC"),
    "json_string": ("'\"a\"'::json", '"a"'),
    "json_object": ('\'{"b": 1.50, "a": null}\'::jsonb', '{"a":null,"b":1.5}'),
    "array": ("array[0.1::real]", "[0.1]"),
    "address": ("inet '10.0.0.1'", "10.0.0.1"),
}
_TRINO = {
    "instant": ("timestamp '2026-11-01 01:30:00.5 -05:00'", "2026-11-01T06:30:00.500000Z"),
    "utc": ("timestamp '2026-11-01 06:30:00 UTC'", "2026-11-01T06:30:00Z"),
    "time": ("time '10:00:00.5'", "10:00:00.5"),
    "padded": ("cast('a' as char(3))", "a  "),
    "interval": ("interval '1' day", "1 00:00:00.000"),
    "real": ("real '0.1'", "0.1"),
    "json_string": ('json \'"a \\"b\\""\'', 'a "b"'),
    "json_digits": ("json '\"007\"'", "007"),
    "json_bracket": ("json '\"[a]\"'", "[a]"),
    "json_number": ("json '1.50'", "1.5"),
    "json_boolean": ("json 'true'", "true"),
}
_BIGQUERY = {
    "null": ("cast(null as string)", None),
    "decimal": ("cast('1.50' as numeric)", "1.5"),
    "double": ("cast('0.1' as float64) + cast('0.7' as float64)", "0.7999999999999999"),
    "large": ("cast('1e20' as float64)", "100000000000000000000"),
    "milliseconds": ("cast('2026-01-31 10:00:00.123' as datetime)", "2026-01-31T10:00:00.123000"),
    "instant": ("cast('2026-11-01 01:30:00.5-05:00' as timestamp)", "2026-11-01T06:30:00.500000Z"),
    "time": ("time '10:00:00.5'", "10:00:00.5"),
    "binary": ("from_hex('6162')", "ab"),
    "json_string": ("json '\"a\"'", '"a"'),
    "json_object": ('json \'{"b": 1.5, "a": null}\'', '{"a":null,"b":1.5}'),
    "struct": ("struct(1 as b, 'x' as a)", '{"a":"x","b":1}'),
}
_SNOWFLAKE = {
    "milliseconds": ("cast('2026-01-31 10:00:00.123' as timestamp_ntz)", "2026-01-31T10:00:00.123000"),
    "instant": ("cast('2026-11-01 01:30:00.5-05:00' as timestamp_tz)", "2026-11-01T06:30:00.500000Z"),
    "time": ("cast('10:00:00' as time)", "10:00:00"),
    "json_number": ("parse_json('1.5')", "1.5"),
    "json_object": ('parse_json(\'{"b": 1.5, "a": [true]}\')', '{"a":[true],"b":1.5}'),
}
_SPARK = {
    "null": ("cast(null as string)", None),
    "milliseconds": ("cast('2026-01-31 10:00:00.123' as timestamp)", "2026-01-31T04:30:00.123000Z"),
    "instant": ("timestamp '2026-11-01 01:30:00.5-05:00'", "2026-11-01T06:30:00.500000Z"),
    "binary": ("X'c3a9'", "é"),
    "array": ("array('a', 'b')", '["a","b"]'),
    "map": ("map('b', 1, 'a', null)", '{"a":null,"b":1}'),
    "struct": (
        "named_struct('at', timestamp '2026-11-01 01:30:00.5-05:00', 'note', '10:00:00.123456')",
        '{"at":"2026-11-01T12:00:00.500+05:30","note":"10:00:00.123456"}',
    ),
}
_OWN = {
    "duckdb": _DUCKDB,
    "postgres": _POSTGRES,
    "trino": _TRINO,
    "bigquery": _BIGQUERY,
    "snowflake": _SNOWFLAKE,
    "spark": _SPARK,
    "athena": _TRINO,
}


def released_keys(kind):
    """Each value's key, by the value's name."""
    return {name: key for name, (_, key) in (_USUAL | _OWN[kind]).items()}


def todays_keys(shop):
    """The same, after one row of all the values is accepted."""
    values = _USUAL | _OWN[shop.warehouse.kind]
    shop.columns()
    shop.singular("samples", "select " + ", ".join(f"{sql} as a_{name}" for name, (sql, _) in values.items()))
    shop.accept()
    (key,) = shop.known("samples")
    return {name.removeprefix("a_"): text for name, text in json.loads(key).items()}
