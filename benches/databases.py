"""Reading from Postgres, MariaDB and MySQL, whose URLs scripts/with-servers.sh gives."""

import json
import os
import subprocess
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from loaders import annals
from measure import (
    ANNALS,
    CLOSE_REPEATS,
    REPEATS,
    ROOT,
    ROWS,
    Command,
    Cost,
    compare,
    fresh,
    medians,
    note,
    report,
    require,
    run,
)
from workload import COLUMNS, connect, digest, two_days

DEFINITION = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
SMALL_TABLES = 200


def url(scheme: str) -> str:
    return next(url for url in os.environ["ANNALS_TEST_SERVERS"].split() if url.startswith(scheme))


def psql(*statements: str) -> Command:
    options = ["-XqAt", "-v", "ON_ERROR_STOP=1", *(f"--command={statement}" for statement in statements)]
    return ["psql", *options, url("postgres")]


def mariadb(*options: str, scheme: str = "mariadb") -> Command:
    port = urlsplit(url(scheme)).port
    return ["mariadb", "--no-defaults", "--host=127.0.0.1", f"--port={port}", "--user=root", *options]


def execute(command: Command) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def to_nowhere(command: Command) -> Command:
    return ["sh", "-c", 'exec "$@" >/dev/null', "sh", *command]


def fill_postgres(table: str, rows: int) -> Path:
    file = two_days("csv", rows, suffix="csv").files[0]
    create, copy = f"CREATE TABLE {table} ({DEFINITION})", f"\\copy {table} FROM '{file}' CSV HEADER"
    execute(psql(create, copy, f"ALTER TABLE {table} ADD PRIMARY KEY (id)", f"VACUUM FREEZE ANALYZE {table}"))
    return file


def first_run(source: str, tables: str) -> Path:
    folder = fresh(ROOT / "polled")
    (folder / "annals.toml").write_text(f"[sources.db]\nurl = '{source}'\ntimezone = 'UTC'\n{tables}")
    run([ANNALS, "run"], folder)
    return folder


def next_run(after: Path, table: str, read: int, changed: int) -> Cost:
    folder = fresh(ROOT / "trial", like=after)
    cost = run([ANNALS, "run"], folder)
    with connect(folder / "warehouse.duckdb") as db:
        last = f"FROM _annals.runs WHERE table_name = '{table}' ORDER BY run DESC LIMIT 1"
        counts = db.sql(f"SELECT read, inserted + updated + deleted {last}").fetchall()
    require(counts == [(read, changed)], f"{table} read and changed {counts}")
    return cost


def unchanged(work: str, source: str, file: Path, client: Command, repeats: int = REPEATS) -> None:
    folder = first_run(source, "[tables.customers]")
    with connect(folder / "warehouse.duckdb") as db:
        require(digest(db, "customers") == digest(db, f"'{file}'"), work)
    ours, theirs = medians(
        repeats, partial(next_run, folder, "customers", ROWS // 5, 0), partial(run, to_nowhere(client), folder)
    )
    compare(work, ours, theirs, 1.5)


def postgres() -> None:
    file = fill_postgres("customers", ROWS // 5)
    copy = psql("COPY customers TO STDOUT (FORMAT binary)")
    unchanged("Postgres, an unchanged snapshot, against psql's binary COPY", url("postgres"), file, copy, CLOSE_REPEATS)


def fill_mariadb(database: str, table: str, scheme: str = "mariadb") -> Path:
    file = two_days("csv", ROWS // 5, suffix="csv").files[0]
    fields = ", ".join(COLUMNS).replace("active", "@active")
    fill = f"""SET GLOBAL local_infile = 1; SET sql_log_bin = 0; CREATE DATABASE {database}; USE {database};
        CREATE TABLE {table} ({DEFINITION.replace("TIMESTAMP", "DATETIME")}, PRIMARY KEY (id));
        LOAD DATA LOCAL INFILE '{file}' INTO TABLE {table} FIELDS TERMINATED BY ',' IGNORE 1 LINES ({fields})
        SET active = @active = 'true'"""
    execute(mariadb("--local-infile", f"--execute={fill}", scheme=scheme))
    return file


def mysql() -> None:
    for server in ("MariaDB", "MySQL") if os.environ.get("MYSQLD") else ("MariaDB",):
        scheme = server.lower()
        file = fill_mariadb("shop", "customers", scheme)
        # Both use TLS, as annals does wherever the server offers it.
        select = mariadb("--ssl", "--quick", "--execute=SELECT * FROM shop.customers", scheme=scheme)
        unchanged(f"{server}, an unchanged snapshot, against `mysql --quick`", f"{url(scheme)}/shop", file, select)


def variant(of: Path, name: str, old: str, new: str) -> Path:
    """A copy of a project, with one setting changed."""
    folder = fresh(ROOT / name, like=of)
    config = folder / "annals.toml"
    config.write_text(config.read_text().replace(old, new))
    return folder


def a_day_later(folder: Path) -> Path:
    """Dates the last verification a day back, so that the next run is due a night's slice."""
    with connect(folder / "warehouse.duckdb") as db:
        ((stored,),) = db.sql("SELECT cursor FROM _annals.positions").fetchall()
        cursor = json.loads(stored)
        clocks = cursor["verification"]["at"]
        clocks.update(
            {name: (datetime.fromisoformat(at) - timedelta(days=1)).isoformat() for name, at in clocks.items()}
        )
        db.execute("UPDATE _annals.positions SET cursor = ?", [json.dumps(cursor)])
    return folder


def verifying_run(after: Path, table: str, read: int, changed: int, verified: range) -> Cost:
    cost = next_run(after, table, read, changed)
    with connect(ROOT / "trial" / "warehouse.duckdb") as db:
        ((rows,),) = db.sql("SELECT verified FROM _annals.runs ORDER BY run DESC LIMIT 1").fetchall()
    require(rows in verified, f"{table} had {rows} rows verified")
    return cost


def delta() -> None:
    fill_postgres("polled", ROWS)
    execute(psql("CREATE INDEX ON polled (updated_at)"))
    polling = "capture = 'timestamp'\nupdated = 'updated_at'\ndeletes = 'ignore'\n"
    default = a_day_later(first_run(url("postgres"), f"[tables.polled]\n{polling}"))
    unverified = variant(default, "unverified", polling, f"{polling}verify = 'off'\n")
    whole = variant(default, "whole", polling, "overwrite = ['updated_at']\n")
    scattered = f"SELECT generate_series(1, {ROWS}, {ROWS // 1000})"
    stamp = "updated_at = now() AT TIME ZONE 'UTC'"
    execute(psql(f"UPDATE polled SET score = score + 1, {stamp} WHERE id IN ({scattered})"))
    days = two_days("plain", ROWS)
    annals().first(days)
    seventh = range(ROWS // 7, max(ROWS // 6, 102_000))
    poll, day_2, verified, snapshot = medians(
        CLOSE_REPEATS,
        partial(next_run, unverified, "polled", 1000, 1000),
        partial(annals().second, days),
        partial(verifying_run, default, "polled", 1000, 1000, seventh),
        partial(next_run, whole, "polled", ROWS, 1000),
    )
    compare('A poll of 1,000 scattered rows with `verify = "off"`, against day 2', poll, day_2, 0.25)
    note(
        "That poll with a night's verification, as by default",
        f"{verified} against {day_2}",
        verified.seconds / day_2.seconds,
    )
    compare("That poll with a night's verification, against a snapshot of its table", verified, snapshot, 0.25)


def small() -> None:
    names = [f"small_{number}" for number in range(SMALL_TABLES)]
    rows = "SELECT id, md5(id::text) AS name, TIMESTAMP '2024-01-01' AS updated_at FROM generate_series(1, 100) id"
    execute(psql(*(f"CREATE TABLE {name} AS {rows}; ALTER TABLE {name} ADD PRIMARY KEY (id)" for name in names)))

    def quiet_night(how: str, settings: str, read: int) -> tuple[str, str, float]:
        sections = "".join(f"[tables.{name}]\n{settings}\n" for name in names)
        (cost,) = medians(REPEATS, partial(next_run, first_run(url("postgres"), sections), names[-1], read, 0))
        work = f"{SMALL_TABLES} small tables with nothing new, by {how}, ms a table"
        return work, str(cost), 1000 * cost.seconds / SMALL_TABLES

    polling = "capture = 'timestamp'\nupdated = 'updated_at'"
    report(*quiet_night('`timestamp` with `verify = "off"`', f"{polling}\nverify = 'off'", 0), 20)
    note(*quiet_night("`timestamp` with every row verified, as by default", polling, 0))
    report(*quiet_night("`snapshot`", "", 100), 20)
