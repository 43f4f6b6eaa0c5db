select
    planes.tailnum,
    planes.manufacturer,
    planes.model,
    planes.seats,
    coalesce(planes.year_built, corrections.estimated_year) as year_built,
    planes.year_built is null and corrections.estimated_year is not null as is_year_estimated
from {{ ref('stg_planes') }} as planes
left join {{ ref('plane_year_corrections') }} as corrections
    on planes.tailnum = corrections.tailnum
    and corrections.effective_day <= date '{{ var("through_day") }}'
