"""dlt's scd2 load in its fastest form, Arrow batches with a hash made by DuckDB: with_dlt.py FILE"""

import sys

import dlt
import duckdb
from dlt.destinations.impl.duckdb.configuration import DuckDbCredentials

db = duckdb.connect(config={"autoinstall_known_extensions": "false"})
db.execute(f"SELECT *, (hash(*COLUMNS(*)) >> 1)::BIGINT AS row_hash FROM '{sys.argv[1]}'")
rows = db.fetch_record_batch(100_000)
warehouse = DuckDbCredentials("warehouse.duckdb", global_config={"autoinstall_known_extensions": "false"})
pipeline = dlt.pipeline("bench", "pipelines", destination=dlt.destinations.duckdb(warehouse), dataset_name="history")
pipeline.run(
    iter(rows),
    table_name="t",
    write_disposition={"disposition": "merge", "strategy": "scd2", "row_version_column_name": "row_hash"},
    loader_file_format="parquet",
)
