# Tests prod every day and alerts each team to its new failing rows. Copy to .github/workflows/.
#
# requirements.txt must list run-data-tests (a git URL or a wheel) and your dbt adapter.
#
# Repository variables:
#   AWS_REGION
#   DATA_TESTS_ROLE_ARN   a role that trusts GitHub's OIDC provider, can read and write the state,
#                         and can publish to the topics
#   FLIGHTS_STATE         s3://bucket/prefix
#   SNS_TOPIC_<NAME>      one ARN for each topic; a new topic needs no change to this file
name: Data tests (prod)

on:
  schedule:
    - cron: "17 11 * * *"
  workflow_dispatch:

# A second run waits for the first: two at once could send the same alert twice.
concurrency:
  group: data-tests-prod
  cancel-in-progress: false

permissions:
  contents: read
  id-token: write

jobs:
  data-tests:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      DBT_PROJECT_DIR: dbt_fixture_project
      DBT_PROFILES_DIR: dbt_fixture_project
      FLIGHTS_DUCKDB: ${{ github.workspace }}/flights.duckdb
      FLIGHTS_STATE: ${{ vars.FLIGHTS_STATE }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip

      - run: pip install -r requirements.txt

      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.DATA_TESTS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}

      # Leave this step out if another job builds your warehouse.
      - name: Build the models
        run: |
          dbt seed --target prod
          dbt run --target prod

      - name: Run the data tests
        env:
          RUN_DATA_TESTS_VARS: ${{ toJSON(vars) }}
        run: |
          : "${FLIGHTS_STATE:?Set this repository variable, or the state is lost with the runner}"
          run-data-tests --env prod
