"""What a night costs with a lake or a published folder, and what reading a lake costs after a year."""

import statistics
import subprocess
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from loaders import PEERS, Loader, annals, program
from measure import ANNALS, REPEATS, ROOT, ROWS, Cost, compare, fresh, medians, note, report, require, run
from workload import Days, connect, two_days

FORMATS = ("delta", "iceberg")
MERGE = Loader(
    "deltalake", lambda day, file, _: [program("lake", "python"), PEERS / "with_deltalake.py", file, f"2024-01-0{day}"]
)


def sinks(*formats: str) -> str:
    """A config that sends every table to a folder of each format's name."""
    return "".join(f"[sinks.{name}]\npath = '{name}'\nformat = '{name}'\ntables = ['*']\n" for name in formats)


def scan(table_format: str, folder: Path, warehouse: Path) -> float:
    """The seconds that reading the table takes. It must have the warehouse's versions."""
    reader = [str(program("lake", "python")), str(PEERS / "read_lake.py"), table_format, str(folder)]
    seconds, *digest = subprocess.check_output(reader, text=True).split()
    with connect(warehouse) as db:
        (held,) = db.sql(
            "SELECT count(*), count(valid_to), sum(hash(id, street, balance, updated_at)) FROM t"
        ).fetchall()
    require(digest == [str(number) for number in held], str(folder))
    return float(seconds)


def second_in_place(loader: Loader, days: Days) -> Cost:
    """Day 2 in the folder in which day 1 ran, since a lake table and a file of views know where they are."""
    folder, kept = ROOT / "first" / loader.name, ROOT / "first" / f"{loader.name} kept"
    return loader.load(2, days, fresh(folder, like=kept))


def copy_current_rows() -> Cost:
    with connect(ROOT / "first" / "annals" / "warehouse.duckdb") as db:
        started = time.perf_counter()
        db.sql(f"COPY (FROM t WHERE is_current) TO '{fresh(ROOT / 'trial') / 'current.parquet'}'")
        return Cost(time.perf_counter() - started, 0)


def lake() -> None:
    days, first = two_days("plain", ROWS), ROOT / "first"
    with_sinks = [replace(annals(sinks(name)), name=name) for name in FORMATS]
    loaders = [annals(), *with_sinks, replace(annals("publish = 'out'"), name="publish"), MERGE]
    first_loads = []
    for loader in loaders:
        first_loads.append(loader.first(days))
        fresh(first / f"{loader.name} kept", like=first / loader.name)
    trials = (partial(second_in_place, loader, days) for loader in loaders)
    plain, delta, iceberg, published, merge, copy = medians(REPEATS, *trials, copy_current_rows)

    for name, ours, first_load in zip(FORMATS, (delta, iceberg), first_loads[1:], strict=False):
        scan(name, first / name / name / "t", first / "annals" / "warehouse.duckdb")
        work = f"Day 2 with {'a Delta' if name == 'delta' else 'an Iceberg'} sink"
        compare(f"{work}, against day 2", ours, plain, 2)
        compare(f"{work}, against deltalake's MERGE", ours, merge, 1 / 3)
        report(f"{work}, peak MiB", f"first load {first_load}", ours.mebibytes, 500)
    with connect() as db:
        counts = db.sql(f"SELECT count(*), count(valid_to) FROM '{first}/publish/out/t/*/*.parquet'").fetchall()
        merged = subprocess.check_output(
            [program("lake", "python"), PEERS / "read_lake.py", "delta", first / "deltalake" / "delta"]
        )
    require([tuple(map(int, merged.split()[1:3]))] == counts, "the published folder and the MERGE")
    measured = f"{published}, less {plain.seconds:.2f} s, against {copy.seconds:.2f} s"
    work = "What `publish` adds to day 2, against DuckDB's COPY of the current rows"
    report(work, measured, (published.seconds - plain.seconds) / copy.seconds, 1.2)


def report_scans(warehouse: Path, aged: Path, nightly: list[Cost]) -> None:
    """`aged` has the sinks that have followed the warehouse night by night."""
    copy = fresh(ROOT / "fresh-lake")
    (copy / "annals.toml").write_text(sinks(*FORMATS))
    run([ANNALS, "publish", "--warehouse", warehouse], copy)
    for name in FORMATS:
        rounds = [[scan(name, lake / name / "t", warehouse) for lake in (aged, copy)] for _ in range(REPEATS)]
        old, new = (statistics.median(seconds) for seconds in zip(*rounds, strict=True))
        work = f"A scan of the {name.title()} table after a year, against a fresh copy"
        report(work, f"{old:.2f} s against {new:.2f} s", old / new, 1.5)
    seconds = [cost.seconds for cost in nightly]
    note(
        "The mean night of that year with both sinks, seconds",
        f"the slowest {max(seconds):.2f} s",
        statistics.fmean(seconds),
    )
