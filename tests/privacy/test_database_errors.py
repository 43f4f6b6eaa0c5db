import pytest

from runner.model.project import DataTest, Kind
from runner.privacy.database_errors import masked_error

TEST = DataTest("test.shop.t", "shop", "t", Kind.SINGULAR, pii_columns=frozenset({"email"}))
HEAD = "Database Error in test t2 (tests/t2.sql)\n"
ERRORS = {
    "quoted": (
        HEAD + 'invalid input syntax for type integer: "secret"',
        HEAD + "invalid input syntax for type integer:",
    ),
    "over two lines": (
        "Conversion Error: Could not convert 'a\nsecret' to INT32",
        "Conversion Error: Could not convert",
    ),
    "bare": ("Bad int64 value: secret", "Bad int64 value:"),
    "in the middle": ("Cannot parse ann@secret.example as a date", "Cannot parse"),
    "number": ("Out of Range Error: Overflow in addition of 4111 and 9", "Out of Range Error: Overflow in addition of"),
    "key": ("Key (email)=(secret) is duplicated", "Key"),
    "raised by the test": ("Invalid Input Error: bad name Ann Secret", "Invalid Input Error: bad name"),
    "raised with no words of ours": (HEAD + "  secret is too young", HEAD),
    "raised in the form of one about SQL": (
        "Invalid Input Error: column secret not found",
        "Invalid Input Error: column",
    ),
    "a word of ours as the value": ("Bad value: no", "Bad value:"),
    "starts as a word of ours": ("bad name database@secret.example", "bad name"),
    "value that looks like an error": ('bad value "syntax error at secret"', "bad value"),
}


@pytest.mark.parametrize(("error", "kept"), ERRORS.values(), ids=ERRORS)
def test_an_error_is_cut_at_its_first_value(error, kept):
    assert masked_error(TEST, error) == f"{kept} ***".replace("\n ", "\n")


@pytest.mark.parametrize(
    "error",
    [
        HEAD + 'syntax error at or near "form"\nLINE 3: form orders',
        HEAD + 'column "emial" does not exist',
        "Catalog Error: Table with name gone does not exist!",
        "canceling statement due to statement timeout",
        "server closed the connection unexpectedly",
        "division by zero",
    ],
    ids=["syntax", "column", "table", "timeout", "lost", "zero"],
)
def test_an_error_that_holds_no_data_is_kept(error):
    assert masked_error(TEST, error) == error


def test_a_test_that_reads_no_personal_data_keeps_its_error():
    assert masked_error(DataTest("test.shop.t", "shop", "t", Kind.SINGULAR), "bad 'value'") == "bad 'value'"
