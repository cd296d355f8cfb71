"""A type-2 load in hand-written DuckDB SQL, with a stored hash and no guards: by_hand.py FILE DAY KEY..."""

import sys

import duckdb

file, day, *key = sys.argv[1:]
db = duckdb.connect("warehouse.duckdb", config={"autoinstall_known_extensions": "false"})
values = [name for name, *_ in db.execute(f"DESCRIBE FROM '{file}'").fetchall() if name not in key]
source = f"(SELECT *, hash({', '.join(values)}) AS row_hash FROM '{file}')"
keys, now = ", ".join(key), f"TIMESTAMP '{day}'"
if not db.execute("SHOW TABLES").fetchall():
    db.execute(f"CREATE TABLE t AS SELECT *, {now} AS valid_from, NULL::TIMESTAMP AS valid_to FROM {source}")
elif file.endswith(".csv"):
    # Parsing is the cost of a CSV file, so it is read once.
    db.execute(f"""
        BEGIN;
        CREATE TEMP TABLE changed AS
        SELECT old.rowid AS old_row, new.* FROM {source} new
        FULL JOIN (SELECT rowid, {keys}, row_hash FROM t WHERE valid_to IS NULL) old USING ({keys})
        WHERE new.row_hash IS DISTINCT FROM old.row_hash;
        UPDATE t SET valid_to = {now} WHERE rowid IN (SELECT old_row FROM changed);
        INSERT INTO t SELECT * EXCLUDE (old_row), {now}, NULL FROM changed WHERE row_hash IS NOT NULL;
        COMMIT""")
else:
    # The join carries only keys and hashes, and the few changed rows are read again.
    db.execute(f"""
        BEGIN;
        CREATE TEMP TABLE changed AS
        SELECT old.rowid AS old_row, {keys} FROM {source} new
        FULL JOIN (SELECT rowid, {keys}, row_hash FROM t WHERE valid_to IS NULL) old USING ({keys})
        WHERE new.row_hash IS DISTINCT FROM old.row_hash;
        UPDATE t SET valid_to = {now} WHERE rowid IN (SELECT old_row FROM changed);
        INSERT INTO t SELECT *, {now}, NULL FROM {source} SEMI JOIN changed USING ({keys});
        COMMIT""")
db.close()
