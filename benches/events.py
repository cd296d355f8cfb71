"""Change events beyond memory: one file or transaction of 2 GB, and a batch after many that were delivered."""

from functools import partial
from pathlib import Path

from databases import execute, mariadb, psql, url
from growth import export, most_mebibytes
from logs import Client
from measure import ANNALS, REPEATS, ROOT, Cost, compare, fresh, medians, report, require, run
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


def huge_transaction(server: str, source: str, client: Client, numbers: str) -> None:
    folder = fresh(ROOT / "trial")
    (folder / "annals.toml").write_text(
        f"{CONFIG}[sources.db]\nurl = '{source}'\n[tables.t]\nfrom = 'huge'\ncapture = 'log'\nverify = 'off'"
    )
    execute(client("CREATE TABLE huge (id bigint PRIMARY KEY, v text); INSERT INTO huge VALUES (0, '')"))
    run([ANNALS, "capture", "install"], folder)
    run([ANNALS, "run"], folder)
    execute(client(f"INSERT INTO huge SELECT seq, repeat(md5(concat(seq)), 16) FROM {numbers}"))
    cost = run([ANNALS, "run"], folder)
    require(versions(folder) == ROWS_IN_A_TRANSACTION + 1, "a version for each row")
    report_memory(f"one transaction of 2 GB in {server}'s log", cost)
    run([ANNALS, "capture", "uninstall"], folder)
    execute(client("DROP TABLE huge"))


def huge() -> None:
    huge_file("in order", "")
    huge_file("one partition after another", "ORDER BY n % 4, n")
    huge_transaction("Postgres", url("postgres"), psql, f"generate_series(1, {ROWS_IN_A_TRANSACTION}) s(seq)")
    execute(mariadb("--execute=CREATE DATABASE huge"))
    huge_transaction(
        "MariaDB",
        f"{url('mariadb')}/huge",
        lambda sql: mariadb("--database=huge", f"--execute={sql}"),
        f"seq_1_to_{ROWS_IN_A_TRANSACTION}",
    )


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
