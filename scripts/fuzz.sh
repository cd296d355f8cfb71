#!/usr/bin/env bash
# Fuzzes the named parsers, or all, for FUZZ_SECONDS each. A finding is written beside its parser's seeds, where
# `make test` replays it.
set -euo pipefail
cd "$(dirname "$0")/.."

[ $# -gt 0 ] || set -- fixtures/fuzz/*
export LD_LIBRARY_PATH=${DUCKDB_LIB_DIR:-}
for parser in "${@##*/}"; do
  mkdir -p "fuzz/corpus/$parser"
  # A sanitizer needs nightly Rust, and the parsers have no unsafe code.
  PARSER=$parser cargo fuzz run --sanitizer none --codegen-units 16 parser "fuzz/corpus/$parser" "fixtures/fuzz/$parser" -- \
    -max_total_time="${FUZZ_SECONDS:-600}" -timeout=20 -artifact_prefix="fixtures/fuzz/$parser/"
done
