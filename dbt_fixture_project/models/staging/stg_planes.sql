select
    tailnum,
    year as year_built,
    manufacturer,
    model,
    seats
from {{ source('nycflights13', 'planes') }}
