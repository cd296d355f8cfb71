//! Parquet parts, in the types that Spark has for their columns.

use std::path::PathBuf;

use annals_core::config::heading;
use annals_core::error::{Error, Result};
use annals_core::file::Plain;
use annals_core::format::parquet::Parquet;
use annals_core::input::{Description, Input, SourceColumn};
use annals_core::value::ColumnType::{self, *};
use arrow::datatypes::DataType;
use itertools::Itertools;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::basic::Type as Physical;

use super::agreed;
use crate::dialect::SPARK;
use crate::dialect::spark_values::type_name;
use crate::engine::spark::driver::Source;
use crate::engine::spark::file_set::FILE_NUMBER;
use crate::engine::spark::job::SparkEngine;

pub(super) struct Footers {
    columns: Vec<Stored>,
    /// Of each part.
    rows: Vec<u64>,
}

#[derive(PartialEq)]
struct Stored {
    /// With any spaces around it.
    name: String,
    column_type: ColumnType,
    way: Way,
}

/// How Spark gets at a column's values.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    AsTyped,
    /// Spark's own older timestamp, which it reads only with a zone.
    Int96,
    Nanoseconds,
    None,
}

impl Stored {
    fn of(name: &str, column_type: ColumnType, data_type: &DataType, is_int96: bool) -> Self {
        let (column_type, way) = match (column_type, data_type) {
            _ if is_int96 => (Timestamp, Way::Int96),
            (_, DataType::Timestamp(arrow::datatypes::TimeUnit::Nanosecond, zone)) => {
                (if zone.is_some() { TimestampTz } else { Timestamp }, Way::Nanoseconds)
            }
            (Integer { signed: false, .. }, _) => (column_type.join(Integer { bits: 8, signed: true }), Way::AsTyped),
            (Json | Text, DataType::Utf8) => (Text, Way::AsTyped),
            (Text | ColumnType::Duration, _) | (_, DataType::Float16) => (column_type, Way::None),
            _ => (column_type, if column_type.fits_spark() { Way::AsTyped } else { Way::None }),
        };
        Self { name: name.into(), column_type, way }
    }
}

impl Footers {
    pub(super) fn read(files: &[Plain]) -> Result<(Description, Self)> {
        let (mut found, mut rows, mut description) = (Vec::new(), Vec::new(), None);
        for file in files {
            // Spark goes by Parquet's types alone.
            let part = Parquet::open_with(file.clone(), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
            let fields =
                part.metadata.schema().fields().iter().zip(part.metadata.parquet_schema().root_schema().get_fields());
            let columns = fields.zip(&part.description().columns).map(|((field, stored), column)| {
                let is_int96 = stored.is_primitive() && stored.get_physical_type() == Physical::INT96;
                Stored::of(field.name(), column.column_type, field.data_type(), is_int96)
            });
            found.push(columns.collect_vec());
            description = part.description().file.clone();
            rows.push(part.description().weight.unwrap_or_default());
        }
        let columns = agreed(files, found)?;
        let described = |column: &Stored| SourceColumn {
            name: heading(&column.name),
            column_type: column.column_type,
            untyped: false,
        };
        Ok((
            Description {
                columns: columns.iter().map(described).collect(),
                file: description,
                ..Description::default()
            },
            Self { columns, rows },
        ))
    }

    pub(super) fn lay_out(
        &self,
        spark: &SparkEngine,
        input: &Description,
        paths: Vec<PathBuf>,
        wanted: &[usize],
    ) -> Result<String> {
        let (mut schema, mut select, mut finer) = (Vec::new(), Vec::new(), Vec::new());
        for (slot, column) in wanted.iter().map(|position| &self.columns[*position]).enumerate() {
            let (name, kind) = (SPARK.ident(&column.name), type_name(column.column_type));
            let (read_as, value) = match column.way {
                _ if column.column_type == Unknown => (None, "NULL".into()),
                Way::AsTyped => (Some(kind.as_str()), name.clone()),
                Way::Int96 => (Some("TIMESTAMP_LTZ"), name.clone()),
                Way::Nanoseconds => {
                    select.push(format!("{name} % 1000 <> 0 AS finer{slot}"));
                    finer.push((slot, &column.name));
                    (Some("BIGINT"), format!("timestamp_micros({name} DIV 1000)"))
                }
                Way::None => return Err(unreadable(input, &column.name, "a type")),
            };
            schema.extend(read_as.map(|kind| format!("{name} {kind}")));
            select.push(format!("CAST({value} AS {kind}) AS f{slot}"));
        }
        let before = self.rows.iter().scan(1, |line, rows| Some(std::mem::replace(line, *line + rows))).join(", ");
        select.push(format!("get(array({before}), CAST({FILE_NUMBER} AS INT)) + _metadata.row_index AS line"));
        spark.set_input("export", Source { format: "parquet", schema: schema.join(", "), paths, select });
        for (slot, name) in finer {
            if !spark.collect(&format!("SELECT 1 FROM export WHERE finer{slot} LIMIT 1"))?.is_empty() {
                return Err(unreadable(input, name, "nanoseconds"));
            }
        }
        Ok("SELECT *, false AS padded, CAST(NULL AS STRING) AS fault, CAST(NULL AS STRING) AS fields FROM export"
            .into())
    }
}

fn unreadable(input: &Description, column: &str, what: &str) -> Error {
    Error::refused(format!("{}: the column {column} has {what} that the Spark engine cannot read", input.label))
        .with_hint("export that column as text, or leave it out with ignore")
}
