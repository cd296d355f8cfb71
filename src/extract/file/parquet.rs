//! Parquet, one row group to a thread.

use std::fmt::Display;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Encoding, LogicalType};
use parquet::file::metadata::ColumnChunkMetaData;

use super::Plain;
use crate::error::{Error, Result};
use crate::extract::{BATCH_ROWS, Batch, Description, Input, Part, Parts, SourceColumn};
use crate::value::{ColumnType, coded_text, is_packed, normalize, type_of};

pub(crate) struct Parquet {
    file: Plain,
    pub(crate) metadata: ArrowReaderMetadata,
    description: Description,
}

impl Parquet {
    pub(crate) fn open(file: Plain) -> Result<Self> {
        Self::open_with(file, ArrowReaderOptions::new())
    }

    pub(crate) fn open_with(file: Plain, options: ArrowReaderOptions) -> Result<Self> {
        let metadata = ArrowReaderMetadata::load(&file.open()?, options).map_err(|error| damaged(&file, error))?;
        let stored = metadata.parquet_schema().root_schema().get_fields();
        let columns = metadata.schema().fields().iter().zip(stored).map(|(field, stored)| {
            let info = stored.get_basic_info();
            let column_type = match (info.logical_type_ref(), info.converted_type()) {
                (Some(LogicalType::Uuid), _) => ColumnType::Uuid,
                (Some(LogicalType::Json), _) | (_, ConvertedType::JSON) => ColumnType::Json,
                _ => type_of(field.data_type()),
            };
            SourceColumn { name: field.name().trim().to_owned(), column_type, loose: false }
        });
        let description = Description {
            label: file.label.clone(),
            columns: columns.collect(),
            weight: metadata.metadata().file_metadata().num_rows().try_into().ok(),
            ..Description::default()
        };
        Ok(Self { file, metadata, description })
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
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.open()?, metadata)
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), wanted.iter().copied()))
            .with_row_groups(vec![group])
            .with_batch_size(BATCH_ROWS)
            .build()
            .map_err(|error| damaged(&self.file, error))?;
        Ok(Box::new(reader.map(move |rows| {
            let rows: RecordBatch = rows.map_err(|error| damaged(&self.file, error))?;
            let columns = rows.columns().iter().zip(&wanted).map(|(array, position)| {
                let column = &self.description.columns[*position];
                if packed && column.column_type == ColumnType::Text && is_packed(array.data_type()) {
                    return Ok(array.clone());
                }
                normalize(array, column.column_type).map_err(|error| {
                    Error::refused(format!("{}, column {}: {error}", self.file.label, column.name))
                        .with_hint("export that column as text, or leave it out with ignore")
                })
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
