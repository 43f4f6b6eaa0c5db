select
    concat(make_date(year, month, day), ' ', carrier, flight) as flight_id,
    make_date(year, month, day) as flight_date,
    carrier,
    flight as flight_number,
    tailnum,
    origin,
    dest,
    dep_time as departure_time,
    dep_delay as departure_delay_minutes,
    air_time as air_minutes,
    distance as distance_miles
from {{ source('nycflights13', 'flights') }}
where make_date(year, month, day) <= date '{{ var("through_day") }}'
