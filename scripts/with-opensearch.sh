#!/usr/bin/env bash
# Runs a command with a throwaway OpenSearch on loopback, whose URL is in ANNALS_TEST_SEARCH.
# OPENSEARCH names the program in an environment of conda-forge's, which has its Java too.
set -euo pipefail
home=$(dirname "$(realpath "${OPENSEARCH:?it must name bin/opensearch}")")/..

folder=$(mktemp -d)
trap '{ kill -KILL "$server" && wait; } 2>/dev/null || true; rm -rf "$folder"' EXIT
# It writes beside its own files, so it gets a folder of its own.
cp -RL "$home"/{bin,config} "$folder"
ln -s "$home"/{agent,lib,modules} "$folder"
mkdir "$folder"/{logs,plugins}
owner=()
if [ "$(id -u)" = 0 ]; then # It refuses to run as root.
  chown -R nobody "$folder"
  owner=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
fi
port=$((30000 + RANDOM % 2000))

# The tests' requests are few and small, so compiling them well would take longer than running them.
"${owner[@]}" env -C "$folder" OPENSEARCH_JAVA_HOME="$(dirname "$OPENSEARCH")/../lib/jvm" OPENSEARCH_TMPDIR="$folder" \
  OPENSEARCH_JAVA_OPTS='-Xms512m -Xmx512m -XX:TieredStopAtLevel=1' bin/opensearch \
  -Ediscovery.type=single-node -Enetwork.host=127.0.0.1 -Ehttp.port=$port -Etransport.port=$((port + 1)) \
  -Ecluster.routing.allocation.disk.threshold_enabled=false >"$folder/log" 2>&1 &
server=$!
until grep -qs 'recovered \[0\] indices' "$folder/log" && grep -qs '] started' "$folder/log"; do
  kill -0 "$server" 2>/dev/null || { cat "$folder/log" >&2; exit 1; }
  sleep 0.2
done

ANNALS_TEST_SEARCH=http://127.0.0.1:$port "$@"
