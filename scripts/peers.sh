# shellcheck shell=bash
# The environment in which dbt, dlt and SQLMesh run.
export BENCH_DIR=${BENCH_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/annals/bench}
# No peer may report to its makers.
export DO_NOT_TRACK=1 DBT_SEND_ANONYMOUS_USAGE_STATS=false DBT_VERSION_CHECK=false RUNTIME__DLTHUB_TELEMETRY=false
export SQLMESH__DISABLE_ANONYMIZED_ANALYTICS=true PIP_DISABLE_PIP_VERSION_CHECK=1
export DLT_DATA_DIR=$BENCH_DIR/dlt SQLMESH_HOME=$BENCH_DIR/sqlmesh TZ=UTC PYTHONDONTWRITEBYTECODE=1
