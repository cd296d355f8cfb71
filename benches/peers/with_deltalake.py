"""Type 2 history with delta-rs: the diff in DuckDB, then one MERGE. Takes a file and its day."""

import sys

import duckdb
from deltalake import DeltaTable, write_deltalake

file, day = sys.argv[1:]
db = duckdb.connect(config={"autoinstall_known_extensions": "false"})
snapshot = f"SELECT *, TIMESTAMP '{day}' AS valid_from, NULL::TIMESTAMP AS valid_to FROM '{file}'"
if not DeltaTable.is_deltatable("delta"):
    write_deltalake("delta", db.sql(snapshot).arrow(100_000))
    sys.exit()

table, columns = DeltaTable("delta"), db.sql(f"FROM '{file}'").columns
differs = " OR ".join(f"new.{name} IS DISTINCT FROM old.{name}" for name in columns)
db.sql(f"""
    CREATE TEMP TABLE changed AS
    SELECT old.id AS ended, new.id AS begun
    FROM '{file}' new FULL JOIN (FROM read_parquet({table.file_uris()}) WHERE valid_to IS NULL) old ON new.id = old.id
    WHERE {differs}""")
changes = db.sql(f"""
    {snapshot} WHERE id IN (SELECT begun FROM changed)
    UNION ALL BY NAME
    SELECT ended, TIMESTAMP '{day}' AS valid_from FROM changed WHERE ended IS NOT NULL""").to_arrow_table()
merge = table.merge(changes, "t.id = c.ended AND t.valid_to IS NULL", source_alias="c", target_alias="t")
merge.when_matched_update({"valid_to": "c.valid_from"})
merge.when_not_matched_insert({name: f"c.{name}" for name in [*columns, "valid_from"]}).execute()
