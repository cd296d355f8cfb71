//! What Parquet, Arrow IPC and Avro have in common: columns that arrive in Arrow's own types.

use std::fmt::Display;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchReader};
use arrow::datatypes::{FieldRef, Schema, Time64MicrosecondType};
use itertools::Itertools;

use crate::config::heading;
use crate::error::{Error, Result};
use crate::file::Plain;
use crate::input::{BATCH_ROWS, Batch, Description, FileDescription, Input, Parts, SourceColumn, deferred};
use crate::panics::decoding_each;
use crate::value::time::MICROS_PER_DAY;
use crate::value::{ColumnType, normalize, type_of};

pub(super) type Batches = Box<dyn RecordBatchReader + Send>;

/// A format whose batches are read one after the other.
pub(super) struct TypedFormat {
    pub(super) name: &'static str,
    /// Opens a file for some of its columns, or else for all.
    pub(super) read: fn(&Plain, Option<Vec<usize>>) -> Result<Batches>,
}

impl TypedFormat {
    pub(super) fn damaged(&self, file: &Plain, error: impl Display) -> Error {
        Error::refused(format!("{} is not a whole {} file ({error})", file.label, self.name))
            .with_hint("export it again, or name its real format with --format")
    }
}

/// A file of such a format.
pub(super) struct TypedFile {
    file: Plain,
    format: TypedFormat,
    description: Description,
}

impl TypedFile {
    pub(super) fn open(file: Plain, format: TypedFormat) -> Result<Self> {
        Ok(Self { description: describe(&file, &(format.read)(&file, None)?.schema()), file, format })
    }

    fn batch(&self, rows: &RecordBatch, first_line: i64, wanted: &[usize]) -> Result<Batch> {
        let columns = rows.columns().iter().zip(wanted);
        let columns = columns.map(|(array, at)| normalized(&self.file, &self.description.columns[*at], array));
        let lines = (first_line..).take(rows.num_rows()).collect();
        Ok(Batch { columns: columns.try_collect()?, lines, ..Batch::default() })
    }
}

impl Input for TypedFile {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        let (input @ Self { file, format, .. }, wanted, mut line) = (&*self, wanted.to_vec(), 1);
        let slices = decoding_each((format.read)(file, Some(wanted.clone()))?).map_ok(|rows| {
            let count = rows.num_rows();
            (0..count).step_by(BATCH_ROWS).map(move |start| rows.slice(start, BATCH_ROWS.min(count - start)))
        });
        Ok(Box::new(slices.flatten_ok().map(move |rows| {
            let (rows, first_line, wanted) = (rows.map_err(|error| format.damaged(file, error))?, line, wanted.clone());
            line += rows.num_rows() as i64;
            Ok(deferred(move || input.batch(&rows, first_line, &wanted)))
        })))
    }
}

pub(super) fn describe(file: &Plain, schema: &Schema) -> Description {
    let column = |field: &FieldRef| {
        let column_type = match field.extension_type_name() {
            Some("arrow.uuid") => ColumnType::Uuid,
            Some("arrow.json") => ColumnType::Json,
            _ if field.metadata().get("logicalType").is_some_and(|avro| avro == "uuid") => ColumnType::Uuid,
            _ => type_of(field.data_type()),
        };
        SourceColumn { name: heading(field.name()), column_type, untyped: false }
    };
    // pandas gives an index this name if it has none.
    let unnamed = schema.fields().iter().filter(|field| field.name().starts_with("__index_level_"));
    let row_numbers =
        unnamed.filter(|field| field.data_type().is_integer()).map(|field| field.name().clone()).collect();
    Description {
        label: file.label.clone(),
        columns: schema.fields().iter().map(column).collect(),
        file: Some(FileDescription { row_numbers, ..FileDescription::default() }),
        ..Description::default()
    }
}

/// The values in the one Arrow layout that the column's type has.
pub(super) fn normalized(file: &Plain, column: &SourceColumn, array: &ArrayRef) -> Result<ArrayRef> {
    normalize(array, column.column_type).and_then(within_a_day).map_err(|error| {
        Error::refused(format!("{}, column {}: {error}", file.label, column.name))
            .with_hint("export that column as text, or leave it out with ignore")
    })
}

/// These formats can hold any number as a time of day. DuckDB would store it, and then fail each query that prints it.
fn within_a_day(array: ArrayRef) -> Result<ArrayRef> {
    let times = array.as_primitive_opt::<Time64MicrosecondType>();
    if times.is_some_and(|times| times.iter().flatten().any(|micros| !(0..=MICROS_PER_DAY).contains(&micros))) {
        return Err(Error::refused("a time of day is below 0 or over 24 hours"));
    }
    Ok(array)
}
