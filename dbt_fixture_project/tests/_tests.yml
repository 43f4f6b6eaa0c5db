data_tests:
  - name: fleet_planes_are_registered
    description: Every plane in an airline's fleet is in the aircraft registry.

  - name: no_mass_cancellations
    description: >-
      No more than a quarter of a day's flights lack a departure time. More means a storm or a broken feed.

  - name: flight_days_have_weather
    description: Each airport has at least 20 weather readings for every day with flights.

  - name: few_planes_lack_a_year
    description: At most 1% of the planes lack the year in which they were built.
