"""The extra SQL as each warehouse gets it."""

import pytest

from runner.model.connection import Query
from runner.model.project import DataTest, Kind, Table
from runner.sql.grain import key_of
from runner.sql.outline import Outline

TEST = DataTest("test.shop.t", "shop", "t", Kind.SINGULAR)


def carrying_the_key(adapter, relation):
    query = Query(
        f"select amount from {relation} where amount < 0", adapter, {relation: Table("t", primary_key=("order",))}
    )
    outline = Outline(TEST, query, ["amount"])
    outline.rewrite.carry(key_of(outline.grain.tables[0][0])[0])
    return outline.rewrite


@pytest.mark.parametrize(
    ("adapter", "relation", "column"),
    [
        ("postgres", '"db"."main"."orders"', '"orders"."order"'),
        ("snowflake", "db.main.orders", 'orders."ORDER"'),
        ("bigquery", "`my-project`.`main`.`orders`", "`orders`.`order`"),
        ("databricks", "`main`.`orders`", "`orders`.`order`"),
        ("sqlserver", '"db"."main"."orders"', "[orders].[order]"),
    ],
)
def test_a_column_is_quoted_as_the_warehouse_folds_it(adapter, relation, column):
    assert f"{column} AS rdt_added_0 FROM" in carrying_the_key(adapter, relation).sql()


def test_a_name_with_capitals_is_respelled():
    rewrite = carrying_the_key("postgres", '"db"."main"."orders"')
    assert rewrite.respell(["Order", "amount"])
    assert '"orders"."Order"' in rewrite.sql()


def test_true_names_are_looked_up_under_the_folded_name_of_the_table():
    sql = carrying_the_key("snowflake", "db.main.orders").sql_for_spellings()
    assert sql.endswith("FROM DB.information_schema.columns WHERE table_schema = 'MAIN' AND table_name = 'ORDERS'")


def test_no_names_are_looked_up_where_capitals_do_not_matter():
    assert carrying_the_key("duckdb", "main.orders").sql_for_spellings() is None
