"""What a night costs with a Postgres sink, against keeping the same history in Postgres itself."""

import subprocess
from dataclasses import replace
from functools import partial

from databases import DEFINITION, psql, url
from loaders import annals
from measure import REPEATS, ROOT, ROWS, Command, Cost, compare, fresh, medians, note, require, run
from workload import COLUMNS, Days, two_days

NAMES = ", ".join(COLUMNS)
VALUES = [name for name in COLUMNS if name != "id"]


def in_database(name: str, *statements: str) -> Command:
    return [*psql(*statements)[:-1], f"{url('postgres')}/{name}"]


def copy_database(original: str) -> None:
    """As `trial`, with no checkpoint left to do."""
    statements = ("DROP DATABASE IF EXISTS trial", f"CREATE DATABASE trial TEMPLATE {original}", "CHECKPOINT")
    subprocess.run(psql(*statements), check=True, capture_output=True)


def keep_database(name: str) -> None:
    subprocess.run(in_database("trial", "VACUUM FREEZE ANALYZE"), check=True)
    subprocess.run(psql(f"ALTER DATABASE trial RENAME TO {name}"), check=True)


def history() -> bytes:
    """A digest of every version in `trial`."""
    sql = f"SELECT count(*), count(valid_to), sum(hashtext(ROW({NAMES}, valid_from, valid_to)::text)) FROM t"
    return subprocess.check_output(in_database("trial", sql))


def merge(days: Days) -> Command:
    """The staging table writes no WAL. One join finds the few rows that differ."""
    old, new = (", ".join(f"{side}.{name}" for name in VALUES) for side in ("old", "new"))
    return in_database(
        "trial",
        "SET work_mem = '512MB'; BEGIN",
        f"CREATE UNLOGGED TABLE staging ({DEFINITION})",
        f"\\copy staging FROM '{days.files[1]}' CSV HEADER",
        "ANALYZE staging",
        f"""CREATE TEMP TABLE changed AS SELECT old.version_id, new.*
            FROM staging new FULL JOIN (SELECT * FROM t WHERE valid_to IS NULL) old ON old.id = new.id
            WHERE old.id IS NULL OR new.id IS NULL OR ({old}) IS DISTINCT FROM ({new})""",
        "UPDATE t SET valid_to = '2024-01-02Z' WHERE version_id = ANY (ARRAY(SELECT version_id FROM changed))",
        f"INSERT INTO t ({NAMES}, valid_from) SELECT {NAMES}, '2024-01-02Z' FROM changed WHERE id IS NOT NULL",
        "DROP TABLE staging; COMMIT",
    )


def sink() -> None:
    days, folder = two_days("csv", ROWS // 5, suffix="csv"), ROOT / "trial"
    types = ", ".join(f"{name} = '{kind}'" for name, kind in COLUMNS.items())
    config = f"[tables.t]\ntypes = {{ {types} }}\n"
    plain = replace(annals(config), name="no sink")
    with_sink = replace(annals(f"{config}sink = 'bi'\n[sinks.bi]\nurl = '{url('postgres')}/trial'"), name="sink")
    plain.first(days)
    copy_database("template0")
    first_load = with_sink.first(days)
    keep_database("sunk")
    copy_database("template0")
    by_hand = in_database(
        "trial",
        f"""CREATE TABLE t ({DEFINITION}, valid_from timestamptz DEFAULT '2024-01-01Z', valid_to timestamptz,
                            version_id bigserial)""",
        f"\\copy t ({NAMES}) FROM '{days.files[0]}' CSV HEADER",
        "ALTER TABLE t ADD PRIMARY KEY (version_id); CREATE INDEX ON t (id, valid_from)",
    )
    first_by_hand = run(by_hand, fresh(folder))
    keep_database("merged")
    histories = set()

    def ours() -> Cost:
        copy_database("sunk")
        cost = with_sink.second(days)
        histories.add(history())
        return cost

    def theirs() -> Cost:
        copy_database("merged")
        cost = run(merge(days), folder)
        histories.add(history())
        return cost

    sunk, merged, alone = medians(REPEATS, ours, theirs, partial(plain.second, days))
    require(len(histories) == 1, f"the sink and the merge have {histories}")
    compare("Day 2 with a Postgres sink, against a type-2 merge in Postgres", sunk, merged, 0.5)
    note("Day 2 with a Postgres sink, against day 2", f"{sunk} against {alone}", sunk.seconds / alone.seconds)
    measured = f"{first_load} against {first_by_hand.seconds:.2f} s"
    note(
        "Day 1 with a Postgres sink, against COPY and its indexes", measured, first_load.seconds / first_by_hand.seconds
    )
