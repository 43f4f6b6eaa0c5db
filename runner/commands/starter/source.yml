version: 2

# The state of run-data-tests. On Postgres, `publish_schema` fills these tables.
# On BigQuery, `dbt run-operation create_qc_tables` makes them as external tables.
# DuckDB reads the Parquet files in place: set QC_STATE to <state>/<env> to read another environment's.
sources:
  - name: qc
    schema: <schema>
    config:
      meta:
        external_location: "read_parquet('{{ env_var('QC_STATE', <state>) | replace(\"'\", \"''\") }}/{name}/**/*.parquet', hive_partitioning = true, union_by_name = true)"
    tables:
      - name: test_known_failure
        description: Every version of each test's accepted rows. The highest snapshot_version is the latest.
      - name: test_run
        description: One row for each finished run.
      - name: test_run_result
        description: One row for each test in each run, with its verdict and counts.
      - name: test_run_failing_row
        description: Every failing row of each run, forgiven ones too.
      - name: test_fixed_row
        description: Each known or alerted row that was fixed, with when it was first seen and when it was fixed.
      - name: test_run_exception
        description: The valid exceptions at each run, and how many rows each covered.
