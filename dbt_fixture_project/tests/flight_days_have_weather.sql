{{ config(meta={
    "notify": "weather",
    "category": "missing values",
    "table_name": "fct_weather",
    "primary_key": ["origin", "flight_date"],
    "show_columns": ["readings"],
    "exception_scope": {"entity_columns": ["origin"], "day_column": "flight_date"},
}) }}

with flight_days as (
    select distinct origin, flight_date from {{ ref('fct_flights') }}
)

select flight_days.origin, flight_days.flight_date, count(weather.local_hour) as readings
from flight_days
left join {{ ref('fct_weather') }} as weather
    on flight_days.origin = weather.origin
    and flight_days.flight_date = cast(weather.local_hour as date)
group by flight_days.origin, flight_days.flight_date
having count(weather.local_hour) < 20
