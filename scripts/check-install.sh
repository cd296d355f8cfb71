#!/usr/bin/env bash
# Installs the debug build, and unpacks its archive, outside the checkout. Each must then play the demo.
set -euo pipefail
cd "$(dirname "$0")/.."

if git ls-files '*/Cargo.toml' '*/src/main.rs' '*/src/bin' | grep -v '^crates/.*/Cargo.toml$'; then
  echo "error: with a second package that has a binary, cargo install --git asks which one is meant" >&2
  exit 1
fi

place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
make install dist PROFILE=debug PREFIX="$place/a prefix" DIST="$place"
cd "$place"
tar -xzf annals-*.tar.gz
for annals in "a prefix/bin/annals" annals-*/annals; do
  env -u LD_LIBRARY_PATH "./$annals" demo "$(mktemp -d -p .)" >/dev/null
done
