"""Log capture from Postgres and MariaDB: catching up, and the delay in `--follow`."""

import json
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from databases import execute, fill_mariadb, fill_postgres, mariadb, psql, url
from measure import ANNALS, REPEATS, ROOT, ROWS, Command, Cost, fresh, medians, report, require, run
from workload import COLUMNS, connect

TABLE_ROWS = ROWS // 5
ROWS_A_COMMIT = 100
COMMITS = 20


Client = Callable[[str], Command]
# Each gives the statements of one round, which change ROWS_A_COMMIT rows each, and how many versions they make.
Workload = Callable[[int], tuple[list[str], int]]


def spans(first: int, rows: int) -> list[str]:
    return [f"id > {at} AND id <= {at + ROWS_A_COMMIT}" for at in range(first, first + rows, ROWS_A_COMMIT)]


def updates(lowest: int) -> tuple[list[str], int]:
    """Half of the rows are updated twice. An update costs most, since it stores two rows."""
    half = spans(lowest, TABLE_ROWS // 2)
    return 2 * [f"UPDATE logged SET score = score + 1 WHERE {span}" for span in half], 2 * len(half) * ROWS_A_COMMIT


def mixed(lowest: int) -> tuple[list[str], int]:
    """A third of the rows are copied to new keys and deleted, and another third are updated."""
    third = TABLE_ROWS // 3 // ROWS_A_COMMIT * ROWS_A_COMMIT
    copy = ", ".join(COLUMNS).replace("id", f"id + {TABLE_ROWS}", 1)
    statements = []
    for old, changed in zip(spans(lowest, third), spans(lowest + third, third), strict=True):
        statements.append(f"INSERT INTO logged SELECT {copy} FROM logged WHERE {old}")
        statements.append(f"UPDATE logged SET score = score + 1 WHERE {changed}")
        statements.append(f"DELETE FROM logged WHERE {old}")
    return statements, 2 * third


def numbers(client: Client, select: str) -> list[int]:
    return [int(number) for number in re.findall(rb"-?\d+", subprocess.check_output(client(f"{select} FROM logged")))]


def stored(folder: Path) -> tuple[int, ...]:
    with connect(folder / "warehouse.duckdb") as db:
        return db.sql("SELECT count(*), sum(score) FILTER (is_current), count_if(is_current) FROM logged").fetchall()[0]


def catch_up(client: Client, folder: Path, workload: Workload) -> Cost:
    statements, versions = workload(numbers(client, "SELECT min(id) - 1")[0])
    for at in range(0, len(statements), 400):
        execute(client("".join(f"BEGIN; {statement}; COMMIT;" for statement in statements[at : at + 400])))
    expected = (stored(folder)[0] + versions, *numbers(client, "SELECT sum(score), count(*)"))
    cost = run([ANNALS, "run"], folder)
    require(stored(folder) == expected, f"the log left {stored(folder)}, and not {expected}")
    return cost


def delays(client: Client, folder: Path) -> list[float]:
    """From before the writer connects until another process has read the new value."""
    found, lowest = [], numbers(client, "SELECT min(id)")[0]
    follow: Command = [ANNALS, "run", "--follow", "--output", "jsonl"]
    with subprocess.Popen(follow, cwd=folder, stdout=subprocess.PIPE, text=True) as follower, ExitStack() as ending:
        ending.callback(follower.terminate)
        # The follower also reports its verifications, which change nothing.
        batches = (line for line in map(json.loads, follower.stdout or []) if line["updated"])
        for number in range(COMMITS + 1):
            time.sleep(random.uniform(0.5, 1.5))
            key, started = lowest + random.randrange(TABLE_ROWS), time.perf_counter()
            execute(client(f"UPDATE logged SET score = -1 - {number} WHERE id = {key}"))
            require(next(batches)["updated"] == 1, "a batch")
            ask: Command = [ANNALS, "sql", f"SELECT score FROM logged_current WHERE id = {key}", "--output", "json"]
            require(json.loads(subprocess.check_output(ask, cwd=folder)) == [{"score": -1 - number}], "the new value")
            found.append(time.perf_counter() - started)
    # The first may have waited for the follower to start.
    return found[1:]


def measure(server: str, source: str, client: Client) -> None:
    folder = fresh(ROOT / "logged")
    (folder / "annals.toml").write_text(f"[sources.db]\nurl = '{source}'\n[tables.logged]\ncapture = 'log'")
    run([ANNALS, "capture", "install"], folder)
    run([ANNALS, "run"], folder)
    for workload, name in ((mixed, "inserts, updates and deletes"), (updates, "updates alone")):
        (cost,) = medians(REPEATS, partial(catch_up, client, folder, workload))
        rate = len(workload(0)[0]) * ROWS_A_COMMIT / cost.seconds
        report(f"{server}'s log, catching up on {name}, row events a second", str(cost), rate, at_least=100_000)
    seconds = delays(client, folder)
    work = f"{server}'s log, from commit to visible in `--follow`, seconds at worst"
    report(work, f"median {statistics.median(seconds):.2f} s", max(seconds), 2)
    run([ANNALS, "capture", "uninstall"], folder)


def logs() -> None:
    fill_postgres("logged", TABLE_ROWS)
    measure("Postgres", url("postgres"), psql)
    fill_mariadb("logs", "logged")
    measure("MariaDB", f"{url('mariadb')}/logs", lambda sql: mariadb("-N", "--database=logs", f"--execute={sql}"))
