star:
  target: published
  outputs:
    # No run ever opens this file, so dbt and annals can work at the same time.
    published:
      type: duckdb
      path: star.duckdb
      attach:
        - { path: published/history.duckdb, alias: history, read_only: true }
      settings: { TimeZone: UTC }
    # The warehouse also has T_known_at. dbt and a run then wait for each other, and the macros need the search path.
    warehouse:
      type: duckdb
      path: star.duckdb
      attach:
        - { path: warehouse.duckdb, alias: history, read_only: true }
      settings: { TimeZone: UTC, search_path: "star.main,history._annals" }
