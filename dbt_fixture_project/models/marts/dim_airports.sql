select
    faa,
    airport_name,
    latitude,
    longitude,
    time_zone,
    faa in (select origin from {{ ref('stg_flights') }}) as is_new_york_origin
from {{ ref('stg_airports') }}
