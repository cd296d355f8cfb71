//! What Parquet and Arrow IPC have in common: columns that arrive in Arrow's own types.

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Schema};

use crate::config::heading;
use crate::error::{Error, Result};
use crate::file::Plain;
use crate::input::{Description, FileDescription, SourceColumn};
use crate::value::{ColumnType, normalize, type_of};

pub(super) fn describe(file: &Plain, schema: &Schema) -> Description {
    let column = |field: &FieldRef| {
        let column_type = match field.extension_type_name() {
            Some("arrow.uuid") => ColumnType::Uuid,
            Some("arrow.json") => ColumnType::Json,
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
    normalize(array, column.column_type).map_err(|error| {
        Error::refused(format!("{}, column {}: {error}", file.label, column.name))
            .with_hint("export that column as text, or leave it out with ignore")
    })
}
