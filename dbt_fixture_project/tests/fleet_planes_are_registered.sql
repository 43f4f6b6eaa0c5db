{{ config(meta={
    "notify": "fleet",
    "category": "references",
    "table_name": "dim_fleets",
    "primary_key": ["carrier", "tailnum"],
    "show_columns": ["airline_name"],
    "exception_scope": {"entity_columns": ["carrier", "tailnum"]},
}) }}

select fleets.carrier, fleets.airline_name, fleets.tailnum
from {{ ref('dim_fleets') }} as fleets
left join {{ ref('dim_planes') }} as planes on fleets.tailnum = planes.tailnum
where planes.tailnum is null
