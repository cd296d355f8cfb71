#!/usr/bin/env bash
# Installs each peer in a Python environment of its own, and runs the benchmarks that the arguments name, or all.
set -euo pipefail
cd "$(dirname "$0")/.."

export BENCH_DIR=${BENCH_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/annals/bench}
# No peer may report to its makers.
export DO_NOT_TRACK=1 DBT_SEND_ANONYMOUS_USAGE_STATS=false DBT_VERSION_CHECK=false RUNTIME__DLTHUB_TELEMETRY=false
export SQLMESH__DISABLE_ANONYMIZED_ANALYTICS=true PIP_DISABLE_PIP_VERSION_CHECK=1
export DLT_DATA_DIR=$BENCH_DIR/dlt SQLMESH_HOME=$BENCH_DIR/sqlmesh TZ=UTC PYTHONDONTWRITEBYTECODE=1

install() {
  local folder=$BENCH_DIR/python/$1
  shift
  [ -e "$folder/installed" ] && return
  python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet "$@"
  touch "$folder/installed"
}

install base duckdb pytz
if [ $# = 0 ] || [[ " $* " == *" peers "* ]]; then
  install dbt dbt-duckdb 'dbt-core<1.12' # 1.12 downloads from GitHub while it is installed.
  install dlt 'dlt[duckdb,parquet]' pyarrow
  install sqlmesh sqlmesh
fi
scripts/with-servers.sh "$BENCH_DIR/python/base/bin/python" benches/main.py "$@"
