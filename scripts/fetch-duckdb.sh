#!/bin/sh
# Puts DuckDB's prebuilt library into the folder $1, from the npm package that its makers publish.
set -eu

version=2.0.0-r.1
case "$(uname -s)-$(uname -m)" in
  Linux-x86_64) platform=linux-x64 sha256=2f9b6e86ad150db10be37ba9488840ef80d13e5bc19cc9c38a67f0969ef3e556 ;;
  Linux-aarch64) platform=linux-arm64 sha256=7beb1a3497a24a5ae4de0fbd530d369ef32c557e64fef2ccf332ae4e1308a2d5 ;;
  Darwin-arm64) platform=darwin-arm64 sha256=8a9423d21189b73bdff0436eebbf42aeaa2ae6b13fc97c0d9ca293e27ba06877 ;;
  Darwin-x86_64) platform=darwin-x64 sha256=ecbc922062aaea4150916e35d242553aa5dcfe22f9009867b27b9c7303bdabec ;;
  *)
    echo "error: DuckDB has no prebuilt library for $(uname -sm); 'cargo build' compiles it instead" >&2
    exit 1
    ;;
esac

mkdir -p "$1"
scratch=$(mktemp -d "$1/fetch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
archive=$scratch/$(cd "$scratch" && npm pack --silent "@duckdb/node-bindings-$platform@$version")

found=$( (sha256sum "$archive" 2>/dev/null || shasum -a 256 "$archive") | cut -d ' ' -f 1)
if [ "$found" != "$sha256" ]; then
  echo "error: the DuckDB package has SHA-256 $found, not the pinned $sha256" >&2
  exit 1
fi
tar -xzf "$archive" -C "$scratch"
mv "$scratch"/package/libduckdb.* "$1/"
