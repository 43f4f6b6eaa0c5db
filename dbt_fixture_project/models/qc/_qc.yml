sources:
  - name: qc
    description: The known failures and the history that run-data-tests keeps.
    # Postgres reads this schema, which publish_schema fills. DuckDB reads external_location.
    schema: qc
    config:
      meta:
        external_location: >-
          read_parquet('{{ env_var("QC_STATE", ".data-tests/" ~ target.name) }}/{name}/**/*.parquet',
          hive_partitioning = true, union_by_name = true)
    tables:
      - name: test_known_failure
        description: Every version of every test's snapshot, with one row for each known key.
      - name: test_run
        description: One row for each finished run.
      - name: test_run_result
        description: One row for each test in each run.
      - name: test_run_failing_row
        description: Every failing row of every run, forgiven ones too.
      - name: test_fixed_row
        description: Each known or alerted row that was fixed, with when it was first seen and when it was fixed.

models:
  - name: qc_backlog
    description: >
      Each test's backlog over time, with one row for each finished run and test. The counts are null
      where the run did not load the test's rows.

  - name: qc_known_failures
    description: The keys in each test's latest snapshot.
