name: flights
profile: flights
require-dbt-version: ">=1.10.5"

flags:
  send_anonymous_usage_stats: false
  # Off by default in early 1.10 releases.
  require_generic_test_arguments_property: true

vars:
  # The last day that has arrived. Only models read it: a test whose SQL changed with it would look like
  # a test of another slice, and its fixed rows would be held in the snapshot.
  through_day: "2013-02-12"

seeds:
  flights:
    raw:
      +schema: raw

models:
  flights:
    staging:
      +materialized: view
    marts:
      +materialized: table
    qc:
      # The state holds no files before the first run.
      +enabled: "{{ var('qc', false) | as_bool }}"
      +materialized: view
      +tags: [qc]
