//! Small Parquet files of numbers or text that no analyst reads: a data file's index, position deletes, a table's state.

use std::sync::Arc;

use annals_core::error::{Error, OrFail, Result};
use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::WriterProperties;

pub(crate) const WRITING: &str = "cannot write Parquet";
const READING: &str = "a file of the table is damaged";

/// Rising numbers take next to no room in it.
pub(crate) fn encode(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    for field in batch.schema().fields().iter().filter(|field| *field.data_type() == DataType::Int64) {
        properties = properties
            .set_column_dictionary_enabled(field.name().as_str().into(), false)
            .set_column_encoding(field.name().as_str().into(), Encoding::DELTA_BINARY_PACKED);
    }
    // A cut path would not say which data file a file of position deletes is for.
    let properties = properties.set_statistics_truncate_length(None).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).or_fail(WRITING)?;
    writer.write(batch).and_then(|()| writer.into_inner()).or_fail(WRITING)
}

pub(crate) fn encode_column(values: ArrayRef) -> Result<Vec<u8>> {
    encode(&RecordBatch::try_from_iter([("value", values)]).or_fail(WRITING)?)
}

pub(crate) fn encode_numbers(numbers: Vec<i64>) -> Result<Vec<u8>> {
    encode_column(Arc::new(Int64Array::from(numbers)))
}

/// The file's last column, in pieces.
pub(crate) fn decode_column(file: Bytes) -> Result<Vec<ArrayRef>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).or_fail(READING)?;
    let last = ProjectionMask::roots(reader.parquet_schema(), reader.parquet_schema().num_columns().checked_sub(1));
    let batches = reader.with_projection(last).with_batch_size(1 << 16).build().or_fail(READING)?;
    batches.map(|batch| Ok(batch.or_fail(READING)?.column(0).clone())).collect()
}

pub(crate) fn decode_numbers(file: Bytes) -> Result<Vec<i64>> {
    let mut numbers = Vec::new();
    for piece in decode_column(file)? {
        numbers.extend(piece.as_primitive_opt::<Int64Type>().ok_or_else(|| Error::failed(READING))?.values());
    }
    Ok(numbers)
}
