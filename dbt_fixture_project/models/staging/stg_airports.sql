select
    faa,
    name as airport_name,
    lat as latitude,
    lon as longitude,
    tzone as time_zone
from {{ source('nycflights13', 'airports') }}
