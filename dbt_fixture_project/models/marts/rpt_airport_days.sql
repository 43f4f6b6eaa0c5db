with flights as (
    select origin, flight_date, count(*) as flights, avg(departure_delay_minutes) as average_delay_minutes
    from {{ ref('fct_flights') }}
    group by origin, flight_date
),

weather as (
    select origin, cast(local_hour as date) as weather_date, max(wind_speed_mph) as highest_wind_mph
    from {{ ref('fct_weather') }}
    group by origin, cast(local_hour as date)
)

select flights.*, weather.highest_wind_mph
from flights
left join weather on flights.origin = weather.origin and flights.flight_date = weather.weather_date
