select
    flight_id,
    flight_date,
    carrier,
    flight_number,
    tailnum,
    origin,
    dest,
    departure_time is null as is_cancelled,
    departure_delay_minutes,
    air_minutes,
    distance_miles,
    cast(round(60.0 * distance_miles / nullif(air_minutes, 0)) as integer) as average_speed_mph
from {{ ref('stg_flights') }}
