//! The least and greatest value of an integer key, which tell whether its values can serve as positions.

use annals_core::error::Result;
use annals_core::value::{ColumnType, normalize};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use crate::table::{Column, Table};
use crate::warehouse::Warehouse;

pub(crate) struct KeyRange<'a> {
    pub(crate) column: &'a Column,
    pub(crate) first: i64,
    pub(crate) last: i64,
}

/// The same as `count_and_range`, for rows that have been read, with the key in their first column.
pub(crate) fn count_and_range_of<'a>(table: &'a Table, rows: &[RecordBatch]) -> Result<(u64, Option<KeyRange<'a>>)> {
    let count = rows.iter().map(|batch| batch.num_rows() as u64).sum();
    let column = match table.key()[..] {
        [only] if only.column_type.fits_bigint() => only,
        _ => return Ok((count, None)),
    };
    let keys: Vec<_> = rows.iter().map(|batch| normalize(batch.column(0), ColumnType::BIGINT)).try_collect()?;
    let range = keys.iter().flat_map(|keys| keys.as_primitive::<Int64Type>().values()).minmax().into_option();
    Ok((count, range.map(|(&first, &last)| KeyRange { column, first, last })))
}

/// Counts `rows`, a relation called `s`. There is a range only if the key is one integer that fits a BIGINT.
pub(crate) fn count_and_range<'a>(
    warehouse: &Warehouse,
    table: &'a Table,
    rows: &str,
) -> Result<(u64, Option<KeyRange<'a>>)> {
    let integer = match table.key()[..] {
        [only] if matches!(only.column_type, ColumnType::Integer { .. }) => Some(only),
        _ => None,
    };
    let number = integer.map_or("NULL".into(), |column| column.of("s"));
    let sql =
        format!("SELECT count(*), TRY_CAST(min({number}) AS BIGINT), TRY_CAST(max({number}) AS BIGINT) FROM {rows}");
    let (count, first, last): (u64, Option<i64>, Option<i64>) = warehouse.one(&sql, |row| row.try_into())?;
    Ok((count, integer.zip(first.zip(last)).map(|(column, (first, last))| KeyRange { column, first, last })))
}
