# These seeds stand in for a loader. Models read them through the source nycflights13.
seeds:
  - name: airlines
    config:
      column_types: {carrier: text, name: text}

  - name: airports
    config:
      column_types: {faa: text, name: text, lat: float8, lon: float8, tzone: text}

  - name: fleets
    config:
      column_types: {carrier: text, tailnum: text}

  - name: flights
    config:
      column_types:
        year: integer
        month: integer
        day: integer
        carrier: text
        flight: integer
        tailnum: text
        origin: text
        dest: text
        dep_time: integer
        dep_delay: integer
        air_time: integer
        distance: integer

  - name: planes
    config:
      column_types: {tailnum: text, year: integer, manufacturer: text, model: text, seats: integer}

  - name: weather
    config:
      column_types:
        origin: text
        year: integer
        month: integer
        day: integer
        hour: integer
        temp: float8
        humid: float8
        wind_speed: float8
        precip: float8
        time_hour: text
