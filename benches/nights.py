"""A year of nightly snapshots, in each of which 1% of the rows change."""

from datetime import date, timedelta
from pathlib import Path
from statistics import fmean

import lake
from measure import ANNALS, REPEATS, ROOT, ROWS, Command, Cost, compare, fresh, medians, report, require, run
from workload import connect, customers, digest

HELD_BACK = 180
# Row groups are merged on every seventh night, so a night's cost is the mean of a week.
WEEK = 7


def day(night: int) -> date:
    return date(2024, 1, 1) + timedelta(night)


def nights() -> None:
    db = connect()
    db.sql(f"CREATE TABLE customers AS {customers(ROWS // 5)}")
    files = fresh(ROOT / "night-files")

    def export(night: int) -> Path:
        path = files / f"{day(night)}.parquet"
        balance = f"CAST(balance + (fate % 100 + {night}) // 100 AS DECIMAL(12, 2)) AS balance"
        db.sql(f"COPY (SELECT * EXCLUDE (fate) REPLACE ({balance}) FROM customers) TO '{path}'")
        return path

    def load(file: Path, folder: Path) -> Cost:
        return run([ANNALS, "load", "t", file, "--key", "id"], folder)

    year, young, trial = fresh(ROOT / "year"), ROOT / "young", ROOT / "trial"
    aged, nightly_costs = fresh(ROOT / "aged-lake"), []
    (aged / "annals.toml").write_text(lake.sinks(*lake.FORMATS))
    for night in range(1, 366):
        if night != HELD_BACK:
            file = export(night)
            command: Command = [ANNALS, "load", "t", file, "--key", "id", "--warehouse", year / "warehouse.duckdb"]
            nightly_costs.append(run(command, aged))
            file.unlink()
        if night == 1:
            fresh(young, like=year)
    lake.report_scans(year / "warehouse.duckdb", aged, nightly_costs[1:])
    second, following = ([export(first + night) for night in range(WEEK)] for first in (2, 366))
    late = export(HELD_BACK)

    def mean(nightly: list[Path], after: Path) -> Cost:
        folder = fresh(trial, like=after)
        costs = [load(file, folder) for file in nightly]
        return Cost(fmean(cost.seconds for cost in costs), max(cost.mebibytes for cost in costs))

    early, in_order, spliced = medians(
        REPEATS, lambda: mean(second, young), lambda: mean(following, year), lambda: mean([late], year)
    )
    with connect(trial / "warehouse.duckdb") as warehouse:
        stored = digest(warehouse, f"t_as_of('{day(HELD_BACK)}')")
        require(stored == digest(warehouse, f"'{late}'"), "the late snapshot")
    compare("A late snapshot into a year of them, against the next night's", spliced, in_order, 3)
    compare("The week after a year, against nights 2 to 8", in_order, early, 1.5)

    copy = fresh(trial) / "copy.duckdb"
    db.sql(f"ATTACH '{year / 'warehouse.duckdb'}' AS year (READ_ONLY)")
    db.sql(f"ATTACH '{copy}' AS copy (STORAGE_VERSION 'v1.4.0'); COPY FROM DATABASE year TO copy; DETACH copy")
    used, needed = ((path.stat().st_size >> 20) for path in (year / "warehouse.duckdb", copy))
    report("The file after a year, against a fresh copy", f"{used} MiB against {needed} MiB", used / needed, 1.5)
