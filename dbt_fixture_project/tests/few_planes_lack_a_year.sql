{{ config(meta={"category": "missing values"}) }}

with planes as (
    select 100.0 * (count(*) - count(year_built)) / count(*) as percent_without_year
    from {{ ref('dim_planes') }}
)

select percent_without_year
from planes
where percent_without_year > 1
