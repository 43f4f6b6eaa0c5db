select
    origin,
    make_timestamp(year, month, day, hour, 0, 0) as local_hour,
    cast(replace(time_hour, 'Z', '') as timestamp) as utc_hour,
    cast(temp as numeric(5, 1)) as temperature_f,
    cast(humid as numeric(5, 1)) as humidity_percent,
    cast(wind_speed as numeric(5, 1)) as wind_speed_mph,
    cast(precip as numeric(5, 2)) as precipitation_inches
from {{ source('nycflights13', 'weather') }}
-- The day on which the clocks changed is outside the week that arrives day by day, so it is always there.
where make_date(year, month, day) <= date '{{ var("through_day") }}' or month = 11
