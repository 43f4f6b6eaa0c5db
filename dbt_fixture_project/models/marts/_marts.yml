models:
  - name: dim_airports
    description: One row for each airport. No team owns it, so its failures go to the fallback topic.
    columns:
      - name: faa
        data_tests:
          - unique:
              description: No two airports share a code.
              config:
                meta: {category: duplicates}
          - not_null:
              description: Every airport has a code.
              config:
                meta: {category: missing values}
      - name: airport_name
        data_tests:
          - unique:
              description: No two airports share a name, so that people can tell them apart in a list.
              config:
                severity: warn
                meta: {category: duplicates}
      - name: time_zone
        data_tests:
          - not_null:
              description: Every airport has a time zone.
              config:
                meta: {category: missing values, show_columns: [airport_name]}
      - name: longitude
        data_tests:
          - within_range:
              name: airport_is_in_the_western_hemisphere
              description: Every airport lies west of Greenwich. A lost minus sign moves one to Asia.
              arguments: {min_value: -180, max_value: 0}
              config:
                meta:
                  category: implausible values
                  show_columns: [airport_name, longitude]
                  exception_scope: {entity_columns: [faa]}

  - name: dim_planes
    description: One row for each registered plane. Some missing years are filled with estimates.
    config:
      meta: {notify: fleet, primary_key: tailnum}
    columns:
      - name: tailnum
        data_tests:
          - unique:
              description: No two planes share a tail number.
              config:
                meta: {category: duplicates}
      - name: year_built
        data_tests:
          - not_null:
              description: Every plane has the year in which it was built.
              config:
                meta: {category: missing values, show_columns: [manufacturer, model]}
          - within_range:
              name: plane_year_is_plausible
              description: Every plane was built between 1950 and 2013.
              arguments: {min_value: 1950, max_value: 2013}
              config:
                meta: {category: implausible values, show_columns: [year_built]}

  - name: dim_fleets
    description: One row for each plane that an airline flew from New York in January 2013.
    config:
      meta: {notify: fleet, primary_key: [carrier, tailnum]}
    columns:
      - name: airline_name
        data_tests:
          - not_null:
              description: Every fleet belongs to an airline on the airline list.
              config:
                meta: {category: references}

  - name: fct_flights
    description: One row for each scheduled flight. A flight with no departure time counts as cancelled.
    config:
      meta: {notify: operations, primary_key: flight_id}
    columns:
      - name: flight_id
        data_tests:
          - unique:
              description: An airline uses a flight number only once a day.
              config:
                # Flights counted twice spoil every total, so no exception may cover them.
                meta: {category: duplicates, exception_scope: false}
      - name: origin
        data_tests:
          - accepted_values:
              name: flight_leaves_from_new_york
              description: Every flight leaves from Newark, JFK or LaGuardia.
              arguments:
                values: [EWR, JFK, LGA]
              config:
                meta: {category: implausible values}
      - name: dest
        data_tests:
          - relationships:
              name: flight_destination_is_a_known_airport
              description: Every flight goes to an airport on the airport list.
              arguments:
                to: ref('dim_airports')
                field: faa
              config:
                meta: {category: references}
      - name: tailnum
        data_tests:
          - not_null:
              description: Every flight that left names its plane.
              config:
                where: not is_cancelled
                meta: {category: missing values, notify: [operations, fleet]}
      - name: air_minutes
        data_tests:
          - not_null:
              description: Flights that left have a time in the air. A few never get one, but many is a fault.
              config:
                where: not is_cancelled
                warn_if: ">30"
                error_if: ">100"
                meta: {category: missing values, show_columns: [origin, dest]}
      - name: average_speed_mph
        data_tests:
          - within_range:
              name: flight_speed_is_plausible
              description: Every flight averages between 75 and 750 mph.
              arguments: {min_value: 75, max_value: 750}
              config:
                meta: {category: implausible values, show_columns: [flight_date, distance_miles, air_minutes]}

  - name: fct_weather
    description: One row for each hourly reading at a New York airport.
    config:
      meta: {notify: weather, primary_key: [origin, local_hour]}
    columns:
      - name: airport_hour
        data_tests:
          - unique:
              description: Each airport has one reading for each hour on the local clock.
              config:
                meta: {category: duplicates}
      - name: temperature_f
        data_tests:
          - within_range:
              name: temperature_is_plausible
              description: The temperature is between -20 and 110 degrees Fahrenheit.
              arguments: {min_value: -20, max_value: 110}
              config:
                meta: {category: implausible values, show_columns: [temperature_f]}
      - name: humidity_percent
        data_tests:
          - within_range:
              name: humidity_is_a_percentage
              description: Humidity is between 0 and 100 percent.
              arguments: {min_value: 0, max_value: 100}
              config:
                meta: {category: implausible values, show_columns: [humidity_percent]}
      - name: wind_speed_mph
        data_tests:
          - within_range:
              name: wind_speed_is_plausible
              description: The wind is no faster than 150 mph. A higher reading is a sensor or typing fault.
              arguments: {min_value: 0, max_value: 150}
              config:
                meta:
                  category: implausible values
                  show_columns: [wind_speed_mph]
                  exception_scope: {entity_columns: [origin], day_column: local_hour}

  - name: rpt_airport_days
    description: One row for each New York airport and day, with its delays and its highest wind.
    config:
      meta: {notify: operations}

exposures:
  - name: delays_and_weather
    label: Delays and weather
    type: dashboard
    owner: {name: Airport operations}
    depends_on: [ref('rpt_airport_days')]
