"""dlt's scd2 load in its fastest form, Arrow batches with a hash made by DuckDB: with_dlt.py FILE"""

import sys
from pathlib import Path

import dlt
import duckdb
from dlt.destinations.impl.duckdb.configuration import DuckDbCredentials

db = duckdb.connect(config={"autoinstall_known_extensions": "false"})
hashed = db.sql(f"SELECT *, (hash(*COLUMNS(*)) >> 1)::BIGINT AS row_hash FROM '{sys.argv[1]}'")
rows = hashed.to_arrow_reader(100_000)  # type: ignore[operator]  # It is checked with DuckDB 1.4, which lacks this.
# dlt would resolve a relative path against the folder of its first run.
path = str(Path("warehouse.duckdb").resolve())
warehouse = DuckDbCredentials(path, global_config={"autoinstall_known_extensions": "false"})
pipeline = dlt.pipeline("bench", "pipelines", destination=dlt.destinations.duckdb(warehouse), dataset_name="history")
pipeline.run(
    iter(rows),
    table_name="t",
    write_disposition={"disposition": "merge", "strategy": "scd2", "row_version_column_name": "row_hash"},
    loader_file_format="parquet",
)
