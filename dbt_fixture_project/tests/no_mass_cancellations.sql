{{ config(meta={
    "category": "missing values",
    "primary_key": "flight_id",
    "show_columns": ["origin", "dest"],
    "exception_scope": {"entity_columns": ["origin", "carrier"], "day_column": "flight_date"},
}) }}

with flights as (
    select
        *,
        avg(case when is_cancelled then 1.0 else 0.0 end) over (partition by flight_date) as cancelled_share
    from {{ ref('fct_flights') }}
)

select flight_id, flight_date, carrier, origin, dest
from flights
where is_cancelled and cancelled_share > 0.25
