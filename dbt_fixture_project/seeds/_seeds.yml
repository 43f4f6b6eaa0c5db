seeds:
  - name: test_exceptions
    description: Reviewed decisions to forgive failing rows. run-data-tests reads the CSV itself.
    config:
      # Text throughout, or dbt would load the key 007 as 7.
      column_types:
        target_kind: text
        exception_kind: text
        target_key: text
        entity_column: text
        entity_key: text
        entity_keys_from: text
        day_from: text
        day_to: text
        expires_on: text
        reason: text
        owner: text
        ticket: text
        created_on: text

  - name: missing_airports
    description: Real destinations that the airport list leaves out. An exception takes its keys from here.
    config:
      column_types: {faa: text, place: text}

  - name: plane_year_corrections
    description: >
      Estimates, not records: the median year of the other planes of the same model, worked out by
      scripts/cut_slice.py. The effective days are made up, so that the backlog goes down day by day.
    config:
      column_types: {tailnum: text, estimated_year: integer, effective_day: date, basis: text}
      meta: {notify: fleet}
    columns:
      - name: tailnum
        data_tests:
          - unique:
              description: A plane has at most one estimated year.
              config:
                meta: {category: duplicates}
