models:
  - name: stg_flights
    description: The flights as they were loaded, with plain column names.
    config:
      meta: {primary_key: flight_id}
    columns:
      - name: distance_miles
        data_tests:
          - within_range:
              name: flight_distance_is_plausible
              description: Every flight covers between 10 and 5,000 miles.
              arguments: {min_value: 10, max_value: 5000}
              config:
                meta: {category: implausible values, show_columns: [flight_date, distance_miles]}
