# Builds what a pull request changes, and fails only for the rows that it introduces. It sends nothing.
# Copy to .github/workflows/.
#
# requirements.txt must list run-data-tests (a git URL or a wheel) and your dbt adapter. The `ci` environment's target
# must be able to read prod's tables, and to write a schema of its own.
#
# Repository variables:
#   AWS_REGION
#   DATA_TESTS_READ_ROLE_ARN   a role that trusts GitHub's OIDC provider and can only read prod's state
#   FLIGHTS_STATE              s3://bucket/prefix, as for prod
name: Data tests (pull request)

on:
  pull_request:

concurrency:
  group: data-tests-${{ github.ref }}
  cancel-in-progress: true

permissions:
  contents: read
  id-token: write

jobs:
  data-tests:
    # Pull requests from forks get no OIDC token, so they can't read the state.
    if: github.event.pull_request.head.repo.full_name == github.repository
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

      - uses: actions/checkout@v5
        with:
          ref: ${{ github.base_ref }}
          path: base
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip

      - run: pip install -r requirements.txt

      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.DATA_TESTS_READ_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}

      # `state:modified` compares with this manifest, and `--defer` reads the unchanged models where it says they are.
      - name: Describe prod
        run: dbt parse --target prod --project-dir "base/$DBT_PROJECT_DIR" --target-path "$GITHUB_WORKSPACE/prod-manifest"

      - name: Build and test what changed
        run: |
          : "${FLIGHTS_STATE:?Set this repository variable to the location of the prod state}"
          run-data-tests build --env ci --baseline prod --select state:modified+ --defer --state "$GITHUB_WORKSPACE/prod-manifest" \
            --allow-empty --junit data-tests.xml

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: data-tests
          path: data-tests.xml
          if-no-files-found: ignore
