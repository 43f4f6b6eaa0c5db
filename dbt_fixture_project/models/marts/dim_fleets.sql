select
    fleets.carrier,
    airlines.name as airline_name,
    fleets.tailnum
from {{ source('nycflights13', 'fleets') }} as fleets
left join {{ source('nycflights13', 'airlines') }} as airlines on fleets.carrier = airlines.carrier
