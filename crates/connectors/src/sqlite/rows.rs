//! Collects SQLite's rows into a batch.

use annals_core::error::{OrFail, Result};
use annals_core::input::{Batch, KeyOfRow, Malformed};
use annals_core::value::{ColumnType, float_text};
use arrow::array::BinaryBuilder;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, TypeInfo, ValueRef};

use crate::sql::Select;

pub(super) struct RowCursor<'a> {
    select: &'a Select,
    values: Vec<BinaryBuilder>,
    pub(super) bytes: usize,
    batch: Batch,
}

impl<'a> RowCursor<'a> {
    pub(super) fn new(select: &'a Select) -> Self {
        let values = select.columns.iter().map(|_| BinaryBuilder::new()).collect();
        Self { select, values, bytes: 0, batch: Batch::default() }
    }

    pub(super) fn push(&mut self, row: &SqliteRow, line: i64) -> Result<(), sqlx::Error> {
        let mut cells = Vec::with_capacity(self.values.len());
        let mut binary_column = None;
        for (index, (_, column)) in self.select.columns.iter().enumerate() {
            let value = row.try_get_raw(index)?;
            let class = value.type_info();
            let cell: Option<Vec<u8>> = match class.name() {
                _ if value.is_null() => None,
                "INTEGER" => Some(row.try_get_unchecked::<i64, _>(index)?.to_string().into()),
                "REAL" => Some(float_text(row.try_get_unchecked::<f64, _>(index)?).into()),
                _ => Some(row.try_get_unchecked(index)?),
            };
            let is_text = |bytes: &Vec<u8>| class.name() != "BLOB" && str::from_utf8(bytes).is_ok();
            if column.source.column_type != ColumnType::Blob && !cell.as_ref().is_none_or(is_text) {
                binary_column = Some(&column.source.name);
            }
            cells.push(cell);
        }
        if let Some(name) = binary_column {
            let mut fields = Vec::new();
            for ((position, _), cell) in self.select.columns.iter().zip(&cells) {
                fields.resize(*position, None);
                fields.push(cell.as_deref().map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
            }
            let reason = format!("column {name} holds binary data");
            let hint = "store that column as binary with types = { <column> = \"blob\" }";
            self.batch.malformed.push(Malformed { line, reason, hint, fields, key: KeyOfRow::InFields });
            return Ok(());
        }
        for (values, cell) in self.values.iter_mut().zip(cells) {
            self.bytes += cell.as_ref().map_or(0, Vec::len);
            values.append_option(cell);
        }
        self.batch.lines.push(line);
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Batch> {
        for (values, (_, column)) in self.values.iter_mut().zip(&self.select.columns) {
            let layout = if column.source.column_type == ColumnType::Blob { DataType::Binary } else { DataType::Utf8 };
            self.batch.columns.push(cast(&values.finish(), &layout).or_fail("reading the source's rows")?);
        }
        Ok(self.batch)
    }
}
