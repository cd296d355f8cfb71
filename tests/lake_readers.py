"""Reads lake tables with other tools' readers, for tests/it/lake. Each line of stdin is a call, and is answered."""

import json
import os
import sys
import threading
import traceback
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import chdb
import duckdb
import polars
import pyarrow
from deltalake import DeltaTable, QueryBuilder
from pyiceberg.catalog import load_catalog
from pyiceberg.table import StaticTable

ENDPOINT = os.environ.get("ANNALS_TEST_S3", "")
OBJECT_STORE = {
    "aws_endpoint_url": ENDPOINT,
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_region": "us-east-1",
    "aws_allow_http": "true",
}
PYICEBERG = {
    "s3.endpoint": ENDPOINT,
    "s3.access-key-id": "key",
    "s3.secret-access-key": "secret",
    "s3.region": "us-east-1",
}


def options(url):
    return OBJECT_STORE if url.startswith("s3:") else None


def deltalake(url, condition="true", version=None):
    table = DeltaTable(url, version=version, storage_options=options(url))
    return pyarrow.table(QueryBuilder().register("t", table).execute(f"SELECT * FROM t WHERE {condition}").read_all())


def iceberg_table(url):
    if not url.startswith("catalog:"):
        return StaticTable.from_metadata(url, PYICEBERG)
    namespace, name = url.removeprefix("catalog:").split("/")
    catalog = load_catalog(type="rest", uri=os.environ["ANNALS_TEST_CATALOG"], prefix="whs", **PYICEBERG)
    return catalog.load_table((namespace, name))


def pyiceberg(url, condition="true"):
    return iceberg_table(url).scan(row_filter=condition).to_arrow()


def clickhouse(function, url):
    source = f"{function}('{ENDPOINT}/{url.removeprefix('s3://')}/', 'key', 'secret')"
    return chdb.query(f"SELECT * FROM {source}", "ArrowTable")


READERS = {
    "delta": {
        "deltalake": deltalake,
        "Polars": lambda url: polars.scan_delta(url, storage_options=options(url)).collect().to_arrow(),
        "chdb": lambda url: clickhouse("deltaLake", url),
    },
    "iceberg": {
        "pyiceberg": pyiceberg,
        "Polars": lambda url: (
            polars.scan_iceberg(iceberg_table(url), storage_options=options(url)).collect().to_arrow()
        ),
        "chdb": lambda url: clickhouse("icebergS3", url),
    },
}


def plain(value):
    """Readers differ in which zone they give a time, in whether a number is an int, and in whether bytes are text."""
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return "NaN" if value != value else Decimal(value) if type(value) is int else value


def rows(table):
    return Counter(zip(*([plain(value) for value in column.to_pylist()] for column in table.columns), strict=True))


def held(warehouse, view, condition="true"):
    """With text for the types that a lake has as text."""
    with duckdb.connect(warehouse, read_only=True) as db:
        db.sql("SET TimeZone = 'UTC'")
        found = db.sql(f'FROM "{view}" WHERE {condition}')
        columns = (
            duckdb.ColumnExpression(f'"{name}"').cast(str if str(kind) in ("UUID", "TIME", "TIMESTAMP_NS") else kind)
            for name, kind in zip(found.columns, found.types, strict=True)
        )
        return found.select(*columns).fetch_arrow_table().rename_columns(found.columns)


def same(expected, found, reader):
    assert found.column_names == expected.column_names, (reader, found.column_names, expected.column_names)
    ours, theirs = rows(expected), rows(found)
    assert ours == theirs, (reader, "lacks", list(ours - theirs)[:3], "has", list(theirs - ours)[:3])


def compare(warehouse, format, url, views):
    """Returns how many reads gave the warehouse's rows."""
    readers = [(name, read) for name, read in READERS[format].items() if name != "chdb" or url.startswith("s3:")]
    for view in views:
        expected = held(warehouse, view)
        for name, read in readers:
            same(expected, read(f"{url}/{view}"), f"{name} on {url}/{view}")
    return len(readers) * len(views)


def first_reader(format):
    return next(iter(READERS[format].values()))


def compare_where(warehouse, format, url, view, conditions):
    """A reader passes over files by their statistics."""
    for condition in conditions:
        same(held(warehouse, view, condition), first_reader(format)(f"{url}/{view}", condition), condition)
    return len(conditions)


def current(format, url):
    found = first_reader(format)(url).to_pylist()
    return " ".join(sorted(f"{row['id']}{row['v']}" for row in found if row["is_current"]))


def count_versions(format, url):
    """The rows of each version that the table still offers."""
    if format == "iceberg":
        table = iceberg_table(url)
        return [table.scan(snapshot_id=it.snapshot_id).to_arrow().num_rows for it in table.snapshots()]
    versions = sorted(commit["version"] for commit in DeltaTable(url, storage_options=options(url)).history())
    return [deltalake(url, version=version).num_rows for version in versions]


class Watch:
    """Reads tables of the new-row strategy over and over, while they are written."""

    def __init__(self, tables):
        self.tables, self.seen, self.faults, self.stopping = tables, [], [], threading.Event()
        self.thread = threading.Thread(target=self.run, daemon=True)
        self.thread.start()

    def run(self):
        while not self.stopping.wait(0.05):
            self.look()

    def look(self):
        for format, url in self.tables:
            try:
                self.seen.append(rows(self.read(format, url).select(["id", "v", "valid_from", "valid_to"])))
            except Exception as fault:
                self.faults.append(repr(fault))

    def read(self, format, url):
        try:
            return first_reader(format)(url)
        except OSError:
            # pyarrow asks for the size of version-hint.text and then for its bytes, and it may be replaced in between.
            return first_reader(format)(url)

    def stop(self, warehouse):
        """Each read must have been the history up to some night. Returns how many nights were seen."""
        self.stopping.set()
        self.thread.join()
        assert not self.faults, self.faults[:3]
        final, nights = rows(held(warehouse, "t").select(["id", "v", "valid_from", "valid_to"])), set()
        for found in self.seen:
            night = max(start for _, _, start, _ in found)
            begun = [(*row[:3], row[3] if row[3] and row[3] <= night else None) for row in final if row[2] <= night]
            assert found == Counter(begun), night
            nights.add(night)
        return len(nights)


def main():
    watches = []
    calls = {call.__name__: call for call in (compare, compare_where, current, count_versions)} | {
        "watch": lambda tables: watches.append(Watch(tables)),
        "look": lambda: watches[-1].look(),
        "stop": lambda warehouse: watches.pop().stop(warehouse),
    }
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = {"result": calls[name](*arguments)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), flush=True)


main()
