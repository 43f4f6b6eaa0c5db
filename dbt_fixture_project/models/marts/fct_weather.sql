select
    concat(origin, ' ', local_hour) as airport_hour,
    origin,
    local_hour,
    utc_hour,
    temperature_f,
    humidity_percent,
    wind_speed_mph,
    precipitation_inches
from {{ ref('stg_weather') }}
