"""DataFrames into the command, and results out of it, as Arrow IPC streams."""

import sys
from decimal import Decimal
from typing import IO, Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from annals.command import Feed
from annals.errors import Refused

ROWS_A_BATCH = 65_536


class ArrowStream(Protocol):
    """pandas, Polars, pyarrow and DuckDB's relations all have this."""

    def __arrow_c_stream__(self, requested_schema: None = None) -> object: ...


class DuckDbResult(Protocol):
    """What DuckDB's `execute` returns."""

    def arrow(self) -> ArrowStream: ...


Frame = ArrowStream | DuckDbResult


def feed_of(frame: object) -> Feed:
    reader = _reader(frame)
    # Polars has times of day in nanoseconds, which would be stored as text.
    schema = pa.schema(it.with_type(pa.time64("us")) if it.type == pa.time64("ns") else it for it in reader.schema)

    def feed(stdin: IO[bytes]) -> None:
        # Not in a `with`: the end marker must follow only the whole of the rows.
        writer = pa.ipc.new_stream(stdin, schema)
        for batch in reader:
            rows = pa.Table.from_batches([batch])
            writer.write_table(rows if rows.schema == schema else _in_microseconds(rows, schema), ROWS_A_BATCH)
        writer.close()

    return feed


def table_of(stream: bytes) -> pa.Table:
    table = pa.ipc.open_stream(stream).read_all()
    for at, field in enumerate(table.schema):
        # The command sends these as text.
        parse = {b"UUID": _uuids, b"DURATION": _durations}.get((field.metadata or {}).get(b"annals.type", b""))
        if parse:
            table = table.set_column(at, field.name, parse(table.column(at)))
    return table


def _uuids(texts: pa.ChunkedArray) -> pa.Array:
    digits = pc.replace_substring(texts, "-", "").to_pylist()
    return pa.array([it and bytes.fromhex(it) for it in digits], pa.uuid())


def _durations(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """From ISO 8601 in seconds. They are in microseconds, unless one is finer."""
    seconds = pc.replace_substring_regex(texts, "[PTDS]", "").cast(pa.decimal128(27, 9))
    unit, digits = ("ns", 9) if pc.any(pc.match_substring_regex(texts, r"\.\d{7}")).as_py() else ("us", 6)
    return pc.multiply(seconds, pa.scalar(Decimal(10**digits))).cast(pa.int64()).cast(pa.duration(unit))


def _reader(frame: Any) -> pa.RecordBatchReader:  # noqa: ANN401
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        # An index is data, unless it only numbers the rows. By itself, pandas leaves out one that counts evenly.
        is_data = any(name is not None for name in frame.index.names) or frame.index.dtype.kind not in "iu"
        # set_index(drop=False) leaves the same values in a column.
        is_copy = all(name in frame.columns for name in frame.index.names)
        return pa.Table.from_pandas(frame, preserve_index=is_data and not is_copy).to_reader()
    if isinstance(frame, pa.RecordBatchReader):
        return frame
    if hasattr(frame, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(frame)
    if hasattr(frame, "arrow"):
        return _reader(frame.arrow())
    raise TypeError(
        f"annals loads paths, or a pandas, Polars, pyarrow or DuckDB table, and not a {type(frame).__name__}"
    )


def _in_microseconds(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    for at, field in enumerate(schema):
        try:
            rows = rows.set_column(at, field, rows.column(at).cast(field.type))
        except pa.ArrowInvalid as error:
            message = f"column {field.name} has a time of day that is finer than a microsecond"
            raise Refused(message, "round it, or cast it to text") from error
    return rows
