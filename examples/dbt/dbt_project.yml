name: star
profile: star
flags:
  send_anonymous_usage_stats: false
models:
  star:
    +materialized: table
