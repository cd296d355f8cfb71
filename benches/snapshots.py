"""Two nightly snapshots of one table, by annals and by its peers."""

from functools import partial

from loaders import BY_HAND, DBT, DLT, SQLMESH, Loader, annals, on_spark
from measure import CLOSE_REPEATS, REPEATS, ROOT, ROWS, Cost, compare, medians, most_mebibytes, report
from workload import Days, narrow_days, two_days

UUID = "CAST(CAST(md5('key' || id) AS UUID) AS TEXT) AS id"


def day_two(days: Days, *loaders: Loader, repeats: int = REPEATS) -> list[Cost]:
    for loader in loaders:
        loader.first(days)
    return medians(repeats, *(partial(loader.second, days) for loader in loaders))


def plain() -> None:
    days = two_days("plain", ROWS)
    first = medians(CLOSE_REPEATS, partial(annals().first, days), partial(BY_HAND.first, days))
    ours, theirs = medians(CLOSE_REPEATS, partial(annals().second, days), partial(BY_HAND.second, days))
    compare("Day 2, against hand-written SQL", ours, theirs, 0.8)
    report("Day 2, peak MiB", str(ours), ours.mebibytes, 500)
    compare("First load, against that SQL", first[0], first[1], 1.15)


def peers() -> None:
    for others, repeats in (([DBT], CLOSE_REPEATS), ([DLT, SQLMESH], REPEATS)):
        ours, *costs = day_two(two_days("plain", ROWS), annals(), *others, repeats=repeats)
        for other, theirs in zip(others, costs, strict=True):
            compare(f"Day 2, against {other.name}", ours, theirs, 1 / 8)


def variants() -> None:
    for work, days in (
        ("shuffled rows", two_days("shuffled", ROWS, shuffled=True)),
        ("a UUID text key", two_days("uuid", ROWS, replace=UUID, id_type="TEXT")),
        ("a two-column key", two_days("pair", ROWS, replace="id // 10 AS id, id % 10 AS score", key=("id", "score"))),
        ("CSV", two_days("csv", ROWS, suffix="csv")),
    ):
        ours, theirs = day_two(days, annals(), BY_HAND, repeats=CLOSE_REPEATS)
        compare(f"Day 2 with {work}, against that SQL", ours, theirs, 1)


def large() -> None:
    (small,) = day_two(two_days("plain", ROWS), annals())
    days, bounded = two_days("plain", 10 * ROWS), annals('memory_limit = "1GB"')
    first = bounded.first(days)
    (second,) = medians(min(REPEATS, 3), partial(bounded.second, days))
    work = 'Ten times the rows with `memory_limit = "1GB"`'
    compare(f"{work}, against day 2", second, small, 13)
    report(f"{work}, peak MiB", f"first load {first}", max(first.mebibytes, second.mebibytes), 1536)


def vast() -> None:
    """The smaller table shows whether the cost of a row holds. It takes 30 GB of disk."""
    bounded = annals('memory_limit = "4GB"')
    for rows in (10 * ROWS, 100 * ROWS):
        days = narrow_days(rows)
        costs = {"First load": bounded.first(days), "Day 2": bounded.second(days)}
        file = f"{(ROOT / 'second' / 'warehouse.duckdb').stat().st_size / 1e9:.2f} GB"
        for work, cost in costs.items():
            work += f' of {rows:,} narrow rows with `memory_limit = "4GB"`, peak MiB'
            report(work, f"{cost}; the file has {file} after day 2", cost.mebibytes, most_mebibytes(4000))


def engines() -> None:
    """It has no target. The smallest table shows what Spark costs before it has read a row."""
    for rows, repeats in ((1000, 3), (ROWS, 3), (4 * ROWS, 1)):
        days, loaders = two_days("plain", rows), (annals(), on_spark())
        firsts = [loader.first(days) for loader in loaders]
        seconds = medians(min(REPEATS, repeats), *(partial(loader.second, days) for loader in loaders))
        for work, (duckdb, spark) in (("First load", firsts), ("Day 2", seconds)):
            measured = f"Spark {spark.seconds:.1f} s against DuckDB {duckdb.seconds:.2f} s"
            print(f"| {work} of {rows} rows | {measured} | {spark.seconds / duckdb.seconds:.0f} | | |", flush=True)
