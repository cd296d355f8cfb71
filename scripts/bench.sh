#!/usr/bin/env bash
# Installs each peer in a Python environment of its own, and runs the benchmarks that the arguments name, or all.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/peers.sh
. scripts/peers.sh

install() {
  local folder=$BENCH_DIR/python/$1
  shift
  [ "$(cat "$folder/installed" 2>/dev/null)" = "$*" ] && return
  python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet "$@"
  echo "$*" >"$folder/installed"
}

install base duckdb pytz pyarrow
if [ $# = 0 ] || [[ " $* " == *" peers "* ]]; then
  install dbt dbt-duckdb 'dbt-core<1.12' # 1.12 downloads from GitHub while it is installed.
  install dlt 'dlt[duckdb,parquet]' pyarrow
  install sqlmesh sqlmesh
fi
if [ $# = 0 ] || [[ " $* " =~ \ (lake|nights)\  ]]; then
  install lake deltalake 'pyiceberg[pyarrow]' duckdb pytz
fi
if [ $# = 0 ] || [[ " $* " == *" engines "* ]]; then
  install spark 'pyspark==4.3.*'
fi
PYTHONPATH=$PWD/python scripts/with-servers.sh "$BENCH_DIR/python/base/bin/python" benches/main.py "$@"
