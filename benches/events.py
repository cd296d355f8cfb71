"""Change events beyond memory: one file or transaction of 2 GB, and a batch after many that were delivered."""

from functools import partial
from pathlib import Path

from databases import execute, mariadb, psql, url
from growth import export
from logs import Client
from measure import ANNALS, REPEATS, ROOT, Command, Cost, compare, fresh, medians, most_mebibytes, report, require, run
from workload import connect

MEMORY_LIMIT = 500
CONFIG = f"memory_limit = '{MEMORY_LIMIT}MB'\n"
# Each makes 2 GB.
EVENTS_IN_A_FILE = 4_000_000
ROWS_IN_A_TRANSACTION = 4_000_000
LOAD = ("load", "t", "events.json", "--key", "id", "--format", "debezium")


def write_events(folder: Path, first: int, count: int, padding: int = 1, order: str = "") -> None:
    """Updates of 50,000 keys in turn, from Postgres."""
    query = f"""
        SELECT 'u' AS op, NULL AS before, {{id: n % 50000, v: n, name: repeat(md5(n::TEXT), {padding})}} AS after,
               {{connector: 'postgresql', "table": 't', ts_ms: 1704067200000 + n, txId: n, lsn: n}} AS source
        FROM range({first}, {first + count}) r(n) {order}"""
    export(folder / "events.json", query, "(FORMAT json)")


def versions(folder: Path) -> int:
    with connect(folder / "warehouse.duckdb") as db:
        return int(db.sql("SELECT count(*) FROM t").fetchall()[0][0])


def report_memory(work: str, cost: Cost) -> None:
    limited = f'MiB for {work}, with `memory_limit = "{MEMORY_LIMIT}MB"`'
    report(limited, str(cost), cost.mebibytes, most_mebibytes(MEMORY_LIMIT))


def huge_file(layout: str, order: str) -> None:
    folder = fresh(ROOT / "trial")
    (folder / "annals.toml").write_text(CONFIG)
    write_events(folder, 0, EVENTS_IN_A_FILE, 11, order)
    cost = run([ANNALS, *LOAD], folder)
    require(versions(folder) == EVENTS_IN_A_FILE, "a version for each event")
    report_memory(f"a Debezium file of {(folder / 'events.json').stat().st_size / 1e9:.1f} GB, {layout}", cost)


def huge_export(name: str, load_format: str, query: str) -> None:
    """`query` gives the export's rows from `changes`, which are updates of 50,000 keys in turn."""
    folder = fresh(ROOT / "trial")
    (folder / "annals.toml").write_text(CONFIG)
    changes = f"""
        SELECT n, n % 50000 AS id, repeat(md5(n::TEXT), 12) AS v, TIMESTAMP '2024-01-01' + to_seconds(n) AS t
        FROM range({EVENTS_IN_A_FILE}) r(n)"""
    export(folder / "export.csv", f"WITH changes AS ({changes}) {query}")
    cost = run([ANNALS, "load", "t", "export.csv", "--key", "id", "--format", load_format], folder)
    require(versions(folder) == EVENTS_IN_A_FILE, "a version for each event")
    report_memory(f"{name} of {(folder / 'export.csv').stat().st_size / 1e9:.1f} GB", cost)


def huge_transaction(work: str, source: str, client: Client, writes: str, is_deferrable: bool = False) -> None:
    folder = fresh(ROOT / "trial")
    (folder / "annals.toml").write_text(
        f"{CONFIG}[sources.db]\nurl = '{source}'\n[tables.t]\nfrom = 'huge'\ncapture = 'log'\nverify = 'off'"
    )
    rest = "DEFERRABLE, v text); ALTER TABLE huge REPLICA IDENTITY FULL" if is_deferrable else ", v text)"
    execute(client(f"CREATE TABLE huge (id bigint PRIMARY KEY {rest}; INSERT INTO huge VALUES (0, '')"))
    run([ANNALS, "capture", "install"], folder)
    run([ANNALS, "run"], folder)
    execute(client(writes))
    cost = run([ANNALS, "run"], folder)
    require(versions(folder) == ROWS_IN_A_TRANSACTION + 1, "a version for each row")
    report_memory(f"one transaction of 2 GB in {work}", cost)
    run([ANNALS, "capture", "uninstall"], folder)
    execute(client("DROP TABLE huge"))


def huge() -> None:
    huge_file("in order", "")
    huge_file("one partition after another", "ORDER BY n % 4, n")
    huge_export(
        "an export of a SQL Server change table",
        "sqlserver-cdc",
        """SELECT printf('0x%020X', n + 1) AS "__$start_lsn", "__$start_lsn" AS "__$seqval", 4 AS "__$operation", id, v,
                  t AS tran_end_time FROM changes""",
    )
    huge_export(
        "an export of LogMiner",
        "logminer",
        """SELECT n + 1 AS SCN, SCN AS START_SCN, SCN AS COMMIT_SCN, t AS COMMIT_TIMESTAMP, n AS XID,
                  3 AS OPERATION_CODE,
                  format('update "S"."T" set "V" = ''{}'' where "ID" = ''{}'';', v, id) AS SQL_REDO FROM changes""",
    )
    insert = "INSERT INTO huge SELECT seq, repeat(md5(concat(seq)), 16) FROM"
    in_postgres = f"{insert} generate_series(1, {ROWS_IN_A_TRANSACTION}) s(seq)"
    huge_transaction("Postgres's log", url("postgres"), psql, in_postgres)
    huge_transaction("Postgres's log, with a deferrable key", url("postgres"), psql, in_postgres, is_deferrable=True)
    execute(mariadb("--execute=CREATE DATABASE huge"))
    source = f"{url('mariadb')}/huge"

    def client(sql: str) -> Command:
        return mariadb("--database=huge", f"--execute={sql}")

    huge_transaction("MariaDB's log", source, client, f"{insert} seq_1_to_{ROWS_IN_A_TRANSACTION}")
    dump = ROOT / "dump.sql"
    write_dump(dump)
    huge_transaction("MariaDB's log, with as much text in its statements", source, client, f"source {dump}")
    dump.unlink()


def write_dump(path: Path) -> None:
    """One transaction of INSERTs that spell out their rows, 50 kB each."""
    with path.open("w") as file:
        print("BEGIN;", file=file)
        for first in range(1, ROWS_IN_A_TRANSACTION, 100):
            rows = ",".join(f"({n},'{f'{n:032}' * 16}')" for n in range(first, first + 100))
            print(f"INSERT INTO huge VALUES {rows};", file=file)
        print("COMMIT;", file=file)


def next_batch(after: Path) -> Cost:
    return run([ANNALS, *LOAD], fresh(ROOT / "trial", like=after))


def delivered() -> None:
    trials = []
    for count in (10_000_000, 100_000):
        folder = fresh(ROOT / f"delivered-{count}")
        write_events(folder, 0, count)
        run([ANNALS, *LOAD], folder)
        write_events(folder, count, 10_000)
        trials.append(partial(next_batch, folder))
    many, few = medians(REPEATS, *trials)
    compare("A batch of 10,000 events after 10 million, against one after 100,000", many, few, 1.5)
