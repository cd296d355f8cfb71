"""How CPU time and memory grow with ten times the work, in shapes other than that of the main workload."""

import json
import os
import resource
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
from measure import ANNALS, ROOT, Cost, fresh, most_mebibytes, report, run

STRATEGIES = ("new-row", "history-table", "new-column", "change-table", "overwrite")

# It fills a folder for a size, and returns the command that is measured.
Setup = Callable[[Path, int], list[str]]


@dataclass(frozen=True)
class Shape:
    name: str
    usual: int
    setup: Setup
    # In MB.
    memory_limit: int = 300


def annals(folder: Path, line: str) -> None:
    run([ANNALS, *line.split()], folder)


def export(file: Path, query: str, options: str = "") -> None:
    duckdb.sql(f"COPY ({query}) TO '{file}' {options}")


def wide_days(folder: Path, columns: int, rows: int = 200) -> None:
    for day in (1, 2):
        values = (f"(id + {at} + {day} * (id % 50 = 0)::INT)" for at in range(columns - 1))
        cells = (f"{value} AS c{at}" if at % 2 else f"'v' || {value} AS c{at}" for at, value in enumerate(values))
        export(folder / f"2024-01-0{day}.csv", f"SELECT id, {', '.join(cells)} FROM range({rows}) r(id)")


def wide_load(folder: Path, columns: int) -> list[str]:
    wide_days(folder, columns)
    return ["load", "t", "2024-01-01.csv", "--key", "id"]


def wide_read(strategy: str, command: list[str], rows: int = 200) -> Setup:
    def setup(folder: Path, columns: int) -> list[str]:
        wide_days(folder, columns, rows)
        annals(folder, f"load t 2024-01-01.csv 2024-01-02.csv --key id --strategy {strategy}")
        return [*command, "--output", "csv"]

    return setup


def late_row(folder: Path, versions: int) -> list[str]:
    export(
        folder / "all.csv",
        f"SELECT 1 AS id, n AS v, TIMESTAMP '2020-01-01' + to_minutes(n) AS t FROM range({versions}) r(n)",
    )
    (folder / "late.csv").write_text("id,v,t\n1,-1,2020-01-01 00:00:30\n")
    annals(folder, "load t all.csv --key id --delta --time t")
    return ["load", "t", "late.csv", "--delta", "--time", "t"]


def all_changed(days: tuple[int, int, int] | tuple[int, int], key: str = "n") -> Setup:
    def setup(folder: Path, rows: int) -> list[str]:
        for day in days:
            values = f"{key} AS id, n + {day} AS v, md5(n::TEXT) AS name, n % 7 AS kind"
            export(folder / f"2024-01-0{day}.parquet", f"SELECT {values} FROM range({rows}) r(n)")
        for day in days[:-1]:
            annals(folder, f"load t 2024-01-0{day}.parquet --key id")
        return ["load", "t", f"2024-01-0{days[-1]}.parquet"]

    return setup


def events(folder: Path, count: int) -> list[str]:
    with (folder / "events.json").open("w") as file:
        for n in range(count):
            source = {"connector": "postgresql", "table": "t", "ts_ms": 1704067200000 + n, "txId": n, "lsn": n}
            after = {"id": n % 50_000, "v": n, "name": f"name {n}"}
            print(json.dumps({"op": "u", "before": None, "after": after, "source": source}), file=file)
    return ["load", "t", "events.json", "--key", "id", "--format", "debezium"]


def quarantined(folder: Path, rows: int) -> list[str]:
    export(folder / "t.csv", f"SELECT n AS id, if(n = 0, '0', 'bad ' || n) AS v FROM range({rows}) r(n)")
    return ["load", "t", "t.csv", "--key", "id", "--types", "v=bigint", "--on-bad-row", "quarantine"]


def published_night(folder: Path, versions: int) -> list[str]:
    dated = f"SELECT id, n AS v, DATE '2020-01-01' + (31 * n)::INT AS t FROM range(20000) a(id), range({versions}) b(n)"
    export(folder / "all.parquet", dated)
    export(folder / "night.parquet", "SELECT id, -1 AS v, DATE '2024-01-01' AS t FROM range(10) a(id)")
    with (folder / "annals.toml").open("a") as config:
        config.write("publish = 'out'\n")
    annals(folder, "load t all.parquet --key id --delta --time t --strategy change-table")
    return ["load", "t", "night.parquet", "--delta", "--time", "t"]


def long_values(folder: Path, rows: int) -> list[str]:
    export(folder / "t.parquet", f"SELECT n AS id, repeat(md5(n::TEXT), 3125) AS v FROM range({rows}) r(n)")
    return ["load", "t", "t.parquet", "--key", "id"]


def of_format(ending: str, options: str = "") -> Setup:
    def setup(folder: Path, rows: int) -> list[str]:
        query = f"SELECT n AS id, md5(n::TEXT) AS name, n / 4 AS v FROM range({rows}) r(n)"
        if ending == "xlsx":
            annals(folder, "demo shop")
            run([ANNALS, "--warehouse", "shop/warehouse.duckdb", "sql", query, "--to-file", "t.xlsx"], folder)
        else:
            export(folder / f"t.{ending}", query, options)
        return ["load", "t", f"t.{ending}", "--key", "id"]

    return setup


SHAPES = (
    Shape("columns in a first load of 200 rows", 100, wide_load),
    Shape("columns in `history`", 100, wide_read("new-row", ["history", "t", "0"])),
    Shape("columns in `T_changes`", 100, wide_read("change-table", ["sql", "FROM t_changes"], 3)),
    Shape("columns in the `new-column` view", 100, wide_read("new-column", ["sql", "FROM t"], 3)),
    Shape("versions of the key of one late row", 10_000, late_row),
    Shape("rows in a late snapshot that changes all", 100_000, all_changed((1, 3, 2))),
    Shape("text keys, all changed", 200_000, all_changed((1, 2), "md5(n::TEXT)")),
    Shape("events in a Debezium file", 200_000, events, 200),
    Shape("quarantined rows", 200_000, quarantined, 200),
    Shape("versions before a published night under `change-table`", 3, published_night),
    Shape("values of 100 kB in Parquet", 300, long_values),
    Shape("rows of JSON", 100_000, of_format("json", "(ARRAY)")),
    Shape("rows of JSON Lines", 100_000, of_format("jsonl", "(FORMAT json)")),
    Shape("rows of xlsx", 100_000, of_format("xlsx")),
)


def cpu_cost(command: list[str], folder: Path) -> Cost:
    """Its seconds are those of CPU time."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    peak = run([ANNALS, *command], folder).mebibytes
    return Cost(spent() - before, peak)


def limited(command: list[str], folder: Path, megabytes: int) -> tuple[str, float]:
    config = folder / "annals.toml"
    with config.open("a") as file:
        file.write(f"memory_limit = '{megabytes}MB'\n")
    try:
        cost = cpu_cost(command, folder)
    except SystemExit as failure:
        return f"failed: {str(failure).split('error: ')[-1].splitlines()[0][:90]}", float("inf")
    return str(cost), cost.mebibytes


def growth() -> None:
    for shape in SHAPES:
        if os.environ.get("BENCH_SHAPE", "") not in shape.name:
            continue
        folder = fresh(ROOT / "trial")
        usual = cpu_cost(shape.setup(folder, shape.usual), folder)
        command = shape.setup(fresh(folder), 10 * shape.usual)
        spare = fresh(ROOT / "spare", like=folder)
        tenfold = cpu_cost(command, folder)
        report(f"CPU for ten times the {shape.name}", f"{tenfold} against {usual}", tenfold.seconds / usual.seconds, 13)
        measured, peak = limited(command, spare, shape.memory_limit)
        most = most_mebibytes(shape.memory_limit)
        report(f'MiB for that with `memory_limit = "{shape.memory_limit}MB"`', measured, peak, most)


def late() -> None:
    folder = ROOT / "trial"
    ordered, out_of_order = (
        run([ANNALS, *all_changed(days)(fresh(folder), 1_000_000)], folder) for days in [(1, 2, 3), (1, 3, 2)]
    )
    work = "A late snapshot that changes each of 1 million rows, against the same in order"
    report(work, f"{out_of_order} against {ordered}", out_of_order.seconds / ordered.seconds, 3)


def wide() -> None:
    folder = fresh(ROOT / "trial")
    wide_days(folder, 4096)
    for strategy in STRATEGIES:
        (folder / "warehouse.duckdb").unlink(missing_ok=True)
        views = ["t", *(["t_history"] * (strategy == "history-table")), *(["t_changes"] * (strategy == "change-table"))]
        commands = [["load", "t", f"2024-01-0{day}.csv", "--key", "id", "--strategy", strategy] for day in (1, 2)]
        commands += [["show", "t"], *([["history", "t", "0"]] * (strategy != "overwrite"))]
        commands += [["sql", f"FROM {view}"] for view in views]
        costs = [(run([ANNALS, *command, "--output", "csv"], folder), command[0]) for command in commands]
        measured = "; ".join(f"{name} {cost}" for cost, name in costs)
        report(
            f"MiB for 200 rows of 4,096 columns under `{strategy}`",
            measured,
            max(it.mebibytes for it, _ in costs),
            1024,
        )
