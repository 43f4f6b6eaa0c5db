select
    runs.run_id,
    runs.run_date,
    runs.started_at,
    runs.exit_code,
    results.package,
    results.test_name,
    results.table_name,
    results.status,
    results.num_new,
    results.num_known,
    results.num_excepted,
    results.num_fixed
from {{ source('qc', 'test_run_result') }} as results
-- test_run is written last, so the inner join leaves out unfinished runs.
inner join {{ source('qc', 'test_run') }} as runs on results.run_id = runs.run_id
