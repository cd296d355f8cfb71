"""Reads all of a Delta or an Iceberg table with its usual Python reader. Takes the format and the table's folder.

It prints how many seconds that took, and then a digest of the versions.
"""

import sys
import time

import duckdb
import pyarrow
from deltalake import DeltaTable, QueryBuilder
from pyiceberg.table import StaticTable

table_format, folder = sys.argv[1:]
started = time.perf_counter()
if table_format == "delta":
    rows = pyarrow.table(QueryBuilder().register("t", DeltaTable(folder)).execute("SELECT * FROM t").read_all())
else:
    rows = StaticTable.from_metadata(folder).scan().to_arrow()
print(time.perf_counter() - started)
digest = "count(*), count(valid_to), sum(hash(id, street, balance, updated_at))"
print(*duckdb.from_arrow(rows).aggregate(digest).fetchall()[0])
