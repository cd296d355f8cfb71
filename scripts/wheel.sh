#!/usr/bin/env bash
# Builds the wheel annals-history in the folder $1. `make wheel` calls it, with TARGET, TOOLS and DUCKDB_LIB_DIR.
# zig links the command against glibc 2.28, so that it runs on older systems than this one.
# With PROFILE=debug the wheel holds the debug build instead, and is only for this machine.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "$(uname -s)" != Linux ] || [ -z "${DUCKDB_LIB_DIR:-}" ]; then
  echo "error: the wheel is built on Linux, with npm. Elsewhere, use make install" >&2
  exit 1
fi
[ -x "$TOOLS/bin/pip" ] || python3 -m venv "$TOOLS"
PATH=$TOOLS/bin:$PATH
pip install --quiet hatchling wheel

machine=$(uname -m)
if [ "${PROFILE:-}" = debug ]; then
  binary=$TARGET/debug/annals platform=linux_$machine
else
  pip install --quiet 'ziglang==0.17.*' 'cargo-zigbuild==0.24.*'
  # ODBC is left out, since its drivers are registered with the machine's own driver manager.
  LIBZ_SYS_STATIC=1 cargo zigbuild --locked --release --no-default-features --features kafka,vendored-openssl \
    --target "$machine-unknown-linux-gnu.2.28"
  binary=$TARGET/$machine-unknown-linux-gnu/release/annals platform=manylinux_2_28_$machine
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cp -R Cargo.toml python "$stage"
install -D -t "$stage/python/annals/bin" "$binary" "$DUCKDB_LIB_DIR/libduckdb.so"
strip "$stage/python/annals/bin/annals"
(cd "$stage/python" && hatchling build -t wheel -d "$stage" 2>&1 | sed "/\.whl$/d")
name=$(wheel tags --remove --platform-tag "$platform" "$stage"/*.whl)
mkdir -p "$1"
rm -f "$1"/annals_history-*.whl
mv "$stage/$name" "$1"
echo "$1/$name"
