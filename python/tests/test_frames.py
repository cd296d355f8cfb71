"""What goes in comes back."""

import json
import uuid
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest

import annals

MOMENT = datetime(2024, 3, 1, 12, 30, 15, 123456)
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


def scalars():
    columns = {kind: pa.array([np.iinfo(kind).min, np.iinfo(kind).max, None], kind) for kind in INTEGERS}
    return pa.table(
        {
            "id": [1, 2, 3],
            **columns,
            "boolean": [True, False, None],
            "float": pa.array([0.1, float("inf"), None], pa.float32()),
            "double": [0.1 + 0.2, -1e308, None],
            "decimal": pa.array([Decimal("1.10"), Decimal("-" + "9" * 36 + ".99"), None], pa.decimal128(38, 2)),
            "text": ["", " =1+1 'Å' \"x\"\n\0", None],
            "digits": ["007", "1", None],
            "blob": [b"", b"\x00\xff", None],
            "date": [date(1, 1, 1), date(9999, 12, 31), None],
            "time": [time(0), MOMENT.time(), None],
            "timestamp": [datetime(1900, 1, 1), MOMENT, None],
            "nanoseconds": pa.array([1, 1_709_296_215_123_456_789, None], pa.timestamp("ns")),
            "duration": [timedelta(0), -timedelta(days=400, microseconds=1), None],
            "zoned": pa.array([datetime(1970, 1, 1), MOMENT, None], pa.timestamp("us", "UTC")),
        }
    )


def round_trip(project, frame):
    project.load("t", frame, key="id", as_of="2024-03-01")
    (again,) = project.load("t", frame, as_of="2024-03-02")
    assert (again.inserted, again.updated, again.deleted) == (0, 0, 0)
    return project.show("t").sort_by("id")


def test_pyarrow(project):
    assert round_trip(project, scalars()).equals(scalars())


def test_polars(project):
    frame = pl.from_arrow(scalars())
    polars.testing.assert_frame_equal(pl.from_arrow(round_trip(project, frame)), frame)


def test_pandas_with_its_own_types(project):
    frame = scalars().slice(0, 2).to_pandas()
    pd.testing.assert_frame_equal(round_trip(project, frame).to_pandas(), frame)


def test_pandas_with_missing_values(project):
    frame = scalars().to_pandas(types_mapper=pd.ArrowDtype)
    pd.testing.assert_frame_equal(round_trip(project, frame).to_pandas(types_mapper=pd.ArrowDtype), frame)


@pytest.mark.parametrize("method", ["sql", "execute"])
def test_duckdb(project, method):
    connection = duckdb.connect()
    # It exports an INTERVAL as months, days and time, which is stored as text.
    rows = scalars().drop_columns("duration")
    connection.register("scalars", rows)
    project.load("t", getattr(connection, method)("FROM scalars"), key="id")
    assert project.show("t").sort_by("id").equals(rows)


def test_other_layouts_come_back_as_the_same_values(project):
    rows = pa.table(
        {
            "id": [1],
            "half": pa.array(np.array([1.5], "float16")),
            "category": pa.array(["a"]).dictionary_encode(),
            "large": pa.array(["a"], pa.large_string()),
            "view": pa.array([b"a"], pa.binary_view()),
            "fixed": pa.array([b"ab"], pa.binary(2)),
            "date64": pa.array([MOMENT.date()], pa.date64()),
            "seconds": pa.array([time(1, 2, 3)], pa.time32("s")),
            "milliseconds": pa.array([datetime(2024, 3, 1, 1, 2, 3, 4000)], pa.timestamp("ms")),
            "oslo": pa.array([MOMENT.replace(tzinfo=timezone.utc)], pa.timestamp("ns", "Europe/Oslo")),
            "nothing": pa.nulls(1),
            "uuid": pa.array([uuid.UUID(int=7).bytes], pa.uuid()),
        }
    )
    assert round_trip(project, rows).to_pylist() == rows.to_pylist()


def test_durations_keep_their_nanoseconds_and_take_text(project):
    took = pd.to_timedelta([1, -1_500_000_000, None], unit="ns")
    assert round_trip(project, pd.DataFrame({"id": [1, 2, 3], "took": took}))["took"].to_pylist()[:2] == list(took[:2])
    assert project.history("t", 2)["took"].to_pylist() == [timedelta(seconds=-1.5)]
    Path("t.csv").write_text("id,took\n1,PT0.000000001S\n2,PT2S\n3,\n")
    assert project.load("t", "t.csv")[0].updated == 1
    assert project.changes("t")["took"].to_pylist() == [timedelta(seconds=2)]


def test_nested_columns_come_back_as_json(project):
    rows = [{"id": 1, "tags": ["a", None], "place": {"z": 1.5, "a": {"b": [1]}}}, {"id": 2, "tags": [], "place": None}]
    back = round_trip(project, pl.DataFrame(rows)).to_pylist()
    assert [{name: json.loads(it) if isinstance(it, str) else it for name, it in row.items()} for row in back] == rows


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "indexed",
    [
        lambda frame: frame.set_index("id"),
        lambda frame: frame.set_index("id", drop=False),
        lambda frame: frame.set_index(["id", "v"]),
        lambda frame: frame.drop(columns="id").set_axis(pd.RangeIndex(1, 4, name="id")),
        lambda frame: frame.iloc[[2, 0, 1]],
    ],
)
def test_an_index_is_a_column_unless_it_only_numbers_the_rows(project, indexed):
    columns = {"id": [1, 2, 3], "v": ["a", "b", "c"], "w": [4, 5, 6]}
    assert round_trip(project, indexed(pd.DataFrame(columns))).to_pydict() == columns


def test_a_time_that_would_be_cut_is_refused(project):
    with pytest.raises(annals.Refused, match="column at has a time of day"):
        project.load("t", pa.table({"id": [1], "at": pa.array([1], pa.time64("ns"))}), key="id")


def test_a_stream_that_fails_ends_no_key(project):
    rows = pa.table({"id": range(10)})
    project.load("t", rows, key="id")

    def batches():
        yield from rows.slice(1).to_batches()
        raise ConnectionError("lost")

    with pytest.raises(ConnectionError, match="lost"):
        project.load("t", pa.RecordBatchReader.from_batches(rows.schema, batches()))
    assert project.show("t").num_rows == 10


@pytest.mark.parametrize("data", [{"id": [1]}, [{"id": 1}], pl.LazyFrame({"id": [1]})])
def test_what_is_no_table_is_named(project, data):
    with pytest.raises(TypeError, match=f"not a {type(data).__name__}"):
        project.load("t", data, key="id")
