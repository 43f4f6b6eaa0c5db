# Settings for the flights project. Paths are relative to this file.
project_dir: ../dbt_fixture_project
profiles_dir: ../dbt_fixture_project

# Most tests reach their team through meta.notify. The rest, and all errors, go here.
fallback: data_team
remind_after: 24h
timezone: America/New_York
footer: Questions go to the data team.

environments:
  dev:
    target: dev

  # Only prod sends alerts. Its ARNs come from SNS_TOPIC_FLEET, SNS_TOPIC_WEATHER, SNS_TOPIC_OPERATIONS
  # and SNS_TOPIC_DATA_TEAM. Set FLIGHTS_STATE to s3://bucket/prefix wherever the disk does not last.
  prod:
    target: prod
    state: ${FLIGHTS_STATE:-../dbt_fixture_project/.data-tests}

  postgres:
    target: postgres
    publish_schema: qc

  # Pull requests copy prod's known failures to the default local state, so they never write to the bucket.
  ci:
    target: dev
    deliver: false
