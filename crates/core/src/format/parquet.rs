//! Parquet, one row group to a thread.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, TimeUnit};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Encoding, LogicalType, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::{Rewrite, typed};
use crate::error::{Error, OrFail, Result};
use crate::file::Plain;
use crate::input::{BATCH_BYTES, BATCH_ROWS, Batch, Description, Input, Part, Parts};
use crate::panics::{decoding, decoding_each};
use crate::value::{ColumnType, coded_text, is_packed, timestamp_text, with_leaves};

pub struct Parquet {
    file: Plain,
    pub metadata: ArrowReaderMetadata,
    /// The positions of the INT96 columns, and the metadata under which they are read in nanoseconds.
    int96: (Vec<usize>, ArrowReaderMetadata),
    description: Description,
}

impl Parquet {
    pub fn open(file: Plain, rewrite: Option<Rewrite>) -> Result<Self> {
        // The library cannot pass over a field that a writer has added to the footer for itself, as Dremio has.
        Self::open_with(file.clone(), ArrowReaderOptions::new()).or_else(|refusal| {
            let Some(rewrite) = rewrite else { return Err(refusal) };
            rewrite(&file).and_then(|copy| Self::open_with(copy, ArrowReaderOptions::new())).map_err(|_| refusal)
        })
    }

    pub fn open_with(file: Plain, options: ArrowReaderOptions) -> Result<Self> {
        let bytes = file.open()?;
        let footer = || mended(ParquetMetaDataReader::new().parse_and_finish(&bytes)?);
        let as_written = decoding(|| ArrowReaderMetadata::try_new(footer()?.into(), options));
        let as_written = as_written.map_err(|error| damaged(&file, error))?;
        let metadata = int96_in_microseconds(&as_written).map_err(|error| damaged(&file, error))?;
        let stored = metadata.parquet_schema().root_schema().get_fields();
        let mut description = typed::describe(&file, metadata.schema());
        for (column, info) in description.columns.iter_mut().zip(stored.iter().map(|stored| stored.get_basic_info())) {
            match (info.logical_type_ref(), info.converted_type()) {
                (Some(LogicalType::Uuid), _) => column.column_type = ColumnType::Uuid,
                (Some(LogicalType::Json), _) | (_, ConvertedType::JSON) => column.column_type = ColumnType::Json,
                _ => {}
            }
        }
        description.weight = metadata.metadata().file_metadata().num_rows().try_into().ok();
        let int96 = stored.iter().zip(as_written.schema().fields()).positions(|(stored, field)| {
            let is_nanos = matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _));
            is_nanos && stored.is_primitive() && stored.get_physical_type() == Physical::INT96
        });
        Ok(Self { int96: (int96.collect(), as_written.clone()), file, metadata, description })
    }

    /// Has the row group's text read packed.
    fn packed(&self, group: usize) -> parquet::errors::Result<ArrowReaderMetadata> {
        let (stored, mut fields) = (self.metadata.metadata(), self.metadata.schema().fields().to_vec());
        for (leaf, chunk) in stored.row_group(group).columns().iter().enumerate() {
            let position = self.metadata.parquet_schema().get_column_root_idx(leaf);
            if self.description.columns[position].column_type == ColumnType::Text
                && fields[position].data_type().is_string()
            {
                let layout = if is_coded(chunk) { coded_text() } else { DataType::Utf8View };
                fields[position] = Field::clone(&fields[position]).with_data_type(layout).into();
            }
        }
        ArrowReaderMetadata::try_new(stored.clone(), ArrowReaderOptions::new().with_schema(Schema::new(fields).into()))
    }

    fn parts(&self, wanted: &[usize], packed: bool) -> Parts<'_> {
        let (wanted, mut rows) = (wanted.to_vec(), 0_i64);
        Box::new(self.metadata.metadata().row_groups().iter().enumerate().map(move |(index, group)| {
            let rows_before = rows;
            rows = rows.saturating_add(group.num_rows());
            self.row_group(index, rows_before, wanted.clone(), packed)
        }))
    }

    fn row_group(&self, group: usize, mut rows_before: i64, wanted: Vec<usize>, packed: bool) -> Result<Part<'_>> {
        let metadata = if packed {
            self.packed(group).map_err(|error| damaged(&self.file, error))?
        } else {
            self.metadata.clone()
        };
        let int96 = wanted.iter().copied().filter(|position| self.int96.0.contains(position)).collect_vec();
        let mut in_nanos = (!int96.is_empty()).then(|| self.reader(self.int96.1.clone(), group, &int96)).transpose()?;
        Ok(Box::new(self.reader(metadata, group, &wanted)?.map(move |rows| {
            let rows = rows.map_err(|error| damaged(&self.file, error))?;
            let in_nanos = in_nanos.as_mut().and_then(Iterator::next).transpose();
            let in_nanos = in_nanos.map_err(|error| damaged(&self.file, error))?;
            let columns = rows.columns().iter().zip(&wanted).map(|(array, position)| {
                let column = &self.description.columns[*position];
                if packed && column.column_type == ColumnType::Text && is_packed(array.data_type()) {
                    return Ok(array.clone());
                }
                let micros = typed::normalized(&self.file, column, array)?;
                match in_nanos.as_ref().zip(int96.iter().position(|own| own == position)) {
                    Some((in_nanos, at)) => with_nanoseconds(micros, in_nanos.column(at)),
                    None => Ok(micros),
                }
            });
            let lines = (rows_before + 1..).take(rows.num_rows()).collect();
            rows_before += rows.num_rows() as i64;
            Ok(Batch {
                columns: columns.collect::<Result<_>>()?,
                lines,
                weight: rows.num_rows() as u64,
                ..Batch::default()
            })
        })))
    }

    /// As many of a row group's rows as take `BATCH_BYTES`. A dictionary can hide how long the values are, unless the writer
    /// has counted them.
    fn batch_rows(&self, group: usize) -> usize {
        let group = self.metadata.metadata().row_group(group);
        let bytes = |chunk: &ColumnChunkMetaData| {
            let entries =
                chunk.statistics().and_then(|statistics| statistics.distinct_count_opt()).filter(|_| is_coded(chunk));
            let decoded = entries.map(|entries| {
                (chunk.uncompressed_size() / entries.max(1).cast_signed()).saturating_mul(group.num_rows())
            });
            chunk
                .unencoded_byte_array_data_bytes()
                .or(decoded.filter(|_| {
                    chunk.column_type() == Physical::BYTE_ARRAY
                        && chunk.uncompressed_size() > group.num_rows().saturating_mul(8)
                }))
                .unwrap_or(0)
                .max(chunk.uncompressed_size())
        };
        let a_row = group.columns().iter().map(bytes).fold(0, i64::saturating_add) / group.num_rows().max(1);
        (BATCH_BYTES / a_row.max(1) as usize).clamp(1, BATCH_ROWS)
    }

    fn reader(
        &self,
        metadata: ArrowReaderMetadata,
        group: usize,
        wanted: &[usize],
    ) -> Result<impl Iterator<Item = Result<RecordBatch, String>> + use<>> {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.open()?, metadata)
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), wanted.iter().copied()))
            .with_row_groups(vec![group])
            .with_batch_size(self.batch_rows(group));
        decoding(|| builder.build()).map(decoding_each).map_err(|error| damaged(&self.file, error))
    }
}

/// Some writers leave the file's count of rows at 0, or give 0 as the place of a dictionary that is not there.
fn mended(footer: ParquetMetaData) -> parquet::errors::Result<ParquetMetaData> {
    let (file, mut groups) = (footer.file_metadata().clone(), footer.into_builder().take_row_groups());
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        if chunk.dictionary_page_offset() == Some(0) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    let file = FileMetaData::new(
        file.version(),
        groups.iter().map(|group| group.num_rows()).fold(0, i64::saturating_add),
        file.created_by().map(Into::into),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups))
}

/// INT96 holds any year, and in nanoseconds one outside 1678 to 2261 wraps around.
fn int96_in_microseconds(metadata: &ArrowReaderMetadata) -> parquet::errors::Result<ArrowReaderMetadata> {
    let mut is_int96 = metadata.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Physical::INT96);
    if !is_int96.clone().any(|is_int96| is_int96) {
        return Ok(metadata.clone());
    }
    let mut change = |leaf: &DataType| match (is_int96.next(), leaf) {
        (Some(true), DataType::Timestamp(_, zone)) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        _ => leaf.clone(),
    };
    let fields = metadata.schema().fields().iter().map(|field| with_leaves(field, &mut change)).collect_vec();
    let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)
}

/// An INT96 column from its two readings. If a value is finer than a microsecond, all come as text, which holds both.
fn with_nanoseconds(micros: ArrayRef, wrapped_nanos: &ArrayRef) -> Result<ArrayRef> {
    let [coarse, fine] = [&micros, wrapped_nanos].map(|array| cast(array, &DataType::Int64).or_fail("reading INT96"));
    let (coarse, fine) = (coarse?, fine?);
    let both = coarse.as_primitive::<Int64Type>().iter().zip(fine.as_primitive::<Int64Type>().values());
    let parts =
        both.map(|(micros, nanos)| Some((micros?, nanos.wrapping_sub(micros?.wrapping_mul(1000))))).collect_vec();
    if parts.iter().flatten().all(|(_, nanos)| *nanos == 0) {
        return Ok(micros);
    }
    let zone = if matches!(micros.data_type(), DataType::Timestamp(_, Some(_))) { "+00" } else { "" };
    let text = |(micros, nanos): (i64, i64)| {
        let (seconds, micros) = (micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000));
        let fraction = format!(".{micros:06}{nanos:03}");
        format!("{}{}{zone}", timestamp_text(seconds, 1, ""), fraction.trim_end_matches('0').trim_end_matches('.'))
    };
    Ok(Arc::new(parts.into_iter().map(|value| value.map(text)).collect::<StringArray>()))
}

/// Whether every value is in the dictionary. Some writers give up on it midway, and not all count their pages.
fn is_coded(chunk: &ColumnChunkMetaData) -> bool {
    let of_pages = chunk.page_encoding_stats_mask().unwrap_or(chunk.encodings_mask());
    of_pages.is_only(Encoding::RLE_DICTIONARY) || of_pages.is_only(Encoding::PLAIN_DICTIONARY)
}

fn damaged(file: &Plain, error: impl Display) -> Error {
    Error::refused(format!("{} is not a whole Parquet file ({error})", file.label))
        .with_hint("export it again, or name its real format with --format")
}

impl Input for Parquet {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        Ok(self.parts(wanted, false))
    }

    fn skim(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        Ok(self.parts(wanted, true))
    }
}
