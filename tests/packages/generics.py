"""Every generic of dbt-core, dbt_utils and dbt_expectations, set up so that it fails on the bad orders."""

from dataclasses import dataclass

from tests.packages.tables import EVER_BAD


@dataclass(frozen=True)
class Use:
    generic: str
    table: str
    arguments: dict
    # Whether it can tell that other orders went bad in place of those that were fixed.
    sees_swaps: bool
    name: str

    @property
    def yaml(self):
        return {self.generic: {"name": self.name, "arguments": self.arguments}}


def uses(package, sees_swaps, *rows):
    """A row is a generic, `table` or `table.column`, and the arguments. A word after the generic names a variant."""
    for title, place, arguments in rows:
        (generic, *variant), (table, *column) = title.split(), place.split(".")
        arguments = {"column_name": column[0], **arguments} if column else arguments
        name = "_".join((package or "dbt", generic, *variant)).lower()
        yield Use(f"{package}.{generic}".lstrip("."), table, arguments, sees_swaps, name)


GOOD = ["open", "paid"]
CUSTOMERS = {"to": "ref('customers')", "field": "id"}
SHIPPED = {"compare_model": "ref('shipped')"}
A_DAY = {"datepart": "day", "interval": 1}
BY_REGION, OF_REGION = {"group_by_columns": ["region"]}, {"group_by": ["region"]}
COLUMNS = [f"c{each}" for each in EVER_BAD]

# fmt: off
USES = [
    *uses("", True,
        ("not_null", "orders.note", {}),
        ("not_null keyless", "notes.note", {}),
        ("accepted_values", "orders.status", {"values": GOOD}),
        ("relationships", "orders.customer_id", CUSTOMERS),
        ("unique", "facts.twin", {}),
    ),
    *uses("", False,
        ("unique copies", "orders.code", {}),
        ("accepted_values keyless", "events.status", {"values": GOOD}),
        ("relationships keyless", "events.customer_id", CUSTOMERS),
    ),
    *uses("dbt_utils", True,
        ("accepted_range", "orders.amount", {"min_value": 0}),
        ("at_least_one", "facts.in_pair", {"group_by_columns": ["pair"]}),
        ("equality", "orders", {**SHIPPED, "compare_columns": ["id", "status"]}),
        ("expression_is_true", "orders", {"expression": "amount >= 0"}),
        ("mutually_exclusive_ranges", "facts", {"lower_bound_column": "low", "upper_bound_column": "high"}),
        ("not_accepted_values", "orders.status", {"values": ["lost"]}),
        ("not_constant", "facts.twin", {"group_by_columns": ["pair"]}),
        ("not_empty_string", "facts.words", {}),
        ("relationships_where", "orders.customer_id", CUSTOMERS),
        ("sequential_values", "facts.step", {}),
    ),
    *uses("dbt_utils", False,
        ("cardinality_equality", "orders.region", {"to": "ref('shipped')", "field": "region"}),
        ("equal_rowcount", "orders", SHIPPED),
        ("equal_rowcount grouped", "orders", {**SHIPPED, **BY_REGION}),
        ("fewer_rows_than", "orders", SHIPPED),
        ("fewer_rows_than grouped", "orders", {**SHIPPED, **BY_REGION}),
        ("not_null_proportion", "orders.note", {"at_least": 0.99}),
        ("not_null_proportion grouped", "orders.note", {"at_least": 0.99, **BY_REGION}),
        ("recency", "orders", {"field": "placed_at", **A_DAY}),
        ("recency grouped", "orders", {"field": "placed_at", "ignore_time_component": True, **A_DAY, **BY_REGION}),
        ("unique_combination_of_columns", "orders", {"combination_of_columns": ["code", "region"]}),
    ),
    *uses("dbt_expectations", True,
        ("expect_column_distinct_values_to_be_in_set", "orders.status", {"value_set": GOOD}),
        ("expect_column_distinct_values_to_contain_set", "orders.note", {"value_set": [f"note {n}" for n in EVER_BAD]}),
        ("expect_column_distinct_values_to_equal_set", "orders.status", {"value_set": [*GOOD, "gone"]}),
        ("expect_column_pair_values_A_to_be_greater_than_B", "facts", {"column_A": "one", "column_B": "flag"}),
        ("expect_column_pair_values_to_be_equal", "facts", {"column_A": "zero", "column_B": "flag"}),
        ("expect_column_pair_values_to_be_in_set", "facts",
            {"column_A": "one", "column_B": "flag", "value_pairs_set": [[1, 0]]}),
        ("expect_column_value_lengths_to_be_between", "facts.words", {"min_value": 1}),
        ("expect_column_value_lengths_to_equal", "facts.words", {"value": 4}),
        ("expect_column_values_to_be_between", "orders.amount", {"min_value": 0, "max_value": 100}),
        ("expect_column_values_to_be_decreasing", "facts.falling", {"sort_column": "id"}),
        ("expect_column_values_to_be_in_set", "orders.status", {"value_set": GOOD}),
        ("expect_column_values_to_be_increasing", "facts.rising", {"sort_column": "low"}),
        ("expect_column_values_to_be_null", "facts.stray", {}),
        ("expect_column_values_to_be_unique", "facts.twin", {}),
        ("expect_column_values_to_be_within_n_moving_stdevs", "days.sales",
            {"date_column_name": "day", "test_periods": 150, "take_diffs": False, "take_logs": False}),
        ("expect_column_values_to_be_within_n_stdevs", "facts.spike", {"group_by": ["id"]}),
        ("expect_column_values_to_match_like_pattern", "orders.code", {"like_pattern": "code%"}),
        ("expect_column_values_to_match_like_pattern_list", "orders.code", {"like_pattern_list": ["code%", "x%"]}),
        ("expect_column_values_to_match_regex", "orders.code", {"regex": r"^code \d+$"}),
        ("expect_column_values_to_match_regex_list", "orders.code", {"regex_list": ["^code", "^x"]}),
        ("expect_column_values_to_not_be_in_set", "orders.status", {"value_set": ["lost"]}),
        ("expect_column_values_to_not_be_null", "orders.note", {}),
        ("expect_column_values_to_not_be_null keyless", "notes.note", {}),
        ("expect_column_values_to_not_match_like_pattern", "orders.code", {"like_pattern": "tw%"}),
        ("expect_column_values_to_not_match_like_pattern_list", "orders.code", {"like_pattern_list": ["tw%"]}),
        ("expect_column_values_to_not_match_regex", "orders.code", {"regex": "^tw"}),
        ("expect_column_values_to_not_match_regex_list", "orders.code", {"regex_list": ["^tw"]}),
        ("expect_row_values_to_have_data_for_every_n_datepart", "facts",
            {"date_col": "day", "test_start_date": "2020-01-02", "test_end_date": "2020-02-01"}),
        ("expect_select_column_values_to_be_unique_within_record", "facts", {"column_list": ["one", "flag"]}),
        ("expect_table_columns_to_contain_set", "lacking", {"column_list": COLUMNS}),
        ("expect_table_columns_to_match_ordered_list", "extra", {"column_list": ["id"]}),
        ("expect_table_columns_to_match_set", "extra", {"column_list": ["id"]}),
        ("expect_table_columns_to_not_contain_set", "extra", {"column_list": COLUMNS}),
        ("expression_is_true", "orders", {"expression": "amount >= 0"}),
    ),
    *uses("dbt_expectations", False,
        ("equal_expression", "orders", {"expression": "sum(loss)", **SHIPPED}),
        ("expect_column_distinct_count_to_be_greater_than", "orders.id", {"value": 1000}),
        ("expect_column_distinct_count_to_be_less_than", "facts.stray", {"value": 1}),
        ("expect_column_distinct_count_to_equal", "facts.stray", {"value": 0}),
        ("expect_column_distinct_count_to_equal_other_table", "orders.id", SHIPPED),
        ("expect_column_max_to_be_between", "orders.loss", {"max_value": 0}),
        ("expect_column_mean_to_be_between", "orders.amount", {"min_value": 10, "max_value": 20}),
        ("expect_column_mean_to_be_between grouped", "orders.amount", {"min_value": 10, **OF_REGION}),
        ("expect_column_median_to_be_between", "orders.id", {"min_value": 1000}),
        ("expect_column_min_to_be_between", "orders.amount", {"min_value": 0, "strictly": True}),
        ("expect_column_most_common_value_to_be_in_set", "facts.favourite", {"value_set": ["good"], "top_n": 1}),
        ("expect_column_proportion_of_unique_values_to_be_between", "orders.code", {"min_value": 1}),
        ("expect_column_quantile_values_to_be_between", "orders.id", {"quantile": 0.9, "min_value": 1000}),
        ("expect_column_stdev_to_be_between", "orders.amount", {"max_value": 0}),
        ("expect_column_sum_to_be_between", "orders.loss", {"max_value": 0}),
        ("expect_column_to_exist", "shifting.late", {"column_index": 2}),
        ("expect_column_unique_value_count_to_be_between", "orders.id", {"min_value": 1000}),
        ("expect_column_values_to_be_in_type_list", "shifting.kind", {"column_type_list": ["date", "integer"]}),
        ("expect_column_values_to_be_of_type", "shifting.kind", {"column_type": "date"}),
        ("expect_column_values_to_have_consistent_casing", "facts.cased", {}),
        ("expect_column_values_to_have_consistent_casing shown", "facts.cased", {"display_inconsistent_columns": True}),
        ("expect_compound_columns_to_be_unique", "orders", {"column_list": ["code", "region"]}),
        ("expect_grouped_row_values_to_have_recent_data", "orders",
            {"timestamp_column": "placed_at", **A_DAY, **OF_REGION}),
        ("expect_multicolumn_sum_to_equal", "facts", {"column_list": ["flag", "zero"], "sum_total": 0}),
        ("expect_row_values_to_have_recent_data", "orders.placed_at", A_DAY),
        ("expect_table_aggregation_to_equal_other_table", "orders", {"expression": "count(*)", **SHIPPED, **OF_REGION}),
        ("expect_table_column_count_to_be_between", "extra", {"max_value": 1}),
        ("expect_table_column_count_to_equal", "extra", {"value": 1}),
        ("expect_table_column_count_to_equal_other_table", "extra", {"compare_model": "ref('halves')"}),
        ("expect_table_row_count_to_be_between", "orders", {"min_value": 1000, "max_value": 2000}),
        ("expect_table_row_count_to_be_between grouped", "orders", {"min_value": 1000, **OF_REGION}),
        ("expect_table_row_count_to_equal", "orders", {"value": 1000}),
        ("expect_table_row_count_to_equal_other_table", "orders", SHIPPED),
        ("expect_table_row_count_to_equal_other_table_times_factor", "orders",
            {"compare_model": "ref('halves')", "factor": 2}),
        ("expression_between", "orders", {"expression": "sum(amount) / count(*)", "min_value": 10}),
    ),
]
# fmt: on
