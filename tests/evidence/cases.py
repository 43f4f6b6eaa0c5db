"""SQL of each shape over the tables of `shop_data`, with what a failure of it is known by."""

from dataclasses import dataclass

from runner.model.rows import Shape


@dataclass(frozen=True)
class Case:
    name: str
    shape: Shape
    key: str | None  # its columns with spaces between; None for the whole row
    sql: str
    # Whether it can tell that other orders went bad in place of those that were fixed.
    sees_swaps: bool = True
    fail_calc: str | None = None


def records(name, key, sql, **more):
    return Case(name, Shape.RECORDS, key, sql, **more)


def values(name, key, sql, **more):
    return Case(name, Shape.VALUES, key, sql, **more)


def measure(name, key, sql, sees_swaps=False, **more):
    return Case(name, Shape.MEASURE, key, sql, sees_swaps, **more)


CASES = [
    records("whole_record", "id", "select * from {orders} where note is null"),
    records("value_only", "id", "select status from {orders} where amount < 0"),
    records("constant_only", "id", "select 1 as bad from {orders} where amount < 0"),
    records(
        "truth_in_a_cte",
        "id",
        "with judged as (select amount >= 0 as fine from {orders}), bad as (select * from judged where not fine) "
        "select * from bad",
    ),
    records("renamed_key", "order_id", "select id as order_id, amount from {orders} where amount < 0"),
    records(
        "foreign_key_called_id",
        "orders_id",
        "with child as (select customer_id as id from {orders}) "
        "select child.id from child left join {customers} c on c.id = child.id where c.id is null",
    ),
    records(
        "join_that_multiplies",
        "order_id place",
        "select o.status from {orders} o join {lines} l on l.order_id = o.id where l.price = 0",
    ),
    records(
        "lookup_join",
        "id",
        "select o.id, c.name from {orders} o left join {customers} c on c.id = o.customer_id where o.amount < 0",
    ),
    records(
        "labelled_union",
        "id problem",
        "select id, 'no note' as problem from {orders} where note is null "
        "union all select id, 'negative amount' from {orders} where amount < 0",
    ),
    records(
        "unlabelled_union",
        "id rule",
        "select status from {orders} where note is null union all select status from {orders} where amount < 0 "
        "union all select status from {orders} where loss > 0",
    ),
    records(
        "union_that_drops_repeats",
        "id rule",
        "select id, amount from {orders} where note is null union select id, amount from {orders} where amount < 0",
    ),
    records(
        "case_label",
        "id problem",
        "select case when note is null then 'no note' else 'other' end as problem from {orders} where amount < 0",
    ),
    records("clock_beside_a_key", "id", "select id, now() as seen, random() as luck from {orders} where amount < 0"),
    records(
        "against_the_mean",
        "id",
        "select amount, mean from {orders}, (select avg(amount) as mean from {orders}) m where amount < mean / 2",
    ),
    records(
        "against_the_row_before",
        "id",
        "select amount from (select amount, lag(amount) over (order by id) as before from {orders}) t "
        "where amount < before",
    ),
    records("distinct_records", "id", "select distinct id, amount from {orders} where amount < 0"),
    records("keyless_values", None, "select status from {events} where amount < 0", sees_swaps=False),
    records("keyless_with_the_clock", None, "select id, now() as seen from {events} where amount < 0"),
    records(
        "keyless_with_a_total",
        None,
        "select id, total from (select id, amount, sum(loss) over () as total from {events}) t where amount < 0",
    ),
    records("keyless_without_values", None, "select note is not null as fine from {notes} where note is null"),
    values(
        "grouped_value",
        "status id",
        "select status, count(*) as n_records from {orders} group by 1 having status not in ('open', 'paid')",
    ),
    values(
        "distinct_value",
        "found id",
        "with seen as (select distinct status as found from {orders}) select * from seen where found = 'lost'",
    ),
    values("value_not_selected", "status id", "select count(*) as n from {orders} where amount < 0 group by status"),
    values(
        "value_outside_a_list",
        "status id",
        "with allowed as (select 'open' as status union all select 'paid') "
        "select s.status from (select distinct status from {orders}) s "
        "left join allowed a on a.status = s.status where a.status is null",
    ),
    values(
        "value_with_any_records",
        "region id",
        "select region from {orders} where amount < 0 group by region having count(*) > 0",
    ),
    values("keyless_value", "status", "select distinct status from {events} where amount < 0", sees_swaps=False),
    values(
        "duplicates",
        "code",
        "select code, count(*) as n_records from {orders} group by code having count(*) > 1",
        sees_swaps=False,
    ),
    values(
        "duplicates_without_a_count",
        "code region",
        "select code, region from {orders} group by code, region having count(*) > 1",
        sees_swaps=False,
    ),
    values(
        "duplicates_summed_by_fail_calc",
        "code",
        "select code, count(*) as n from {orders} group by code having count(*) > 1",
        fail_calc="coalesce(sum(n), 0)",
        sees_swaps=False,
    ),
    measure(
        "row_count",
        "",
        "select * from (select count(*) between 1000 and 2000 as fine from {orders}) t where not (fine = true)",
    ),
    measure("mean", "", "select avg(amount) as mean from {orders} having avg(amount) < 10"),
    measure(
        "share_by_group",
        "region",
        "select region from {orders} group by region having count(note) * 1.0 / count(*) < 1",
    ),
    measure(
        "share_with_a_guard",
        "region",
        "select region from {orders} group by region having count(*) > 10 and avg(amount) < 10",
    ),
    measure("group_not_selected", "region", "select 1 as bad from {orders} group by region having min(amount) < 0"),
    measure(
        "sum_of_doubles",
        "region",
        "select region, sum(loss) as lost from {events} group by 1 having sum(loss) > 0",
        sees_swaps=True,
    ),
    measure(
        "against_its_peers",
        "id",
        "select id from (select id, sum(amount) as own, avg(sum(amount)) over () as mean from {events} group by 1) t "
        "where abs(own - mean) > 8",
        sees_swaps=True,
    ),
    measure(
        "verdict_in_a_case",
        "",
        "select * from (select case when count(*) < 1000 then 'few' else 'fine' end as verdict from {orders}) t "
        "where verdict != 'fine'",
    ),
    measure(
        "two_subqueries",
        "",
        "select 1 as bad where (select count(*) from {orders}) != (select count(*) from {shipped})",
    ),
    measure(
        "counts_by_fail_calc",
        "region",
        "with a as (select region, count(*) as n from {orders} group by 1), "
        "b as (select region, count(*) as n from {shipped} group by 1) "
        "select region, abs(a.n - b.n) as difference from a join b using (region)",
        fail_calc="sum(difference)",
    ),
    measure(
        "counts_by_except",
        "region",
        "with a as (select region, count(*) as n from {orders} group by 1), "
        "b as (select region, count(*) as n from {shipped} group by 1) "
        "(select * from a except select * from b) union all (select * from b except select * from a)",
    ),
    measure(
        "record_against_its_lines",
        "id",
        "select o.id from {orders} o join (select order_id, sum(price) as total from {lines} group by 1) l "
        "on l.order_id = o.id where o.amount != l.total",
        sees_swaps=True,
    ),
    measure(
        "keyless_record_against_its_lines",
        "id",
        "select e.id, l.total from {events} e join (select order_id, sum(price) as total from {lines} group by 1) l "
        "on l.order_id = e.id where e.amount != l.total",
        sees_swaps=True,
    ),
    measure(
        "record_grouped_with_its_lines",
        "id",
        "select o.id, o.amount from {orders} o join {lines} l on l.order_id = o.id "
        "group by o.id, o.amount having o.amount != sum(l.price)",
        sees_swaps=True,
    ),
    measure(
        "union_of_measures",
        "what",
        "select 'rows' as what, count(*) as n from {orders} having count(*) < 1000 "
        "union all select 'notes', count(*) - count(note) from {orders} having count(*) > count(note)",
    ),
    measure(
        "newest_against_the_clock",
        "",
        "select max(placed_at) as newest, now() as seen from {orders} having max(placed_at) < now() - interval '1 day'",
    ),
    measure(
        "age",
        "region",
        "select * from (select region, cast(now() as timestamp) - max(placed_at) as age from {orders} group by 1) t "
        "where age > interval '1 day'",
    ),
    Case(
        "difference_of_tables",
        Shape.ROWS,
        None,
        "select id, status from {orders} except select id, status from {shipped}",
    ),
]
