sources:
  - name: nycflights13
    description: Flights that left New York in 2013, with their planes, airports, airlines and weather.
    schema: "{{ target.schema }}_raw"
    tables:
      - name: airlines
        description: Airline names by two-character code.
        columns:
          - name: carrier
            data_tests:
              - unique:
                  description: No two airlines share a code.
                  config:
                    meta: {category: duplicates}
      - name: airports
        description: Airports in the United States, with their position and time zone.
      - name: fleets
        description: The planes that each airline flew from New York in January 2013.
      - name: flights
        description: Flights scheduled to leave EWR, JFK or LGA from 6 to 12 February 2013.
        config:
          meta: {notify: operations}
        columns:
          - name: carrier
            data_tests:
              - relationships:
                  name: flight_carrier_is_a_known_airline
                  description: Every flight belongs to an airline on the airline list.
                  arguments:
                    to: source('nycflights13', 'airlines')
                    field: carrier
                  config:
                    meta: {category: references}
      - name: planes
        description: The aircraft registry.
      - name: weather
        description: Hourly readings at the three airports, for the same week and for 3 November.
