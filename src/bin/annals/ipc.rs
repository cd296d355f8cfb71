//! Results as Arrow IPC: a stream on stdout, and the file format in a file.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use annals::{Error, OrFail, Result, Rows};
use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchWriter, StringArray};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use serde_json::Value;

use crate::output::unwritable;

/// Checked before a command does anything.
pub(crate) fn refuse_terminal() -> Result<()> {
    match io::stdout().is_terminal() {
        true => Err(Error::usage("Arrow is binary, and stdout is a terminal").with_hint("send it to a pipe or a file")),
        false => Ok(()),
    }
}

/// Returns how many rows there were.
pub(crate) fn to_stdout(rows: &Rows) -> Result<u64> {
    write(rows, |schema| StreamWriter::try_new(BufWriter::new(io::stdout()), schema))
}

/// Returns how many rows there were.
pub(crate) fn to_file(rows: &Rows, path: &Path) -> Result<u64> {
    write(rows, |schema| FileWriter::try_new(BufWriter::new(File::create(path)?), schema))
}

fn write<W: RecordBatchWriter>(rows: &Rows, open: impl Fn(&Schema) -> Result<W, ArrowError>) -> Result<u64> {
    let (mut writer, mut count) = (None, 0);
    rows.each_batch(|batch| {
        count += batch.num_rows() as u64;
        let writer = match &mut writer {
            Some(writer) => writer,
            None => writer.insert(open(&batch.schema()).map_err(failed)?),
        };
        writer.write(batch).map_err(failed)
    })?;
    writer.map_or(Ok(()), W::close).map_err(failed).map(|()| count)
}

/// The named fields of JSON objects, which are counts or text.
pub(crate) fn records(names: &[&str], records: &[Value]) -> Result<()> {
    let column = |name: &&str| {
        let values = records.iter().map(|record| &record[name]);
        let array: ArrayRef = match values.clone().any(Value::is_number) {
            true => Arc::new(values.map(Value::as_i64).collect::<Int64Array>()),
            false => Arc::new(values.map(Value::as_str).collect::<StringArray>()),
        };
        (name.to_string(), array)
    };
    let batch = RecordBatch::try_from_iter(names.iter().map(column)).or_fail("cannot write the result")?;
    let mut writer = StreamWriter::try_new(io::stdout(), &batch.schema()).map_err(failed)?;
    writer.write(&batch).and_then(|()| writer.finish()).map_err(failed)
}

fn failed(error: ArrowError) -> Error {
    unwritable(match error {
        ArrowError::IoError(_, cause) => cause,
        other => io::Error::other(other),
    })
}
