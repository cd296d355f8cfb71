#!/usr/bin/env bash
# Installs the debug build, unpacks its archive and installs its wheel, outside the checkout. Each must then play the demo.
set -euo pipefail
cd "$(dirname "$0")/.."

if git ls-files '*/Cargo.toml' '*/src/main.rs' '*/src/bin' | grep -v '^crates/.*/Cargo.toml$'; then
  echo "error: with a second package that has a binary, cargo install --git asks which one is meant" >&2
  exit 1
fi

place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
make install dist wheel PROFILE=debug PREFIX="$place/a prefix" DIST="$place"
cd "$place"
tar -xzf annals-*.tar.gz
python3 -m venv venv
venv/bin/pip install --quiet annals_history-*.whl
unset LD_LIBRARY_PATH PYTHONPATH
for annals in "a prefix/bin/annals" annals-*/annals venv/bin/annals; do
  demo=$(mktemp -d -p .)
  "./$annals" demo "$demo" >/dev/null
done
venv/bin/python -c 'import annals, sys; assert annals.open(sys.argv[1]).show("customers").num_rows > 0' "$demo/annals.toml"
