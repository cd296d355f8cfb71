"""Databases behind a relay that delays or throttles each connection."""

import asyncio
import threading
import time
from functools import partial
from urllib.parse import urlsplit

from databases import execute, fill_postgres, first_run, mariadb, next_run, psql, url
from measure import ANNALS, REPEATS, ROOT, ROWS, Cost, fresh, medians, report, require, run
from workload import connect, digest

TABLES = 100
ROUND_TRIP = 0.02
BYTES_A_SECOND = 8 << 20


class Relay:
    """It delays what passes in either direction by half of `round_trip`, and lets `rate` bytes a second through."""

    def __init__(self, target: str) -> None:
        self.round_trip, self.rate = 0.0, float("inf")
        self.port = urlsplit(target).port
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", 0))
        self.url = target.replace(f":{self.port}", f":{server.sockets[0].getsockname()[1]}")
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port, limit=1 << 20)
        await asyncio.gather(self.carry(reader, far_writer), self.carry(far_reader, writer), return_exceptions=True)

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        loop, free_at = asyncio.get_running_loop(), 0.0
        try:
            while data := await reader.read(1 << 18):
                # A sleep that overruns is made up for, but an idle link saves up no more than that.
                free_at = max(free_at, time.monotonic() - 0.01) + len(data) / self.rate
                await asyncio.sleep(max(0, free_at - time.monotonic()))
                loop.call_later(self.round_trip / 2, writer.write, data)
                await writer.drain()
        finally:
            loop.call_later(self.round_trip, writer.close)


def quiet_tables(server: str, relay: Relay, database: str) -> None:
    for how, settings, read in [
        ("snapshot", "", 100),
        ("timestamp", "capture = 'timestamp'\nupdated = 'updated_at'", 0),
    ]:
        sections = "".join(f"[tables.quiet_{number}]\n{settings}\n" for number in range(TABLES))
        relay.round_trip = 0
        folder = first_run(relay.url + database, sections)

        def night(round_trip: float) -> Cost:
            relay.round_trip = round_trip
            return next_run(folder, f"quiet_{TABLES - 1}", read, 0)  # noqa: B023

        near, far = medians(REPEATS, partial(night, 0), partial(night, ROUND_TRIP))
        work = f"{TABLES} quiet {server} tables by `{how}` behind 20 ms, round trips waited for a table"
        report(work, f"{far} against {near}", (far.seconds - near.seconds) / ROUND_TRIP / TABLES, 1)


def latency() -> None:
    names = [f"quiet_{number}" for number in range(TABLES)]
    rows = "SELECT id, md5(id::text) AS name, TIMESTAMP '2024-01-01' AS updated_at FROM generate_series(1, 100) id"
    execute(psql(*(f"CREATE TABLE {name} AS {rows}; ALTER TABLE {name} ADD PRIMARY KEY (id)" for name in names)))
    table = "(id INT PRIMARY KEY, name TEXT, updated_at DATETIME)"
    rows = "SELECT seq AS id, md5(seq) AS name, '2024-01-01' AS updated_at FROM seq_1_to_100"
    creation = "".join(f"CREATE TABLE {name} {table} {rows};" for name in names)
    execute(mariadb(f"--execute=CREATE DATABASE quiet; USE quiet; {creation}"))
    quiet_tables("Postgres", Relay(url("postgres")), "")
    quiet_tables("MariaDB", Relay(url("mariadb")), "/quiet")


def throttled() -> None:
    file, relay = fill_postgres("throttled", ROWS // 5), Relay(url("postgres"))
    relay.rate = BYTES_A_SECOND

    def first_load(connections: int) -> Cost:
        folder = fresh(ROOT / "trial")
        source = f"[sources.db]\nurl = '{relay.url}'\ntimezone = 'UTC'\nconnections = {connections}"
        (folder / "annals.toml").write_text(f"{source}\n[tables.throttled]")
        cost = run([ANNALS, "run"], folder)
        with connect(folder / "warehouse.duckdb") as db:
            require(digest(db, "throttled") == digest(db, f"'{file}'"), f"the rows with {connections} connections")
        return cost

    one, four = medians(min(REPEATS, 3), partial(first_load, 1), partial(first_load, 4))
    work = "A first load at 8 MiB/s a connection, times as fast with 4 connections as with 1"
    report(work, f"{four} against {one}", one.seconds / four.seconds, at_least=3)
