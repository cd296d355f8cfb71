"""A load from a table in Python's memory, against one from Parquet."""

import os
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from measure import ANNALS, REPEATS, ROOT, ROWS, Cost, fresh, medians, report, require
from workload import connect, digest, two_days

import annals


def arrow() -> None:
    os.environ["PATH"] = f"{ANNALS.parent}{os.pathsep}{os.environ['PATH']}"
    file = two_days("plain", ROWS).files[0]

    def load(data: pa.Table | Path) -> Cost:
        warehouse = fresh(ROOT / "trial") / "warehouse.duckdb"
        os.sync()
        started = time.perf_counter()
        annals.open(warehouse=warehouse).load("t", data, key="id")
        seconds = time.perf_counter() - started
        with connect(warehouse) as db:
            require(digest(db, "t") == digest(db, f"'{file}'"), f"the rows from a {type(data).__name__}")
        return Cost(seconds, 0)

    table = pq.read_table(file)
    from_arrow, from_parquet = medians(REPEATS, lambda: load(table), lambda: load(file))
    measured = f"{from_arrow.seconds:.2f} s against {from_parquet.seconds:.2f} s"
    report(
        "A first load from Arrow in Python, against Parquet", measured, from_arrow.seconds / from_parquet.seconds, 1.3
    )
