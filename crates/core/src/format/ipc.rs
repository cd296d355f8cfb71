//! Arrow IPC, as a file, which Feather is too, or as a stream.

use std::fmt::Display;
use std::io::BufReader;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::ipc::reader::{FileReader, StreamReader};
use itertools::Itertools;

use super::typed;
use crate::error::{Error, Result};
use crate::file::Plain;
use crate::input::{BATCH_ROWS, Batch, Description, Input, Parts, deferred};
use crate::panics::{decoding, decoding_each};

const FILE_MAGIC: &[u8] = b"ARROW1";
/// Without it, a stream that was cut between two batches would look whole.
const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

pub(super) struct Ipc {
    file: Plain,
    description: Description,
}

impl Ipc {
    pub(super) fn open(file: Plain) -> Result<Self> {
        Ok(Self { description: typed::describe(&file, &reader(&file, None)?.schema()), file })
    }

    fn batch(&self, rows: &RecordBatch, first_line: i64, wanted: &[usize]) -> Result<Batch> {
        let columns = rows.columns().iter().zip(wanted);
        let columns = columns.map(|(array, at)| typed::normalized(&self.file, &self.description.columns[*at], array));
        let lines = (first_line..).take(rows.num_rows()).collect();
        Ok(Batch { columns: columns.try_collect()?, lines, ..Batch::default() })
    }
}

fn reader(file: &Plain, wanted: Option<Vec<usize>>) -> Result<Box<dyn RecordBatchReader + Send>> {
    let (is_file, bytes) = (file.first_bytes(FILE_MAGIC.len())? == FILE_MAGIC, BufReader::new(file.open()?));
    if !is_file && file.last_bytes(END_OF_STREAM.len())? != END_OF_STREAM {
        return Err(damaged(file, "it lacks its end"));
    }
    let opened = decoding(|| match is_file {
        true => FileReader::try_new(bytes, wanted).map(|reader| Box::new(reader) as Box<dyn RecordBatchReader + Send>),
        false => StreamReader::try_new(bytes, wanted).map(|reader| Box::new(reader) as _),
    });
    opened.map_err(|error| damaged(file, error))
}

fn damaged(file: &Plain, error: impl Display) -> Error {
    Error::refused(format!("{} is not a whole Arrow IPC file ({error})", file.label))
        .with_hint("export it again, or name its real format with --format")
}

impl Input for Ipc {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        let (ipc, wanted, mut line) = (&*self, wanted.to_vec(), 1);
        let slices = decoding_each(reader(&ipc.file, Some(wanted.clone()))?).map_ok(|rows| {
            let count = rows.num_rows();
            (0..count).step_by(BATCH_ROWS).map(move |start| rows.slice(start, BATCH_ROWS.min(count - start)))
        });
        Ok(Box::new(slices.flatten_ok().map(move |rows| {
            let (rows, first_line, wanted) = (rows.map_err(|error| damaged(&ipc.file, error))?, line, wanted.clone());
            line += rows.num_rows() as i64;
            Ok(deferred(move || ipc.batch(&rows, first_line, &wanted)))
        })))
    }
}
