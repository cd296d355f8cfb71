#!/usr/bin/env bash
# Runs a command with throwaway Postgres and MariaDB servers on loopback, whose URLs are in ANNALS_TEST_SERVERS.
# If MYSQLD and POSTGRES_18 name those servers' binaries, they run too. None is in UTC, so that no test can depend on it.
# If WEED names SeaweedFS's, it serves the buckets `lake` and `whs` at ANNALS_TEST_S3, and an Iceberg catalog of `whs` at
# ANNALS_TEST_CATALOG.
set -euo pipefail

PATH=$PATH:/usr/sbin:$(find /usr/lib/postgresql -maxdepth 2 -name bin 2>/dev/null | sort -V | tail -n 1)
for program in initdb postgres mariadb-install-db mariadbd openssl; do
  command -v "$program" >/dev/null || { echo "error: $program is missing; install postgresql, mariadb-server and openssl" >&2; exit 1; }
done

folder=$(mktemp -d)
servers=()
stop() {
  # Nothing in them is worth a clean shutdown.
  {
    for server in "${servers[@]}"; do pkill -KILL -P "$server" || true; kill -KILL "$server" || true; done
    wait || true
  } 2>/dev/null
  rm -rf "$folder"
}
trap stop EXIT

openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext subjectAltName=DNS:localhost \
  -addext basicConstraints=CA:FALSE -keyout "$folder/key.pem" -out "$folder/cert.pem" 2>/dev/null
owner=()
if [ "$(id -u)" = 0 ]; then # The servers refuse to run as root.
  chown -R nobody "$folder"
  owner=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
fi
port=$((20000 + RANDOM % 10000))

# serve NAME WORDS COMMAND...: starts a server, and waits until its log has the words.
serve() {
  local log=$folder/$1.log ready=$2
  shift 2
  "${owner[@]}" env -C "$folder" "$@" >"$log" 2>&1 &
  servers+=($!)
  until grep -qs "$ready" "$log"; do
    kill -0 $! 2>/dev/null || { cat "$log" >&2; exit 1; }
    sleep 0.1
  done
}

quietly() { "${owner[@]}" env -C "$folder" "$@" >"$folder/setup.log" 2>&1 || { cat "$folder/setup.log" >&2; exit 1; }; }

# serve_postgres NAME PORT BINARY
serve_postgres() {
  quietly TZ=America/Los_Angeles "$(dirname "$3")/initdb" --no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C "$1"
  serve "$1" "ready to accept connections" "$3" -D "$1" -h 127.0.0.1 -p "$2" -k "$folder" -F \
    -c wal_level=logical -c max_replication_slots=256 -c max_prepared_transactions=4 \
    -c ssl=on -c ssl_cert_file="$folder/cert.pem" -c ssl_key_file="$folder/key.pem"
}

serve_postgres postgres "$port" "$(command -v postgres)"
urls="postgres://postgres@127.0.0.1:$port"

mysql_options=(--bind-address=127.0.0.1 --default-time-zone=-08:00 --innodb-flush-log-at-trx-commit=0
  --ssl-cert="$folder/cert.pem" --ssl-key="$folder/key.pem" --character-set-server=utf8mb4
  --log-bin=binlog --binlog-format=ROW --binlog-row-metadata=FULL)
quietly mariadb-install-db --no-defaults --datadir="$folder/mariadb" --auth-root-authentication-method=normal --skip-test-db
serve mariadb "ready for connections" mariadbd --no-defaults --datadir="$folder/mariadb" --port=$((port + 1)) \
  --socket="$folder/mariadb.sock" "${mysql_options[@]}"
urls+=" mariadb://root@127.0.0.1:$((port + 1))"

if [ -n "${MYSQLD:-}" ]; then
  quietly "$MYSQLD" --no-defaults --initialize-insecure --datadir="$folder/mysql"
  serve mysql "mysqld: ready for connections" "$MYSQLD" --no-defaults --datadir="$folder/mysql" --port=$((port + 2)) \
    --socket="$folder/mysql.sock" --mysqlx=OFF --sync-binlog=0 "${mysql_options[@]}"
  urls+=" mysql://root@127.0.0.1:$((port + 2))"
fi

if [ -n "${POSTGRES_18:-}" ]; then
  serve_postgres postgres-18 $((port + 3)) "$POSTGRES_18"
  urls+=" postgres://postgres@127.0.0.1:$((port + 3))"
fi

if [ -n "${WEED:-}" ]; then
  keys='{"accessKey": "key", "secretKey": "secret"}'
  echo '{"identities": [{"name": "test", "credentials": ['"$keys"'], "actions": ["Admin"]}]}' >"$folder/keys.json"
  quietly mkdir seaweedfs
  ports=(-s3.port.iceberg=$((port + 4)))
  next=$((port + 5))
  for part in master volume filer s3; do
    ports+=("-$part.port=$next" "-$part.port.grpc=$((next + 1))")
    next=$((next + 2))
  done
  serve seaweedfs "Start Iceberg" "$WEED" server -dir=seaweedfs -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
    -master.volumeSizeLimitMB=64 -volume.max=100 -filer -s3 -s3.config=keys.json "${ports[@]}"
  printf '%s\n' 's3.bucket.create -name lake' 's3tables.bucket -create -name whs -account 000000000000' |
    quietly "$WEED" shell "-master=127.0.0.1:$((port + 5)).$((port + 6))"
  export ANNALS_TEST_S3=http://127.0.0.1:$((port + 11)) ANNALS_TEST_CATALOG=http://127.0.0.1:$((port + 4))
fi

ANNALS_TEST_SERVERS=$urls ANNALS_TEST_CERTIFICATE=$folder/cert.pem "$@"
