# Paths are relative to this file. ${NAME} and ${NAME:-default} come from the environment.
project_dir: <project_dir>

# Leave behind what `dbt test` would: target/run_results.json with our verdicts, and the table
# of each test that says store_failures: true. `build` always does both.
write_artifacts: true
refresh_stored_failures: true

# Who is told. A test goes to its own meta.notify, else its column's or model's, else the first
# rule that matches, else the fallback. The ARN of a topic `finance` is read from SNS_TOPIC_FINANCE.
# routes:
#   - {tag: finance, notify: finance}
#   - {path: models/ops, notify: [ops, data_team]}
# fallback: data_team
# errors_to: data_team

# remind_after: 24h               # an unchanged failure is sent again after this; or never
# timezone: UTC                   # decides when a day ends, for expires_on and day ranges
# ignore_columns: [updated_at]    # left out of keys that are whole rows
# show_columns: [id]              # shown in alerts beside the key
# footer: Questions go to the data team.

# Any other dbt target works as an environment too, with the defaults.
environments:
  prod:
    # target: prod
    # state: s3://my-bucket/data-tests   # set it before you accept rows; CI workers lose the default, .data-tests
    # deliver: true                      # default: only in prod and production
    # publish_schema: qc                 # Postgres: mirror the state into tables
    # topics:
    #   data_team: arn:aws:sns:us-east-1:111122223333:data-team
