with versions as (
    select
        *,
        max(snapshot_version) over (partition by table_name, test_name) as latest_version
    from {{ source('qc', 'test_known_failure') }}
)

select
    table_name,
    test_name,
    snapshot_version,
    snapshot_date,
    row_key,
    copies,
    first_seen,
    accepted_at,
    accepted_by,
    reason
from versions
-- A null key marks an empty snapshot. Dropping it any earlier would bring back the version before.
where snapshot_version = latest_version and row_key is not null
