//! Writing a view's rows as data files, each with its index.
//!
//! Final rows get files of their own. No night marks a row in those, and a query for the current rows passes over them.

use annals_core::error::{OrFail, Result};
use annals_core::failpoint;
use annals_core::sink::ViewRows;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::index::Index;
use crate::lake::files::columns::LakeSchema;
use crate::lake::files::log::{Pending, TableLog};
use crate::lake::files::numbers::{WRITING, encode_numbers};
use crate::lake::files::state::DataFile;
use crate::lake::files::statistics;
use crate::storage::tag::Tag;

/// A file ends at so many rows or bytes. It is held in memory until then.
pub(super) const FILE_ROWS: u64 = 1 << 20;
pub(super) const FILE_BYTES: u64 = 64 << 20;
const GROUP_ROWS: usize = 1 << 17;
/// A column with more distinct values than fit is written plainly, which is also quicker.
const DICTIONARY_BYTES: usize = 128 << 10;

pub(super) struct DataWriter<'a> {
    log: &'a dyn TableLog,
    schema: &'a LakeSchema,
    arrow: SchemaRef,
    version: u64,
    /// For the rows that may change, and for the final ones.
    open: [Option<OpenFile>; 2],
    written: Vec<DataFile>,
}

struct OpenFile {
    writer: ArrowWriter<Vec<u8>>,
    ids: Vec<i64>,
    digests: Vec<i64>,
    is_final: bool,
}

impl OpenFile {
    fn is_full(&self) -> bool {
        self.ids.len() as u64 >= FILE_ROWS
            || (self.writer.bytes_written() + self.writer.in_progress_size()) as u64 >= FILE_BYTES
    }

    fn write(&mut self, batch: &RecordBatch, rows: &ViewRows, range: std::ops::Range<usize>) -> Result<()> {
        self.writer.write(&batch.slice(range.start, range.len())).or_fail(WRITING)?;
        self.ids.extend(&rows.ids[range.clone()]);
        self.digests.extend(rows.digests[range].iter().map(|digest| digest.cast_signed()));
        Ok(())
    }
}

impl<'a> DataWriter<'a> {
    pub(super) fn new(log: &'a dyn TableLog, schema: &'a LakeSchema, version: u64) -> Self {
        Self { log, schema, arrow: schema.arrow(), version, open: [None, None], written: vec![] }
    }

    pub(super) fn write(&mut self, rows: ViewRows) -> Result<()> {
        let batch = &RecordBatch::try_new(self.arrow.clone(), rows.batch.columns().to_vec()).or_fail(WRITING)?;
        let (slot, mut start) = (usize::from(rows.is_final), 0);
        if let Some(mut full) = self.open[slot].take_if(|file| file.is_full()) {
            // The rows of one id are in one file.
            start = rows.ids.iter().take_while(|id| Some(*id) == full.ids.last()).count();
            full.write(batch, &rows, 0..start)?;
            if start == rows.ids.len() {
                self.open[slot] = Some(full);
                return Ok(());
            }
            let files = self.close(full)?;
            self.log.storage().write_all(files)?;
            failpoint::at("lake-file-written");
        }
        let file = self.open[slot].take().map_or_else(|| self.start(rows.is_final), Ok)?;
        self.open[slot].insert(file).write(batch, &rows, start..rows.ids.len())
    }

    /// The last files join `pending`.
    pub(super) fn finish(mut self, pending: &mut Pending) -> Result<Vec<DataFile>> {
        for file in std::mem::take(&mut self.open).into_iter().flatten() {
            pending.extend(self.close(file)?);
        }
        Ok(self.written)
    }

    fn start(&self, is_final: bool) -> Result<OpenFile> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(GROUP_ROWS))
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), self.arrow.clone(), options).or_fail(WRITING)?;
        Ok(OpenFile { writer, ids: vec![], digests: vec![], is_final })
    }

    /// Returns the file and its index.
    fn close(&mut self, OpenFile { mut writer, ids, digests, is_final }: OpenFile) -> Result<Pending> {
        let footer = writer.finish().or_fail(WRITING)?;
        let bytes = std::mem::take(writer.inner_mut());
        let file = DataFile {
            tag: Tag::new(self.version),
            rows: ids.len() as u64,
            bytes: bytes.len() as u64,
            ids: ids.iter().copied().minmax().into_option().unwrap_or_default().into(),
            is_final,
            statistics: statistics::of(&footer, self.schema),
            marks: None,
        };
        let [of_ids, of_digests] = Index(self.log).paths(file.tag);
        let files = vec![(file.path(), bytes), (of_ids, encode_numbers(ids)?), (of_digests, encode_numbers(digests)?)];
        self.written.push(file);
        Ok(files)
    }
}
