//! The quarantined rows of a read, on their way to the relation `rejected`.
//!
//! The warehouse is busy with the good rows meanwhile, and a read may start again. So many wait in a file without a name.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::sync::Arc;

use annals_core::error::{OrFail, Result};
use annals_core::value::ColumnType;
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use super::rejects::Reject;
use crate::engine::Engine;
use crate::table::relation::REJECTED;

const ROWS_A_BATCH: usize = 8192;
const DOING: &str = "cannot keep bad rows in a temporary file (TMPDIR names the folder)";

#[derive(Default)]
pub(super) struct Overflow(Option<StreamWriter<BufWriter<File>>>);

impl Overflow {
    /// Takes the rows over, if they are many.
    pub(super) fn relieve(&mut self, rejects: &mut Vec<Reject>) -> Result<()> {
        if rejects.len() < ROWS_A_BATCH {
            return Ok(());
        }
        let batch = batch(&std::mem::take(rejects))?;
        let writer = match &mut self.0 {
            Some(writer) => writer,
            none => {
                let file = tempfile::tempfile().or_fail(DOING)?;
                none.insert(StreamWriter::try_new_buffered(file, &batch.schema()).or_fail(DOING)?)
            }
        };
        writer.write(&batch).or_fail(DOING)
    }

    /// Makes `REJECTED` of its rows and the `rest`.
    pub(super) fn stage(self, engine: &dyn Engine, rest: &[Reject]) -> Result<()> {
        let columns = [("line", ColumnType::BIGINT), ("reason", ColumnType::Text), ("record", ColumnType::Text)];
        engine.create(REJECTED, &columns.map(|(name, column_type)| (name.into(), column_type)))?;
        if let Some(writer) = self.0 {
            let mut file = writer.into_inner().or_fail(DOING)?.into_inner().or_fail(DOING)?;
            file.rewind().or_fail(DOING)?;
            let batches = StreamReader::try_new(BufReader::new(file), None).or_fail(DOING)?;
            engine.append(REJECTED, &mut batches.map(|batch| batch.or_fail(DOING)))?;
        }
        add(engine, rest)
    }
}

pub(super) fn add(engine: &dyn Engine, rejects: &[Reject]) -> Result<()> {
    engine.append(REJECTED, &mut rejects.chunks(ROWS_A_BATCH).map(batch))
}

fn batch(rejects: &[Reject]) -> Result<RecordBatch> {
    let columns: [ArrayRef; 3] = [
        Arc::new(Int64Array::from_iter_values(rejects.iter().map(|reject| reject.line))),
        Arc::new(StringArray::from_iter_values(rejects.iter().map(|reject| &reject.reason))),
        Arc::new(rejects.iter().map(|reject| reject.record.as_deref()).collect::<StringArray>()),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true))).or_fail(DOING)
}
