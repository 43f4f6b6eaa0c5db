# Accepts failing rows for a while, from a form under Actions > Run workflow. Copy to .github/workflows/.
# Whoever has write access to the repository can use it, and is on record as having accepted the rows.
#
# It needs the repository variables of scheduled-prod.yml, and sends nothing.
name: Accept failing rows (prod)
run-name: Accept rows of ${{ inputs.test }} until ${{ inputs.until }}

on:
  workflow_dispatch:
    inputs:
      test:
        description: The test's name, from the alert or the page
        required: true
      run:
        description: The run's id, from the alert or the page. Rows that failed only later are not accepted.
        required: true
      keys:
        description: The rows, as in "id=7; id=9", or "all" for every new row of that run. No personal data.
        required: true
      reason:
        description: Why they are accepted
        required: true
      until:
        description: The last day, as in 2026-03-31, or a length of time, as in 14d. Then they are new again.
        required: true
        default: 14d
      topic:
        description: The topic, if the alert names one. Only its rows are accepted.

permissions:
  contents: read
  id-token: write

jobs:
  accept:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    env:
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

      # What people type reaches the script as variables, never as its text.
      - name: Accept the rows
        shell: bash
        env:
          TEST: ${{ inputs.test }}
          RUN: ${{ inputs.run }}
          KEYS: ${{ inputs.keys }}
          REASON: ${{ inputs.reason }}
          UNTIL: ${{ inputs.until }}
          TOPIC: ${{ inputs.topic }}
          RUN_DATA_TESTS_VARS: ${{ toJSON(vars) }}
        run: |
          : "${FLIGHTS_STATE:?Set this repository variable to the location of the prod state}"
          # `read` drops the spaces that come with a paste. An empty field must never mean "every row" or "for ever".
          for field in TEST RUN KEYS REASON UNTIL; do
            read -r "${field?}" <<< "${!field}"
            : "${!field:?Fill in every field of the form}"
          done
          flags=(--env prod --run "$RUN" --reason "$REASON" --until "$UNTIL")
          read -r TOPIC <<< "${TOPIC:-}"
          if [[ -n "$TOPIC" ]]; then flags+=(--topic "$TOPIC"); fi
          if [[ "${KEYS,,}" != all ]]; then
            IFS=';' read -ra keys <<< "$KEYS"
            for key in "${keys[@]}"; do
              read -r key <<< "$key"
              flags+=(--key "$key")
            done
          fi
          run-data-tests known accept "${flags[@]}" -- "$TEST" | tee accepted.txt
          sed 's/^/    /' accepted.txt >> "$GITHUB_STEP_SUMMARY"
